import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cctlib.data.splits import split
from cctlib.errors import InputError
from cctlib.runs.recipes import recipe
from cctlib.spec import DataSpec
from cctpaper.datasets import catalog
from cctpaper.galleries.lookup import image_digest


def assert_disjoint(data, splits):
    ids = torch.cat(splits)
    assert len(ids.unique()) == len(ids)
    assert max(splits.train.max(), splits.validation.max()) < data.train_count <= splits.test.min()


@given(
    st.sampled_from(["validation", "validation_per_class"]),
    st.integers(1, 80),
    st.none() | st.integers(1, 100),
    st.none() | st.integers(2, 6),
    st.integers(0, 99),
)
def test_splits_are_disjoint_and_only_the_training_draw_follows_the_seed(
    rule, n, size, classes, seed
):
    data = catalog.load("scenes")
    spec = DataSpec(name="scenes", train_size=size, classes=classes, **{rule: n})
    splits, other = split(data, spec, seed), split(data, spec, seed + 1)
    assert_disjoint(data, splits)
    assert torch.equal(splits.validation, other.validation)
    assert torch.equal(splits.test, other.test)
    kept = classes or 6
    assert len(splits.validation) == (n if rule == "validation" else kept * min(n, 90 // 5))
    assert len(splits.train) == (size or 90 * kept - len(splits.validation))
    assert data.labels[torch.cat(splits)].max() < kept


def test_smaller_draws_lie_inside_larger_ones():
    data = catalog.load("digits")
    small, large, reseeded = (
        set(split(data, DataSpec(name="digits", validation=9, train_size=n), seed).train.tolist())
        for n, seed in [(50, 0), (200, 0), (50, 1)]
    )
    assert small < large
    assert small != reseeded


@pytest.mark.parametrize(
    "options",
    [{"validation": 540}, {"validation": 9, "train_size": 532}, {"validation": 9, "classes": 7}],
)
def test_asking_for_more_than_there_is(options):
    with pytest.raises(InputError, match="scenes has"):
        split(catalog.load("scenes"), DataSpec(name="scenes", **options))


@pytest.mark.parametrize(
    ("name", "sizes", "repeats"),  # test images that the published training set has too
    [
        ("mnist", [55_000, 5_000, 10_000], 0),
        ("cifar100", [45_000, 5_000, 10_000], 10),
    ],
)
def test_the_real_sets(real, name, sizes, repeats):
    data = real(name)
    splits = split(data, recipe(name).spec("ct").data)
    assert [len(part) for part in splits] == sizes
    assert_disjoint(data, splits)
    task = recipe(name).task
    assert (len(data.class_names), len(data.concept_names)) == (task.classes, task.global_concepts)
    assert data.class_of_concept.bincount().tolist() == [5] * task.classes
    train, validation, test = ({image_digest(data, n) for n in part.tolist()} for part in splits)
    assert len(test & (train | validation)) == repeats
