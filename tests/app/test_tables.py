"""Tables with more than yes and no in them, and what the reader says of them."""

import re
from itertools import cycle

import numpy as np
import openpyxl
import pytest
from PIL import Image

from cctlib import read_folder
from cctlib.errors import InputError

NAMES = [f"{label}{n}" for label in ("cat", "dog") for n in range(6)]
SIZES = ["big", "nil", "NA"]
HEADER = ["image", "size", "spots"]
ROWS = [[f"{name}.png", SIZES[n % 3], int(name < "dog")] for n, name in enumerate(NAMES)]
EXPECTED = {
    name: {"spots": int(name < "dog")}
    | [{"size: big": 1, "size: nil": 0}, {"size: big": 0, "size: nil": 1}, {}][n % 3]
    for n, name in enumerate(NAMES)
}


def fill(root, place=lambda name: f"{name[:3]}/{name}.png"):
    for n, name in enumerate(NAMES):
        file = root / place(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (240, 8), n).save(file)
    return root


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "photos")


def saved(root, rows, name="concepts.csv", encoding="utf-8"):
    file = root.parent / name
    file.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding)
    return file


def known(data):
    """Each image's concepts, less the gaps."""
    return {
        data.images.file(n).stem: {
            name: value
            for name, value in zip(data.concept_names, row.tolist(), strict=True)
            if not np.isnan(value)
        }
        for n, row in enumerate(data.concepts)
    }


def with_column(heading, value):
    return [[*HEADER, heading], *([*row, value(n)] for n, row in enumerate(ROWS))]


SAME = {
    "plain": ([HEADER, *ROWS], "Concepts, categories (2): size: big, size: nil"),
    "any heading": ([["Scan no.", *HEADER[1:]], *ROWS], "images from 'Scan no.'"),
    "no heading": ([["", *HEADER[1:]], *ROWS], "images from 'column 1'"),
    "titles": ([["File", "x.csv"], [], ["ref", *HEADER[1:]], *ROWS], "above the header (1)"),
    "two agree": (with_column("at", lambda n: f"d/{NAMES[n][:3]}/{NAMES[n]}"), "'image' and 'at'"),
    "class by its values": (with_column("dx", lambda n: NAMES[n][:3].upper()), "from 'dx'"),
    "prose": (with_column("History", lambda n: f"first seen in week {n % 2}"), "History (free"),
    "numbers": (with_column("age", lambda n: 30 + n // 2), "age (numbers)"),
    "identifiers": (with_column("Patient ID", lambda n: f"P{n // 4}"), "groups from 'Patient ID'"),
    "notes": (with_column("notes", lambda n: '"one,\ntwo, three, four, five"'), "notes (notes)"),
    "short rows": ([[*HEADER, "note"], *ROWS], "than the header; check them (12)"),
    "long": (
        [["id", "concept", "value", "rater"]]
        + [[row[0], HEADER[at], row[at], "Al"] for row in ROWS for at in (1, 2)],
        "rater (about the labelling)",
    ),
}


@pytest.mark.parametrize("variant", SAME)
def test_the_same_concepts_whatever_is_around_them(root, variant):
    rows, line = SAME[variant]
    data = read_folder(root, saved(root, rows))
    assert known(data) == EXPECTED
    assert line in data.describe()


def test_a_workbook(root):
    book = openpyxl.Workbook()
    book.active.append(["Filled in by Al"])
    sheet = book.create_sheet("Labels")
    for row in [["Our pets"], [], HEADER, *([a, b, bool(c)] for a, b, c in ROWS)]:
        sheet.append(row)
    sheet["F900"].number_format = "0.0"
    book.save(file := root.parent / "concepts.XLSX")
    data = read_folder(root, file)
    assert known(data) == EXPECTED
    assert all(x in data.describe() for x in ("sheet 'Labels'", "is read (1): 'Sheet'"))
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_folder(root, file)


@pytest.mark.parametrize(
    ("cells", "concepts"),
    [
        ("Big big BIG none", {"a: Big", "a: none"}),
        ("0 1 2 2.0", {"a: 0", "a: 1", "a: 2"}),
        ("yes no partly", {"a: yes", "a: no", "a: partly"}),
        ("F M", {"a: F", "a: M"}),
        ("WAHR FALSCH", {"a", "(no concept)"}),
        ("x - X", {"a", "(no concept)"}),
        ("-1 0 +1", {"a: -1", "a: 0", "a: 1"}),
        ("typical atypical absent", {"a: typical", "a: atypical", "a: absent"}),
        ("-1 1 2", {"a: -1", "a: 1", "a: 2"}),
        ("-2 2", {"a: -2", "a: 2"}),
        ("north south", {"a: north", "a: south"}),
    ],
)
def test_a_columns_kind(root, cells, concepts):
    rows = [[name, cell] for name, cell in zip(NAMES, cells.split() * 6, strict=False)]
    data = read_folder(root, saved(root, [["image", "a"], *rows]))
    assert set(data.concept_names) == concepts


@pytest.mark.parametrize(
    ("yes", "no", "concept"),
    [
        ("+1.0", "-1.0", "spots"),
        ("+1", "−1", "spots"),
        ("+1.0", "-0.0", "spots"),
        ("1e+00", "-1.000e+00", "spots"),
        ("+", "-", "spots"),
        ("seen", "not seen", "spots"),
        ("Detected", "NOT_DETECTED", "spots"),
        ("visible", "invisible", "spots"),
        ("is visible", "isn't visible", "spots"),
        ("spots", "no spots", "spots"),
        ("spots present", "spots absent", "spots"),
        ("with rim", "without rim", "spots: with rim"),
        ("raised", "non-raised", "spots: raised"),
    ],
)
def test_other_ways_to_write_yes_and_no(root, yes, no, concept):
    rows = [[name, [yes, no, ""][n % 3]] for n, name in enumerate(NAMES)]
    data = read_folder(root, saved(root, [["image", "spots"], *rows]))
    assert data.concept_names == (concept, "(no concept)")
    assert [known(data)[name].get(concept) for name in NAMES] == [1, 0, None] * 4


@pytest.fixture
def flat(tmp_path):
    return fill(tmp_path / "photos", lambda name: f"{name}.png")


def labelled(root, labels):
    rows = [[name, f'"{label}"'] for name, label in zip(NAMES, cycle(labels))]
    return saved(root, [["image", "label"], *rows])


@pytest.mark.parametrize(
    "labels",
    [
        ["rust", "scab", "rust scab"],
        ["rust", "scab", "Scab, rust"],
        ["rust", "scab", "rust/scab"],
        ["rust", "scab", "rust and scab"],
        ["rust", "scab", "rust;mildew"],
        ["rust", "scab", "rust|mildew"],
        ["['rust']", "['scab']", "['rust', 'scab']"],
        ["[1]", "[2]", "[1, 2]"],
        ["1", "2", "1 2 3", "3"],
        ["leaf rust", "apple scab", "leaf rust apple scab"],
        ["a", "e", "a b", "a b c", "a c", "a d", "a b d", "a c d", "a b c d"],
    ],
)
def test_several_labels_in_a_cell_are_refused(flat, labels):
    with pytest.raises(InputError, match=r"following:\n.*row 4: gives an image several labels"):
        read_folder(flat, labelled(flat, labels))


@pytest.mark.parametrize(
    "labels",
    [
        ["Gray Catbird", "Gray Kingbird", "Catbird"],
        ["rust", "leaf rust", "stem rust"],
        ["red apple", "green apple", "red pepper", "green pepper"],
        ["melanoma", "melanoma, in situ", "salt and pepper"],
        ["[0, 10)", "[10, 20)", "A+", "A"],
    ],
)
def test_a_class_name_may_have_several_words(flat, labels):
    assert read_folder(flat, labelled(flat, labels)).class_names == tuple(sorted(labels))


@pytest.mark.parametrize(
    "patterns", ["100 010 001 110", "100 010 100 011 001", "00 10 01 11", "100 010 001 110 110 110"]
)
def test_several_marks_in_a_row_are_refused(flat, patterns):
    rows = [[name, *marks] for name, marks in zip(NAMES, cycle(patterns.split()))]
    header = ["image", "rust", "scab", "healthy"][: len(rows[0])]
    with pytest.raises(InputError, match=r"row 5: gives an image several labels \(\w+; \w+\)"):
        read_folder(flat, saved(flat, [header, *rows]))


def test_one_hot_classes_between_concepts(flat):
    rows = [[x, n % 2, int(x < "dog"), int(x > "dog"), int(n < 3)] for n, x in enumerate(NAMES)]
    data = read_folder(flat, saved(flat, [["image", "big", "cat", "dog", "spots"], *rows]))
    assert (data.class_names, data.concept_names[:2]) == (("cat", "dog"), ("big", "spots"))


@pytest.mark.parametrize("heading", ["caption", "Text", "label", "diagnosis"])
def test_captions_are_no_concepts_and_no_classes(root, heading):
    rows = [[name, f'"Pet {name}, asleep in the sun"'] for name in NAMES]
    data = read_folder(root, saved(root, [["image", heading], *rows]))
    assert (data.class_names, data.concept_names) == (("cat", "dog"), ())
    assert f"{heading} (free text)" in data.describe()


@pytest.mark.parametrize("separator", [" ", "    "])
def test_a_table_separated_by_spaces(root, separator):
    file = saved(root, [HEADER, *ROWS])
    text = file.read_text()
    file.write_text(text.replace(",", separator))
    assert known(read_folder(root, file)) == EXPECTED
    file.write_text(text.replace(",", ":"))
    with pytest.raises(InputError, match="the separator"):
        read_folder(root, file)


def test_letter_case_has_one_rule_in_folders_and_tables(flat, tmp_path):
    labels = ["Crack", "crack", "good"]
    nested = fill(tmp_path / "nested", lambda name: f"{labels[NAMES.index(name) % 3]}/{name}.png")
    for data in read_folder(nested), read_folder(flat, labelled(flat, labels)):
        assert data.manifest["class"].value_counts().to_dict() == {"Crack": 8, "good": 4}
        assert re.search("only in letter case.*: crack as Crack", data.describe())


def test_the_options_overrule_what_is_found(root):
    rows = [
        [row[0], NAMES[n - 1], ["młody", "stary"][n % 2], 10 + n % 2, 1]
        for n, row in enumerate(ROWS)
    ]
    file = saved(root, [["image", "like", "wiek", "łapy", "spots"], *rows], encoding="cp1250")
    with pytest.raises(InputError, match="--image-column"):
        read_folder(root, file)
    options = {"image_column": "Image", "class_column": "wiek", "categorical": "łapy"}
    data = read_folder(root, file, encoding="cp1250", ignore=["spots"], **options)
    assert (data.class_names, data.concept_names) == (("młody", "stary"), ("łapy: 10", "łapy: 11"))
    assert data.concepts.argmax(1).tolist() == data.labels.tolist()
    assert "spots (ignored), like (also names images)" in data.describe()
    for wrong, message in [
        ({"encoding": "utf-8"}, "cannot be read as utf-8"),
        ({"encoding": "polish"}, "unknown encoding"),
        ({"ignore": "spot"}, "no column 'spot'. Choose from: image"),
        ({"class_column": "age"}, "no column 'age'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_folder(root, file, **wrong)


@pytest.mark.parametrize("folder", ["", "images/"])
def test_a_flat_folder_of_numbered_images(tmp_path, folder):
    root = fill(tmp_path / "photos", lambda name: f"{folder}{NAMES.index(name)}.png")
    rows = [[n % 3, n, name[:3]] for n, name in enumerate(NAMES)]
    file = saved(root, [["grade", "no", "label"], *rows])
    data = read_folder(root, file)
    assert data.class_names == ("cat", "dog")
    numbers = [int(data.images.file(n).stem) for n in range(12)]
    assert data.labels.tolist() == [n // 6 for n in numbers]
    assert data.concepts.argmax(1).tolist() == [n % 3 for n in numbers]
    assert read_folder(root, file, ignore="grade").concept_names == ()
    with pytest.raises(InputError, match="--class-column"):
        read_folder(root)


@pytest.mark.parametrize("given", ["column", "files"])
def test_the_tables_splits_are_kept(root, given):
    splits = ["train", "train", "train", "val", "test", ""] * 2
    files = [saved(root, with_column("fold", splits.__getitem__))]
    if given == "files":
        files = [
            saved(
                root,
                [HEADER, *(r for r, s in zip(ROWS, splits, strict=True) if s == x)],
                f"v1_{x}.csv",
            )
            for x in ("test", "train", "val")
        ]
    data = read_folder(root, files)
    assert (data.train_count, len(data.given.validation)) == (8, 2)
    assert [*known(data)][6:] == ["cat3", "dog3", "cat4", "dog4"]
    assert known(data).items() <= EXPECTED.items()
    assert "no row puts them in a split (2): cat/cat5.png, dog/dog5.png" in data.describe()


def test_tables_of_one_name_are_all_read_and_one_given_twice_counts_once(root):
    files = []
    for site, rows in {"north": ROWS[:6], "south": ROWS[6:]}.items():
        (root.parent / site / "labels").mkdir(parents=True)
        files.append(saved(root, [HEADER, *rows], f"{site}/labels/concepts.csv"))
    assert known(read_folder(root, [*files, files[0]])) == EXPECTED


@pytest.mark.parametrize(
    ("folder", "rows"),
    [
        ("train", "image,a test/cat/cat0,0 train/cat/cat0,1 test/cat/cat1,1 test/cat/gone,1"),
        ("train", "image,set,a cat0,test,0 cat0,train,1 gone,test,1"),
        ("north/x", "image,a south/x/cat/cat0,0 north/x/cat/cat0,1 south/x/cat/cat1,1"),
    ],
)
def test_another_splits_rows_are_passed_over(tmp_path, folder, rows):
    root = fill(tmp_path / folder)
    data = read_folder(root, saved(root, [row.split(",") for row in rows.split()]))
    assert {name: each["a"] for name, each in known(data).items() if each} == {"cat0": 1}
    assert f"another folder or split ({len(rows.split()) - 2})" in data.describe()


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("class,a,b cat,1,0 dog,1,0", "No concept tells cat from dog."),
        ("class,a,b cat,1, dog,,1", "No cell says no to a, b"),
        ("class,a,is_valid cat,1,0 dog,0,1", "named like splits: is_valid"),
        ("class,concept cat,tail dog,tail.", "almost alike: 'tail' and 'tail.'"),
        ("image,concept,x,y cat0,eye,80,5", "if they are percent"),
    ],
)
def test_what_looks_wrong_gets_a_notice(root, rows, line):
    assert line in read_folder(root, saved(root, [r.split(",") for r in rows.split()])).describe()
    assert line not in read_folder(root, saved(root, [HEADER, *ROWS])).describe()
