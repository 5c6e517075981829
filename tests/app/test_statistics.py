"""Intervals and comparisons take the group as their unit; metadata must not give the class away."""

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from scipy.stats import beta

import cctlib
from cctapp.intervals import accuracy_interval, paired_p_value
from cctapp.metadata import metadata_leak
from cctlib.cli import main


@pytest.mark.parametrize("hits", [0, 7, 12])
def test_an_interval_is_jeffreys_of_the_groups_however_many_photos_each_has(hits):
    groups = np.arange(12).repeat(5)
    low, high = accuracy_interval(groups < hits, groups)
    expected = 100 * beta(hits + 0.5, 12 - hits + 0.5).ppf([0.025, 0.975])
    assert low == pytest.approx(0 if hits == 0 else expected[0], abs=1)
    assert high == pytest.approx(100 if hits == 12 else expected[1], abs=1)


def test_the_interval_covers_the_true_accuracy_when_a_groups_photos_go_together():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(60):
        groups = np.arange(15).repeat(random.integers(1, 12, 15))
        right = (random.random(15) < 0.8)[groups]
        low, high = accuracy_interval(right, groups)
        covered.append(low < 80 < high)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(("lost", "expected"), [(0, 1), (1, 1), (5, 1 / 16), (6, 1 / 32)])
def test_a_comparison_counts_the_groups_that_differ_and_not_their_photos(lost, expected):
    groups = np.arange(20).repeat(4)
    assert paired_p_value(groups >= lost, np.ones(80, bool), groups) == pytest.approx(expected)


def files(count, **columns):
    plain = {"width": 500, "height": 375, "format": "JPEG", "mode": "RGB", "camera": ""}
    return pd.DataFrame(plain | {"quantisation": 5.0, "group": np.arange(count)} | columns)


def test_metadata_that_marks_one_class_of_many_or_half_of_them_is_found():
    labels = np.arange(20).repeat(10)
    leak = metadata_leak(files(200, mode=np.where(labels == 7, "L", "RGB")), labels)
    assert leak == (["colour mode"], 7, 100, 200)
    labels = np.arange(4).repeat(20)
    leak = metadata_leak(files(80, height=np.where(labels < 2, 375, 500)), labels)
    assert leak.properties == ["size in pixels", "aspect ratio"]


def test_metadata_that_only_marks_the_subjects_raises_no_alarm():
    groups = np.arange(16).repeat(10)
    for seed in range(10):
        random = np.random.default_rng(seed)
        own = {"width": random.integers(200, 900, 16), "quantisation": random.uniform(2, 20, 16)}
        facts = files(160, group=groups, **{name: each[groups] for name, each in own.items()})
        assert metadata_leak(facts, groups % 2) is None


def exif(camera):
    tags = Image.Exif()
    tags[ExifTags.Base.Model] = camera
    return tags


@pytest.mark.parametrize(
    ("suffix", "how", "named"),
    [
        ("png", {}, "format"),
        ("jpg", {"quality": 95}, "JPEG quality"),
        ("jpg", {"exif": exif("D750")}, "camera model"),
    ],
)
def test_check_first_names_what_gives_the_class_away(tmp_path, capsys, suffix, how, named):
    random = np.random.default_rng(0)
    for label, ending, options in ("{a}", "jpg", {}), ("b", suffix, how):
        (tmp_path / label).mkdir()
        for number in range(12):
            photo = Image.fromarray(random.integers(0, 255, (32, 32, 3), "u1"))
            photo.save(tmp_path / label / f"{number}.{ending}", **options)
    assert main(["train", str(tmp_path), "--check"]) == 0
    assert capsys.readouterr().out.startswith(f"Warning: the files' {named} gives the class away.")


def test_a_files_length_follows_its_content_and_raises_no_alarm(tmp_path):
    random = np.random.default_rng(0)
    for label, shades in ("smooth", 40), ("rough", 255):
        (tmp_path / label).mkdir()
        for number in range(12):
            pixels = random.integers(0, shades, (32, 32, 3), "u1")
            Image.fromarray(pixels).save(tmp_path / label / f"{number}.png")
    assert cctlib.read_folder(tmp_path).leak is None
