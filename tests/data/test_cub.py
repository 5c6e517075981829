import numpy as np
import pytest
import torch

import cctlib
from cctlib.errors import CCTWarning, InputError, MissingDataError
from cctlib.files import data_dir
from cctlib.spec import AttributeRule
from cctlib.training.job import Job
from cctpaper import captions
from cctpaper.datasets import catalog, cub
from cctpaper.datasets.cub_concepts import PAPER_IDS

WHOLE = [n - 1 for n in PAPER_IDS if 218 <= n <= 236 or 249 <= n <= 263]
SPATIAL = [n - 1 for n in PAPER_IDS if n - 1 not in WHOLE]


@pytest.fixture
def spec():
    changes = {"data": {"name": "cub", "validation": 2, "train_size": None}, "train": {"epochs": 1}}
    return cctlib.recipe("cub").spec("cct-sa", "smoke").update(changes)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("folder", ["", "CUB_200_2011/", "CUB_200_2011/attributes/"])
def test_per_image_attributes_with_malformed_rows(cub_archive, folder, newline):
    truth = cub_archive(names_at=f"{folder}attributes.txt", newline=newline)
    data = catalog.load("cub")
    assert (len(data.concept_names), len(data.parts.names), data.train_count) == (13, 95, 12)
    assert data.class_names == ("Black footed Albatross", "Laysan Albatross")
    assert data.concept_labels == "image"
    assert data.labels.tolist() == truth.labels.tolist()
    assert np.array_equal(data.concepts, truth.has[:, WHOLE])
    assert np.array_equal(data.parts.present, truth.has[:, SPATIAL])
    located = np.where(truth.visible[..., None], truth.points, np.nan)
    assert np.array_equal(data.parts.points, located, equal_nan=True)


def test_the_class_table_stands_in_and_everything_says_so(cub_archive, spec, tmp_path):
    truth = cub_archive(by_image=False)
    data = catalog.load("cub")
    assert np.array_equal(data.parts.present, (truth.shares >= 45)[truth.labels][:, SPATIAL])
    assert "class table" in catalog.describe(data)
    with pytest.warns(CCTWarning, match="no per-image attributes"):
        record = cctlib.Runner(tmp_path).run(spec)
    assert record.data.concept_labels == "class"
    caption = captions.provenance([record])
    assert "class table" in caption and "cropped to the true box" in caption

    cub_archive()  # the file arrives later
    assert catalog.load("cub").concept_labels == "image"


def test_images_with_no_rows_are_unlabelled(cub_archive, spec):
    truth = cub_archive()
    file = truth.root / cub.BY_IMAGE
    rows = file.read_text().splitlines(keepends=True)
    file.write_text("".join(row for row in rows if row.split()[0] not in ("2", "6")))
    own = spec.update({"data": {"by_image": True}})
    job, by_class = Job(own), Job(spec)
    expected = truth.has.astype(float)
    expected[[0, 2]] = np.nan  # the first and third training images
    assert np.array_equal(job.data.concepts, expected[:, WHOLE], equal_nan=True)
    assert np.array_equal(job.data.parts.present, expected[:, SPATIAL], equal_nan=True)
    targets = next(job.in_order(torch.arange(3))).targets
    for stream in "global", "spatial":
        assert targets[stream].isnan().flatten(1).float().mean(1).tolist() == [1, 0, 1]
    assert "2 of its images have no attribute labels" in job.data.caveat

    assert (job.data.concept_labels, by_class.data.concept_labels) == ("image", "class")
    assert own.key != spec.key
    assert job.cache.file(0) == by_class.cache.file(0)


def test_a_run_by_image_never_takes_the_class_table(cub_archive, spec):
    cub_archive(by_image=False)
    with pytest.raises(MissingDataError, match=r"own attributes.*image_attribute_labels"):
        Job(spec.update({"data": {"by_image": True}}))


def test_a_run_leaves_the_users_folder_alone(cub_archive, spec, tmp_path):
    def listing():
        return {file: file.stat().st_mtime_ns for file in data_dir().rglob("*")}

    cub_archive()
    before = listing()
    catalog.fetch("cub")
    record = cctlib.Runner(tmp_path).run(spec)
    assert listing() == before
    assert record.data.concept_labels == "image"
    assert "class table" not in captions.provenance([record])


@pytest.mark.parametrize(
    ("group", "parts"),
    [
        ("bill length", ["beak"]),
        ("wing pattern", ["left wing", "right wing"]),
        ("upperparts color", ["back", "nape"]),
        ("underparts color", ["belly", "breast", "throat"]),
        ("under tail color", ["tail"]),
        ("head pattern", ["crown"]),
        ("forehead color", ["forehead"]),
        ("leg color", ["left leg", "right leg"]),
    ],
)
def test_groups_describe_their_parts(cub_archive, group, parts):
    cub_archive()
    found = catalog.load("cub").parts
    row = found.describes[[name.partition(":")[0] for name in found.names].index(group)]
    assert [found.part_names[n] for n in row.nonzero()] == parts
    assert found.describes.sum(1).min() == 1


def test_grey_images_and_overshooting_boxes(cub_archive):
    cub_archive()
    data = catalog.load("cub")
    assert data.image(0).shape == (3, 44, 60)
    assert torch.equal(data.image(0)[0], data.image(0)[2])
    assert torch.equal(data.cropped.image(2), data.image(2)[:, 6:36, 10:50])
    assert data.cropped.image(1).shape[1:] == data.cropped.size(1) == (38, 50)


@pytest.mark.parametrize("crop", [True, False])
def test_cached_and_live_batches_have_the_same_targets(cub_archive, spec, crop):
    cub_archive()
    job, ids = Job(spec.update({"data": {"crop_to_box": crop}})), torch.arange(8)
    live = next(job.in_order(ids)).targets["spatial"]
    job.prepare()
    assert live.sum() > 0
    assert torch.equal(next(job.in_order(ids)).targets["spatial"], live)


def test_a_changed_image_or_crop_gets_new_features(cub_archive, spec):
    file = next(cub_archive().root.glob("images/*/*.jpg"))

    def files(job):
        return {job.cache.file(n) for n in range(len(job.data))}

    cropped, whole = (files(Job(spec.update({"data": {"crop_to_box": x}}))) for x in (True, False))
    assert not cropped & whole
    before = files(Job(spec))
    file.write_bytes(file.read_bytes() + b"\0")
    assert len(files(Job(spec, cub.read(catalog.locate("cub")))) - before) == 1


def test_the_rule_counts_training_images(cub_archive):
    truth = cub_archive()
    data = catalog.load("cub", AttributeRule(share=50, classes=2))
    kept = (truth.has[:12].reshape(2, 6, 312).sum(1) >= 3).all(0)
    assert len(data.concept_names) + len(data.parts.names) == kept.sum() != 108
    with pytest.raises(InputError, match="No attribute"):
        catalog.load("cub", AttributeRule(classes=3))
    with pytest.raises(InputError, match="cub alone"):
        catalog.load("scenes", AttributeRule())


def test_the_big_file_is_parsed_once(cub_archive, monkeypatch):
    cub_archive()
    parsed, numbers = [], cub._numbers
    monkeypatch.setattr(
        cub, "_numbers", lambda f, *a, **k: parsed.append(f.name) or numbers(f, *a, **k)
    )
    first, second = (cub.read(catalog.locate("cub")) for _ in range(2))
    assert parsed.count("image_attribute_labels.txt") == 1
    assert first.fingerprint == second.fingerprint


@pytest.mark.parametrize("name", [cub.BY_IMAGE, "parts/part_locs.txt", "bounding_boxes.txt"])
def test_a_cut_table_is_named(cub_archive, name):
    file = cub_archive().root / name
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match=f"damaged.*{file.name}"):
        catalog.load("cub")


def test_missing_files_are_named(cub_archive):
    root = cub_archive().root
    next(root.glob("images/*/Bird_7.jpg")).unlink()
    with pytest.raises(InputError, match=r"Bird_7\.jpg"):
        catalog.describe(catalog.load("cub"))
    (root.parent / "attributes.txt").unlink()
    with pytest.raises(MissingDataError, match=r"attributes\.txt"):
        catalog.load("cub")


def test_real_cub(real):
    data = real("cub")
    assert (data.train_count, len(data), len(data.class_names)) == (5994, 11788, 200)
    assert (len(data.concept_names), len(data.parts.names)) == (13, 95)
    if data.concept_labels == "class":
        ruled = [catalog.load("cub", AttributeRule(classes=n)) for n in (8, 9)]
        assert [len(d.concept_names) + len(d.parts.names) for d in ruled] == [134, 125]


def test_a_linked_folder_with_the_attribute_names_beside_the_link(cub_archive, tmp_path):
    root = cub_archive(tmp_path / "disk").root
    data_dir().mkdir()
    (data_dir() / root.name).symlink_to(root)
    (root.parent / "attributes.txt").rename(data_dir() / "attributes.txt")
    assert len(catalog.load("cub").concept_names) == 13
