"""Photos of one subject stay together, different things stay apart, and each class is tested."""

import hashlib
import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from cctapp.groups import subjects_in_names
from cctapp.splits import assign_splits
from cctlib import read_folder
from cctlib.errors import InputError


def scene(seed, size=(160, 120)):
    """Blotches at three scales, as a photo has."""
    random = np.random.default_rng(seed)
    layers = (Image.fromarray(random.integers(0, 85, (n, n), "u1")) for n in (4, 10, 28))
    return Image.fromarray(sum(np.array(x.resize(size, Image.BICUBIC)) for x in layers))


def board(seed, lacks_a_part=False, design=0):
    random, layout = np.random.default_rng(seed), np.random.default_rng(design)
    image = Image.new("L", (320, 240), 90)
    gone = random.integers(12) if lacks_a_part else None
    for n in range(12):
        corner = np.array([n % 4, n // 4]) * 75 + layout.integers(20, 40, 2) + random.normal(size=2)
        box, shade = [*corner, *(corner + layout.integers(18, 40, 2))], layout.integers(130, 255)
        if n != gone:
            ImageDraw.Draw(image).rectangle(box, int(shade))
    return image


def written(root, photos):
    """Saves (class, subject, image) under names that say nothing. Returns subjects by path."""
    subjects = {}
    for n, (label, subject, image) in enumerate(photos):
        (root / label).mkdir(parents=True, exist_ok=True)
        image.save(root / label / f"{n}.jpg", quality=80)
        subjects[f"{label}/{n}.jpg"] = subject
    return subjects


def assert_grouped_by_subject(root, photos):
    subjects = written(root, photos)
    manifest = read_folder(root).manifest
    truth = manifest.path.map(subjects)
    assert manifest.groupby(truth)[["group", "split"]].nunique().eq(1).all(axis=None)
    assert manifest.group.nunique() == truth.nunique()


COPIES = [
    lambda x: x.crop((0, 0, 120, 90)),
    lambda x: x.crop((60, 45, 160, 120)),
    lambda x: x.crop((32, 24, 128, 96)),
    lambda x: x.crop((20, 0, 140, 120)),
    lambda x: x.resize((80, 80)),
    lambda x: x.rotate(90, expand=True),
    lambda x: x.rotate(9),
    lambda x: ImageOps.mirror(x.crop((16, 0, 160, 108))),
    lambda x: ImageEnhance.Brightness(x).enhance(1.4),
]


def test_cropped_turned_and_brightened_copies_stay_with_their_photo(tmp_path):
    photos = []
    for k, copy in enumerate(COPIES * 2):
        photos += [("ab"[k % 2], k, scene(k)), ("ab"[k % 2], k, copy(scene(k)))]
    assert_grouped_by_subject(tmp_path, photos)


def test_a_fixed_cameras_shots_stay_together(tmp_path):
    photos = []
    for camera, shot in np.ndindex(8, 5):
        frame = scene(camera)
        frame.paste(scene([camera, shot, 1], (56, 48)), (25 * shot, 17 * (shot * 3 % 5)))
        photos.append(("ab"[camera % 2], camera, frame))
    assert_grouped_by_subject(tmp_path, photos)


@pytest.mark.parametrize(("good", "bad", "least"), [(20, 20, 37), (36, 4, 34)])
def test_boards_of_one_design_stay_apart_and_a_boards_copy_does_not(tmp_path, good, bad, least):
    photos = [("good", n, board(n)) for n in range(good)]
    photos += [("bad", n, board(n, lacks_a_part=True)) for n in range(good, good + bad)]
    photos += [("good", n, ImageOps.mirror(board(n))) for n in range(2)]
    subjects = written(tmp_path, photos)
    manifest = read_folder(tmp_path).manifest
    assert manifest.groupby(manifest.path.map(subjects)).group.nunique().max() == 1
    assert manifest.group.nunique() >= least  # four boards say little of how alike boards are


def test_a_class_whose_photos_all_look_alike_is_not_one_group(tmp_path):
    written(tmp_path, [("ab"[n % 2], n, board(n, design=n % 2)) for n in range(30)])
    assert read_folder(tmp_path).manifest.group.nunique() >= 27


def test_blank_and_tiny_photos_are_read(tmp_path):
    written(tmp_path, [("ab"[n % 2], n, Image.new("L", (1 + n, 2), 30 * n)) for n in range(8)])
    assert read_folder(tmp_path).manifest.group.nunique() == 8


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("patient{subject:02}_{shot:02}", 12),
        ("{n}_Subject-{subject}", 12),
        ("patient{few}_{n}", 3),
        ("Patient {subject}/{shot}", 12),
        ("P{subject}-{shot}", 12),
        ("{subject}_{view}", 12),
        ("{label}_{subject:03}_{shot}", 12),
        ("site{few}_p{subject}_{shot}", 12),
        ("cam{subject}_20240101_{n}", 12),
        ("{word}_{shot}", 12),
        ("DSC_{n:04}", 0),
        ("{camera}_{n:04}", 0),
        ("IMG_202401{day:02}_{n:04}", 0),
        ("2024-01-{day:02} 10.{shot}.00", 0),
        ("{label}_{n}", 0),
        ("n0144{half}_{n}", 0),
        ("{label}_{n:04}_9{shot}61", 0),
        ("exp{exposure}_num_{n}", 0),
        ("sample_{within}", 0),
        ("{view}/{subject}", 0),
    ],
)
def test_subjects_in_file_names(name, count):
    paths, classes = [], []
    for n, (subject, shot) in enumerate(np.ndindex(12, 4)):
        label = ["Bobolink", "Gray_Catbird"][subject // 6]
        fields = {"n": n, "subject": subject, "shot": shot, "label": label, "within": n % 24}
        fields |= {"few": subject % 3, "exposure": n % 6, "day": subject + 1, "view": "lrtb"[shot]}
        fields["half"] = subject // 6
        fields["word"] = "abcdefghijkl"[subject] + "na"
        fields["camera"] = ["DSC", "IMG", "PXL", "DSCN", "images", "photo"][n % 6]
        paths.append(f"{label}/{name.format(**fields)}.jpg".lower())
        classes.append(label)
    found = subjects_in_names(pd.Series(paths), pd.Series(classes))
    assert (found.nunique(), len(found)) == (count, 48 if count else 0)


def test_the_subject_in_a_name_is_used_and_said_unless_groups_are_turned_off(tmp_path):
    root = tmp_path / "set"
    for n in range(24):
        (root / "ab"[n // 12]).mkdir(parents=True, exist_ok=True)
        scene(n).save(root / "ab"[n // 12] / f"patient{n // 3:02}_{n % 3:02}.png")
    shutil.copy(root / "a/patient00_00.png", root / "a/same.png")
    ImageOps.mirror(scene(0)).save(root / "a/mirrored.png")
    data = read_folder(root)
    assert data.manifest.group.nunique() == 8
    assert "the subject in the file name (patient00, patient01" in data.describe()
    rows = [f"{path},P{n // 2}" for n, path in enumerate(data.manifest.path)]
    (table := tmp_path / "table.csv").write_text("\n".join(["image,patient", *rows]))
    for tables in None, table:
        assert read_folder(root, tables, group_column="none").manifest.group.nunique() == 25


def split(classes, groups=None, seed=0):
    digests = [hashlib.sha256(f"{seed} {n}".encode()).hexdigest() for n in range(len(classes))]
    groups = range(len(classes)) if groups is None else groups
    columns = {"class": classes, "group": groups, "digest": digests, "split": "train"}
    return assign_splits(pd.DataFrame(columns))[0].sort_index()


def held_out(manifest):
    return manifest.split.eq("test").groupby(manifest["class"]).sum()


@pytest.mark.parametrize("seed", range(3))
def test_every_class_has_about_a_fifth_of_its_photos_in_the_test_set(seed):
    sizes = np.array([30, 30, 4, 5, 8, 13, 60, 400])
    counts = held_out(split(np.repeat(range(len(sizes)), sizes), seed=seed))
    assert counts[:2].tolist() == [6, 6]
    assert (counts / sizes).between(0.15, 0.26).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("sizes", "tested"),
    [([3, 6, 6, 6, 9], 6), ([10, 14, *[1] * 6], 6), ([27, 3], 3), ([15, 15], 15), ([30], 0)],
)
def test_large_groups_get_the_nearest_share_that_they_allow(sizes, tested, seed):
    groups = [*np.repeat(range(len(sizes)), sizes), *range(100, 110)]
    manifest = split(["a"] * 30 + ["b"] * 10, groups, seed)
    assert held_out(manifest).tolist() == [tested, 2]
    assert manifest.groupby("group").split.nunique().max() == 1
    assert {*manifest["class"][manifest.split == "train"]} == {"a", "b"}
    assert "validation" in {*manifest.split}


def test_subjects_that_cross_classes_leave_each_class_its_share():
    random = np.random.default_rng(0)
    manifest = split(random.choice(4, 400, p=[0.7, 0.1, 0.1, 0.1]), random.integers(0, 50, 400))
    assert (held_out(manifest) / manifest["class"].value_counts()).between(0.15, 0.26).all()
    assert manifest.groupby("group").split.nunique().max() == 1


def test_a_new_photo_moves_at_most_one_old_one_into_or_out_of_the_test_set():
    tested = [split(["b"] * 10 + ["a"] * count).split.eq("test") for count in range(30, 50)]
    moved = [(a != b[: len(a)]).sum() for a, b in pairwise(tested)]
    assert max(moved) <= 1
    assert sum(moved) <= 8


def test_classes_of_one_group_each_are_refused():
    with pytest.raises(InputError, match="none can be held out"):
        split(["a"] * 5 + ["b"] * 5, [0] * 5 + [1] * 5)
