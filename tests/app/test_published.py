"""Folders and tables as people publish them. Each gives the clean result, or names the cause."""

import shutil

import numpy as np
import pytest
from PIL import Image

from cctlib import read_folder
from cctlib.errors import InputError

PETS = [(label, n) for label in ("cat", "dog") for n in range(10)]
NESTED = "{label}/{label}{n}.png"
FLAT = "{label}{n}.png"


def fill(root, place=NESTED, pets=PETS, seed=0):
    for number, (label, n) in enumerate(pets):
        file = root / place.format(label=label, n=n, part=n % 2 + 1)
        file.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.RandomState([seed, number]).randint(0, 256, (6, 8, 3), np.uint8)
        Image.fromarray(noise).resize((64, 48), Image.NEAREST).save(file)
    return root


def table(folder, header, row, name="table.csv"):
    rows = [",".join(map(str, row(label, n))) for label, n in PETS]
    (folder / name).write_text("\n".join([header, *rows]))
    return folder / name


def seen(data):
    assert data.manifest.path.str.extract("(cat|dog)")[0].factorize(sort=True)[0].tolist() == (
        data.labels.tolist()
    )
    return len(data), data.class_names, [x for x in data.concept_names if x != "(no concept)"]


CASES = {
    "storage": ("part_{part}/" + FLAT, "image,diagnosis", lambda c, n: [c], []),
    "numbered storage": ("images_00{part}/" + FLAT, "image,label", lambda c, n: [c], []),
    "one-hot": (FLAT, "filename, cat, dog", lambda c, n: [int(c == x) for x in ("cat", "dog")], []),
    "one-hot floats, and more": (
        FLAT,
        "image,cat,dog,spots",
        lambda c, n: [float(c == "cat"), float(c == "dog"), n % 2],
        ["spots"],
    ),
    "one-hot beside folders": (
        NESTED,
        "image,cat,dog,spots",
        lambda c, n: [int(c == "cat"), int(c == "dog"), n % 2],
        ["spots"],
    ),
    "no concepts": (
        NESTED,
        "image,target,annotator,patient,spots",
        lambda c, n: [int(c == "dog"), n % 3 + 1, f"{c}{n // 2}x", n % 2],
        ["spots"],
    ),
    "numbered label": (
        NESTED,
        "image,label,spots",
        lambda c, n: [int(c == "dog"), n % 2],
        ["spots"],
    ),
    "worded": (NESTED, "image,spots", lambda c, n: [["absent", "Present"][n % 2]], ["spots"]),
    "plus and minus": (NESTED, "image,spots", lambda c, n: [[-1, 1][n % 2]], ["spots"]),
    "worded gaps": (
        NESTED,
        "image,size",
        lambda c, n: [["big", "small", "Unknown"][n % 3]],
        ["size: big", "size: small"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_tables_columns(tmp_path, case):
    place, header, cells, concepts = CASES[case]
    file = table(tmp_path, header, lambda c, n: [f"{c}{n}.png", *cells(c, n)])
    assert seen(read_folder(fill(tmp_path / "photos", place), file)) == (
        20,
        ("cat", "dog"),
        concepts,
    )


@pytest.mark.parametrize("path", ["https://example.org/a/{}%20{}.png?raw=1#top", "a/{}%20{}.png"])
def test_addresses(tmp_path, path):
    file = table(tmp_path, "image,spots", lambda c, n: [path.format(c, n), n % 2])
    root = fill(tmp_path / "photos", "{label} {n}.png")
    for label in "cat", "dog":
        (root / label).mkdir()
        for photo in root.glob(f"{label} *"):
            photo.rename(root / label / photo.name)
    file.write_text(file.read_text().replace("a/cat", "cat/cat").replace("a/dog", "dog/dog"))
    assert seen(read_folder(root, file)) == (20, ("cat", "dog"), ["spots"])


def test_1_and_1_point_0_are_one_class(tmp_path):
    row = lambda c, n: [f"{c}{n}.png", f"{1 + (c == 'dog')}{'.0' * (n % 2)}"]  # noqa: E731
    data = read_folder(fill(tmp_path / "photos", FLAT), table(tmp_path, "image,label", row))
    assert seen(data) == (20, ("1", "2"), [])


@pytest.mark.parametrize("extra", ["no_label", "Unlabeled", "test/unknown", "unsorted"])
def test_images_that_are_said_to_have_no_class(tmp_path, extra):
    if "/" in extra:
        fill(tmp_path / "train", pets=PETS[::2]), fill(tmp_path / "test", pets=PETS[1::2], seed=1)
    else:
        fill(tmp_path)
    fill(tmp_path / extra, "{n}.png", PETS[:5], seed=2)
    assert seen(read_folder(tmp_path)) == (20, ("cat", "dog"), [])


@pytest.mark.parametrize("ending", ["_lesion.png", "-roi.jpg", ".bmp"])
def test_masks_are_known_by_their_pixels(tmp_path, ending):
    for number, photo in enumerate(sorted(fill(tmp_path).glob("*/*"))):
        mask = np.zeros((192, 256), np.uint8)
        mask[40 : 56 + number, 80:160] = 255
        Image.fromarray(mask).save(str(photo).replace(".png", ending))
    assert seen(read_folder(tmp_path)) == (20, ("cat", "dog"), [])


def test_a_table_beside_the_images_a_nested_copy_and_an_archive(tmp_path):
    flat = fill(tmp_path / "flat", FLAT)
    table(flat, "file_name,label", lambda c, n: [f"{c}{n}.png", c], "metadata.csv")
    nested = fill(tmp_path / "photos")
    shutil.move(shutil.copytree(nested, tmp_path / "copy"), nested / "photos")
    assert seen(read_folder(flat)) == seen(read_folder(nested)) == (20, ("cat", "dog"), [])
    with pytest.raises(InputError, match="unpack"):
        read_folder(shutil.make_archive(nested, "zip", nested))


def test_what_is_truly_ambiguous_is_refused_with_its_option(tmp_path):
    root = fill(tmp_path / "photos", "part_{part}/" + FLAT)
    file = table(tmp_path, "image,kind", lambda c, n: [f"{c}{n}.png", c])
    with pytest.raises(InputError, match=r"store the images.*--class-column"):
        read_folder(root, file)
    assert read_folder(root, file, class_column="kind").class_names == ("cat", "dog")
    assert read_folder(root, file, class_column="folder").class_names == ("part_1", "part_2")
    file = table(tmp_path, "image,diagnosis", lambda c, n: [f"{c}{n}.png", ["ill", "well"][n % 2]])
    with pytest.raises(InputError, match="--class-column diagnosis"):
        read_folder(fill(tmp_path / "pets"), file)
    with pytest.raises(InputError, match="unknown: may be a class"):
        read_folder(fill(tmp_path / "pets/unknown", "{n}.png", PETS[:5], seed=3).parent)
