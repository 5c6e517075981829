"""A user's folder and table, as people really have them, against clean ones."""

import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cctapp.reading import sheets
from cctlib import read_folder
from cctlib.data.base import NO_CONCEPT
from cctlib.errors import InputError

CLASSES = ["007", "NA", "café au lait"]
CLEAN = [
    ["image", "spotted", "beak", "beak x", "beak y"],
    ["007/0.png", "1", "1", "10.5", "4"],
    ["NA/1.png", "0", "0", "", ""],
    ["café au lait/2.png", "", "1", "39", "20.25"],
]


def noise(seed):
    return np.random.RandomState(seed).randint(0, 256, (24, 40, 3), np.uint8)


def fill(root, classes=CLASSES, count=5, first=0):
    for c, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for n in range(count):
            Image.fromarray(noise(first + 10 * c + n)).save(root / name / f"{n}.png")
    return root


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "photos")


def text(rows, joint=",", end="\n"):
    return "".join(joint.join(row) + end for row in rows)


def read(root, content, **options):
    table = root.parent / "concepts.csv"
    table.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_folder(root, table, **options)


def of(data, name):
    files = map(Path, data.manifest.path)
    return [file.with_suffix("").as_posix() for file in files].index(name)


def same(a, b):
    assert (a.class_names, a.concept_names) == (b.class_names, b.concept_names)
    for x, y in [(a.labels, b.labels), (a.concepts, b.concepts)] + (
        [(a.parts.points, b.parts.points), (a.parts.present, b.parts.present)] if a.parts else []
    ):
        torch.testing.assert_close(x, y, equal_nan=True)


def test_a_clean_table(root):
    data = read(root, text(CLEAN))
    assert data.class_names == tuple(CLASSES)
    assert (data.concept_names, data.parts.names) == (
        ("beak", "spotted", NO_CONCEPT),
        ("beak", NO_CONCEPT),
    )
    first, second, third = (of(data, row[0][:-4]) for row in CLEAN[1:])
    assert data.concepts[[first, second]].tolist() == [[1, 1, 0], [0, 0, 1]]
    assert data.concepts[third].nan_to_num(9).tolist() == [1, 9, 0]
    assert data.points(first).tolist() == [[10.5, 4]]
    assert data.parts.present[[first, second, third], 0].tolist() == [1, 0, 1]
    assert len(data) == 15
    for part in (
        data.labels[: len(data.given.train)],
        data.labels[data.train_count :],
    ):
        assert part.unique().tolist() == [0, 1, 2]
    assert len(data.given.validation)


def spelled(yes, no):
    words = {"1": yes, "0": no}
    return text([[r[0], *(words.get(x, x) for x in r[1:3]), *r[3:]] for r in CLEAN])


COMMAS = [[r[0], *(x.replace(".", ",") for x in r[1:])] for r in CLEAN]
VARIANTS = {
    "bom": text(CLEAN).encode("utf-8-sig"),
    "utf-16": text(CLEAN, "\t", "\r\n").encode("utf-16"),
    "windows-1252": text(CLEAN).encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", text(CLEAN)),
    "cr": text(CLEAN, end="\r"),
    "semicolons and decimal commas": text(COMMAS, ";"),
    "quoted decimal commas": text([[f'"{x}"' for x in row] for row in COMMAS]),
    "title and empty rows": "Birds, by image\n\n" + text(CLEAN, end="\n,,,,\n\n"),
    "header": text([[" File Name ", "spotted ", "beak", "Beak_X", " BEAK_Y"], *CLEAN[1:]], ", "),
    "yes": spelled("Yes", "no"),
    "true": spelled("TRUE", "FALSE"),
    "floats": spelled("1.0", "0.0"),
    "backslashes": text(CLEAN).replace("/", "\\"),
    "absolute": text([CLEAN[0], *([f"C:\\Users\\me\\photos\\{r[0]}", *r[1:]] for r in CLEAN[1:])]),
    "row numbers": text([[str(n or ""), *row] for n, row in enumerate(CLEAN)]),
    "repeated": text(CLEAN + CLEAN[1:]),
    "long": "class,image,concept,value,x,y\n007,0.png,spotted,1\n007,0.png,beak,1,10.5,4\n"
    "NA,1,spotted,0\nNA,1,beak,no\ncafé au lait,2.PNG,Beak,,39,20.25\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_table_as_people_save_it(root, variant):
    same(read(root, VARIANTS[variant]), read(root, text(CLEAN)))


def test_an_images_row_overrules_its_classs_and_a_list_leaves_the_rest_absent(root):
    data = read(root, "class,image,a,b\nNA,,1,0\n007,,0,1\nNA,3.png,0,1\n")
    found = data.concepts[[of(data, name) for name in ("NA/0", "NA/3", "007/3")]]
    assert found.tolist() == [[1, 0], [0, 1], [0, 1]]
    listed = read(root, "class,concept\nNA,a\n007,b\n")
    assert listed.concepts[of(listed, "NA/0")].tolist() == [1, 0]
    assert listed.concepts[of(listed, "café au lait/0")].isnan().all()


def grey():
    return Image.fromarray(np.kron(noise(0)[:3, :5, 0], np.ones((8, 8), np.uint8)))


def turned(file, orientation, by):
    exif = Image.Exif()
    exif[0x0112] = orientation
    grey().rotate(by, expand=True).save(file, exif=exif, quality=100, lossless=True)


WRITERS = {
    "grey.png": lambda file: grey().save(file),
    "cmyk.JPG": lambda file: grey().convert("RGB").convert("CMYK").save(file, quality=100),
    "alpha.PNG": lambda file: grey().convert("RGBA").save(file),
    "palette.gif": lambda file: grey().convert("P").save(file),
    "deep.png": lambda file: Image.fromarray(np.array(grey(), np.uint16) * 257).save(file),
    "deep.tif": lambda file: Image.fromarray(np.array(grey(), np.uint16) * 257).save(file),
    "web.webp": lambda file: grey().save(file, lossless=True),
    "turned.jpeg": lambda file: turned(file, 6, 90),
    "turned.png": lambda file: turned(file, 8, -90),
    "turned.tiff": lambda file: turned(file, 3, 180),
    "turned.webp": lambda file: turned(file, 6, 90),
    "wavelet.jp2": lambda file: grey().save(file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_images_as_people_have_them(root, name):
    (root / "007/0.png").unlink()
    WRITERS[name](file := root / "007" / f"0.{name.split('.')[1]}")
    for stray in (".DS_Store", "007/._0.png", "NA/Thumbs.db", "NA/.ipynb_checkpoints/1.png"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("not an image")
    (root / ".ipynb_checkpoints").mkdir()
    data = read(root, text(CLEAN).replace("0.png", file.name).replace("10.5", "39"))
    index = of(data, "007/0")
    assert (len(data), data.size(index), data.points(index).tolist()) == (15, (24, 40), [[39, 4]])
    assert np.abs(data.image(index).numpy() - np.array(grey(), int)).max() <= 2


@pytest.mark.parametrize(
    "splits",
    [
        ["Train", "valid", "test"],
        ["train", "val"],
        ["train_set", "test_set"],
        ["TrainData", "TestData"],
        ["trainval", "TESTSET"],
        ["train2017", "val2017"],
        ["archive/v2/train", "archive/v2/test"],
        ["train_me/train", "train_me/test"],
        ["seg_train/seg_train", "seg_test/seg_test"],
        ["train"],
    ],
)
def test_given_splits_are_kept(tmp_path, splits):
    for number, split in enumerate(splits):
        fill(tmp_path / "set" / split, first=100 * number)
    data = read_folder(tmp_path / "set")
    assert (data.class_names, len(data)) == (tuple(CLASSES), 15 * len(splits))
    homes = [data.images.file(n).parents[1].relative_to(tmp_path / "set") for n in range(len(data))]
    assert [home.as_posix() for home in homes] == [split for split in splits for _ in range(15)]
    if len(splits) > 1:
        assert len(data) - data.train_count == 15
    if len(splits) > 2:
        assert len(data.given.validation) == 15


@pytest.mark.parametrize(
    "folders",
    [
        ["bus", "train"],
        ["bus/x", "train/steam", "train/diesel"],
        ["bus", "car", "train/steam", "train/diesel"],
        ["invalid/day", "invalid/night", "valid/day", "valid/night"],
        ["mask", "no mask"],
    ],
)
def test_classes_that_are_named_like_something_else(tmp_path, folders):
    data = read_folder(fill(tmp_path / "set", folders))
    assert set(data.class_names) == {folder.split("/")[0] for folder in folders}
    assert len(data) == 5 * len(folders)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train test", "no class in its splits"),
        ("a/train a/val b/train b/val", "splits inside the classes"),
        ("val/a val/b test/a test/b", "no split is for training"),
        ("learn/a learn/b test/a test/b", "learn: lies beside test"),
        ("train/a train/b holdout/a holdout/b", "holdout: lies beside train"),
        ("train/a train/b new", "new: lies beside train"),
    ],
)
def test_splits_are_never_taken_for_classes(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        read_folder(fill(tmp_path / "set", folders.split()))


def test_classes_that_hold_the_same_folders_get_a_notice(tmp_path):
    data = read_folder(fill(tmp_path / "set", ["one/a", "one/b", "two/a", "two/b"]))
    assert "Every class holds the folders a, b" in data.describe()


def test_all_that_is_passed_over_is_counted(root):
    derived = ["NA/0_mask.png", "NA/1-thumb.jpg", "NA/masks/2.png", "thumbnails/007/3.jpg"]
    for name in [*derived, "NA/@eaDir/0.png/THUMB_M.jpg", "NA/.0.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        grey().save(root / name)
    (root / "NA/scan.dcm").touch()
    data = read_folder(root)
    assert (data.class_names, len(data)) == (tuple(CLASSES), 15)
    assert all(x in data.describe() for x in ("images (4)", "own (2)", "(1): NA/scan.dcm"))


def splits_of(data):
    ends = [len(data.given.train), data.train_count]
    names = map(Path, data.manifest.path)
    return {name.as_posix(): sum(n >= end for end in ends) for n, name in enumerate(names)}


def test_an_images_split_depends_on_that_image(tmp_path):
    root = fill(tmp_path / "set", ["a"], 100)
    fill(root, ["b"], 100, first=100)
    before = splits_of(read_folder(root))
    assert np.bincount([*before.values()]) / 200 == pytest.approx([0.7, 0.1, 0.2], abs=0.07)
    fill(root, ["a/more", "c"], first=200)
    (root / "b/0.png").unlink()
    (root / "b/1.png").rename(root / "b/renamed.png")
    del before["b/0.png"]
    before["b/renamed.png"] = before.pop("b/1.png")
    assert before.items() <= splits_of(read_folder(root)).items()


def test_an_images_copies_stay_in_one_split(root):
    for n in range(5):
        shutil.copy(root / f"NA/{n}.png", root / f"NA/{n} copy.png")
    splits = splits_of(read_folder(root))
    assert [splits[f"NA/{n} copy.png"] for n in range(5)] == [
        splits[f"NA/{n}.png"] for n in range(5)
    ]


def test_copies_that_cross_splits_or_classes_may_be_skipped(tmp_path):
    root = tmp_path / "set"
    fill(root / "train"), fill(root / "test", first=100)
    shutil.copy(root / "test/NA/1.png", root / "train/NA/again.png")
    shutil.copy(root / "train/NA/2.png", root / "train/007/twin.png")
    data = read_folder(root, skip_bad=True)
    skipped = {line.split(":")[0] for line in data.skipped}
    assert skipped == {"train/NA/again.png", "train/NA/2.png", "train/007/twin.png"}
    assert (data.train_count, len(data)) == (14, 29)


def huge(file, side):
    """Only a header: reading the pixels would fail, with another message."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT"]
    packed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))


def test_every_fault_is_told_at_once_by_file_and_row(tmp_path):
    root = tmp_path / "set"
    fill(root / "train"), fill(root / "test", first=100)
    (root / "train/empty").mkdir()
    shutil.copy(root / "train/NA/1.png", root / "test/NA/again.png")
    shutil.copy(root / "train/NA/2.png", root / "train/007/twin.png")
    (root / "train/NA/cut.png").write_bytes((root / "train/NA/0.png").read_bytes()[:900])
    huge(root / "train/NA/huge.png", 10_001), huge(root / "train/NA/vast.png", 60_000)
    rows = [
        "image,a,a x,a y",
        "missing.png,1,,",
        "train/NA/0.png,1,,",
        "train/NA/0.png,0,,",
        "train/NA/1.png,1,41,3",
        "train/NA/2.png,maybe,,",
        "3.png,1,,",
        "train/NA/3.png,1,4,",
        'train/NA/4.png,1,"1,234",2',
        "test/NA/4.png,1,1,5,2,5",
    ]
    with pytest.raises(InputError) as error:
        read(root, "A title\n" + "\n".join(rows))
    lines = str(error.value).splitlines()[1:]
    expected = {
        "empty": "no images",
        "again.png": "another split",
        "twin.png:": "another class",
        "NA/2.png:": "another class",
        "cut.png": "Cannot read",
        "huge.png": "100 megapixels",
        "vast.png": "100 megapixels",
        "row 3:": "no image 'missing.png'",
        "row 5:": "contradicts concepts.csv, row 4",
        "row 6:": "(41, 3) is outside",
        "row 7:": "'maybe'",
        "row 8:": "may be",
        "row 9:": "only one of x and y",
        "row 10:": "thousands",
        "row 11:": "no heading",
    }
    assert len(lines) == len(expected)
    for where, what in expected.items():
        assert any(where in line and what in line for line in lines), (where, lines)


def test_bad_images_may_be_skipped_with_their_rows(root):
    (root / "007/0.png").write_text("broken")
    (root / "loose.jpg").write_text("")
    data = read(root, text([*CLEAN, ["NA/2.png", "1"]]), skip_bad=True)
    assert (len(data), len(data.skipped)) == (14, 2)


@pytest.mark.parametrize(
    ("classes", "count", "message"),
    [(["one"], 5, "only the class 'one'"), (["a", "b"], 2, "needs 3"), (["a"], 0, "no images")],
)
def test_too_little_to_learn_from(tmp_path, classes, count, message):
    with pytest.raises(InputError, match=message):
        read_folder(fill(tmp_path / "set", classes, count))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (b"PK\x03\x04\0\0", "not a text table"),
        ("NA/0.png,1\nNA/1.png,0", "has no header"),
        ("NA/0.png 1\nNA/1.png 0", "has no header"),
        ("who,a\nx,u\ny,v", "no column headed"),
        ("image,class\nNA/0.png,NA;007\nNA/1.png,NA", "row 2: gives an image several labels"),
        ("image,a\nNA/0.png,1\nNA/1.png,-1\nNA/2.png,-l", "row 4: 'a' is '-l'"),
        ("image,a\n", "no rows"),
        ('image,a,note\nNA/0.png,1,"maybe\nNA/1.png,0,\n', "row 2 opens a quote"),
        ('image,a,note\nNA/0.png,1,"maybe\nNA/1.png,0\nNA/2.png,0,5"\n', "row 2 opens a quote"),
        ('note,class,a\n",NA,1\n",007,0\n', "row 2 opens a quote"),
        ('"image,a\nNA/0.png,1\n', "row 1 opens a quote"),
        ("image,path,a\nNA/0.png,NA/1.png,1", "not one image"),
        ("image,a\nx/NA/0.png,1\ny/NA/0.png,1", "would both be"),
        ("image,split,a\nNA/0.png,train,1\nNA/1.png,later,1", "'later' is no split"),
        ("image,split,a\nNA/0.png,train,1\nNA/0.png,test,1", "about the split"),
        ("class,size\nNA,big\nNA,small\n007,big", "contradicts"),
        ("class,size\nNA,big\nNA,#REF!\n007,big", "Mend the formula"),
        ("class,weight\nNA,2.5\n007,31", r"passed over weight \(numbers\)"),
        ("image,a,A\nNA/0.png,1,1", "same thing"),
        ("image,concept,presence\nNA/0.png,a,0", "presence"),
        ("class,a\n7,1", "no class '7'"),
        ("class,a\nNA,0", "no concept as present"),
        ("class,concept,x,y\nNA,a,3,3", "a class has no x and y"),
        ("image,concept,x,y\nNA/0.png,a,0.3,0.7", "Give pixels"),
        ("image,a x,a y\nNA/0.png,0,0", "often means hidden"),
        ("image,concept,x,y\nNA/0.png,a,inf,2", "not a number"),
        ("class,a\n" + "NA,1\n" * 21, "over 20 rows"),
        ("class,a\n" + " " * 1000, "MB"),
    ],
)
def test_tables_that_cannot_be_used(root, monkeypatch, content, message):
    monkeypatch.setattr(sheets, "MOST_ROWS", 20)
    monkeypatch.setattr(sheets, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match=message):
        read(root, content)


def test_faults_are_counted_by_cause(root):
    rows = "".join(f"NA {n},1\n" for n in range(2000))
    with pytest.raises(InputError) as error:
        read(root, f"class,a\n{rows}NA,1\n007,yse\n")
    assert len(str(error.value).splitlines()) == 6
    assert all(x in str(error.value) for x in ("2,000 in all", "nearest is 'NA'", "'yse'"))


def test_a_folder_is_read_alike_wherever_pandas_keeps_its_text(root):
    found = []
    for storage in ("python", "pyarrow"):
        with pd.option_context("mode.string_storage", storage):
            data = read(root, text(CLEAN))
        found.append((data.describe(), data.fingerprint, data.class_names))
    assert found[0] == found[1]
    assert set(found[0][2]) == set(CLASSES)
