import math

import numpy as np
import pytest
from scipy import stats

import cctlib
from cctlib.files import project_dir
from cctpaper import captions, inventory, summary
from cctpaper.galleries import examples
from cctpaper.lab import Lab
from cctpaper.stats import ci95, difference, estimate, gaps


def test_intervals_use_students_t():
    assert estimate([1, 2, 3]) == pytest.approx((2, 4.302653 / math.sqrt(3)))
    assert estimate([1, 2, 3]).text() == "2.00 ± 2.48"
    assert estimate([7.0]).text() == "7.00"


def test_differences_use_welchs_interval():
    first, second = [5.0, 6.5, 9.0], [1.0, 1.2, 1.1, 0.7]
    gap = difference(first, second)
    interval = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (gap.mean - gap.ci95, gap.mean + gap.ci95) == pytest.approx(tuple(interval))


@pytest.mark.parametrize(
    ("cct", "verdict"),
    [
        ([95, 95.1, 95.2], "+5.00 ± 0.23 (higher)"),
        ([85, 85.1, 85.2], "-5.00 ± 0.23 (lower)"),
        ([89, 91, 93], "(no clear difference)"),
        ([99], "(one seed, so no verdict)"),
    ],
)
def test_verdicts_follow_the_numbers(record, cct, verdict):
    runs = [
        record({"model": model, "seed": seed}, accuracy=score)
        for model, scores in {"ct": [90, 90.1, 90.2], "cct-sa": cct}.items()
        for seed, score in enumerate(scores)
    ]
    frame = cctlib.results(runs)
    found = gaps(frame, "accuracy", frame.accuracy[frame.model == "ct"], "model").loc["cct-sa"]
    assert verdict in f"{found.gap_mean:+.2f} ± {found.gap_ci95:.2f} ({found.reading})"


def test_the_summary_keeps_headline_rows_for_todays_recipe(record):
    runs = [record({"seed": seed}, accuracy=90 + seed) for seed in range(3)]
    runs += [
        record({"train": {"lr": 0.5}}, accuracy=10),
        record({"evaluate": "validation"}, accuracy=0),
    ]
    frame = summary.summary(runs)
    assert ",".join(frame) == "dataset,model,backbone,profile,setting,metric,mean,ci95,seeds"
    assert "top_1_accuracy" in set(frame.metric)
    frame = frame[frame.metric == "accuracy"]
    assert frame[["setting", "mean", "seeds"]].to_numpy().tolist() == [
        ["", 91, 3],
        ["train.lr=0.5", 10, 1],
    ]


def test_provenance_names_what_a_reader_must_know(record):
    first = record({})
    other = first.data.model_copy(update={"fingerprint": "other", "caveat": "A sample."})
    text = captions.provenance(
        [first, record({"seed": 2}).model_copy(update={"data": other, "diverged": True})]
    )
    for part in ("laptop", "mnist with compact", "seeds 0, 2", "A sample.", "differing", "1 of 2"):
        assert part in text


def test_examples_are_the_first_of_their_kind_and_both_sides_are_counted(record):
    ct = record(
        {},
        answers={
            "class_right": [1, 0, 0, 1, 0, 1, 0, 1],
            "concept_right": [0, 1, 1, 1, 1, 1, 1, 1],
        },
    )
    cct = record(
        {}, answers={"class_right": [1, 1, 1, 0, 0, 1, 1, 1], "concept_right": np.eye(8)[0]}
    )
    found = [(case.found, case.shown) for case in examples.by_class([ct, cct], each=2)]
    assert found == [(3, [1, 2]), (1, [3]), (3, [0, 5]), (1, [4])]
    assert [case.shown for case in examples.by_concept([ct, cct])] == [[0], [5, 7]]


def test_runs_that_differ_in_their_rate_are_not_taken_for_seeds(record, tmp_path):
    runs = [
        record({"model": "cct-sa", "seed": seed, "train": {"lr": rate}}, accuracy=score)
        for seed, rate, score in [(0, 0.002, 65.0), (1, 0.002, 67.0), (1, 0.5, 49.0)]
    ]
    frame = Lab(out=tmp_path).frame_of(runs)
    assert frame.groupby("method").accuracy.agg(list).to_dict() == {
        "CCT (SA) (lr 0.002)": [65, 67],
        "CCT (SA) (lr 0.5)": [49],
    }
    means = frame.groupby("method").accuracy.agg(["mean", ci95]).add_prefix("accuracy_")
    assert Lab(out=tmp_path).table(None, means).frame.to_numpy().tolist() == [
        ["CCT (SA) (lr 0.002)", "66.00 ± 12.71"],
        ["CCT (SA) (lr 0.5)", "49.00"],
    ]


def test_captions_say_which_runs_pooled_their_patches(record):
    whole, pooled = (record({"backbone": {"pool": side}}) for side in (None, 4))
    assert "pooled" not in captions.provenance([whole])
    text = captions.provenance([whole, pooled])
    assert "scratch); mnist with compact" in text
    assert "scratch), patches pooled to 4 × 4; seeds 0." in text


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [([0], [1], "1 seed"), ([0, 1, 2], [0, 1, 2], "3 seeds"), ([0, 1, 2], [0], "1 to 3 seeds")],
)
def test_captions_count_the_seeds_of_each_configuration(record, first, second, words):
    runs = [record({"seed": seed}) for seed in first]
    runs += [record({"seed": seed, "train": {"lr": 0.123}}) for seed in second]
    assert f"(trained from scratch); {words}." in captions.briefly(runs)


def test_the_inventory_shows_the_weights_that_a_rival_trains_with():
    rows = inventory.rivals().query("model == 'deformable-protopnet' and profile == 'paper'")
    row = rows.query("dataset == 'CUB-200-2011'").iloc[0]
    assert "cluster 0.8, separation 0.08" in row.terms


def test_the_inventory_counts_what_was_trained():
    runner = cctlib.Runner(project_dir(), train=False)
    headline = inventory.models().query("profile == 'laptop' and setting == ''")
    assert set(headline.dataset) == {"MNIST", "CIFAR-100", "CUB-200-2011", "ImageNet"}
    for row in headline.itertuples():
        counted = {"backbone": row.backbone_parameters, "head": inventory.head_parameters(row.spec)}
        assert counted == runner.find(row.spec).parameters, row.spec.key
