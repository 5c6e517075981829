"""Decides which columns of a table name the image, the class, the split and the subject."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from cctapp.reading import words
from cctapp.reading.faults import some
from cctapp.reading.matching import Finder
from cctapp.reading.options import Reading
from cctapp.reading.words import is_number, is_yes_or_no, key_of, role_of, split_of, word_of
from cctlib.errors import InputError

SAMPLE = 200  # values or rows that are looked up
FEWEST_GROUPS = 10  # for a column whose heading does not say that it names subjects


@dataclass
class Columns:
    """By their headings. Any that is in none of these may be a concept."""

    images: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # one, or one for each class
    splits: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    passed: dict[str, str] = field(default_factory=dict)  # and why
    overrule: bool = False  # whether the classes are the table's, and not the folders'

    def rest(self, table: pd.DataFrame) -> list[str]:
        taken = {*self.images, *self.classes, *self.splits, *self.groups, *self.passed}
        return [name for name in table if name not in taken]


def are_storage(folders: list[str]) -> bool:
    """Whether folders only hold the images, as part_1 and part_2 do, and are no classes."""
    return len(folders) < 2 or all(words.STORAGE.fullmatch(key_of(name)) for name in folders)


def columns_of(table: pd.DataFrame, finder: Finder, options: Reading) -> Columns:
    def named(*names: str | None) -> list[str]:
        return [x for x in table if key_of(x) in {key_of(name) for name in names if name}]

    found = Columns(named(options.image_column), named(options.class_column))
    found.groups = named(options.group_column)
    found.passed = dict.fromkeys(named(*options.ignore), "ignored")
    kept = named(*options.categorical)
    values = {x: [*filter(None, table[x].unique())] for x in found.rest(table) if x not in kept}
    if "column 1" in values and all(map(is_number, values["column 1"])):
        found.passed["column 1"] = "no heading"
        del values["column 1"]

    # Under no known heading, yes and no are a concept's, though a file be called 1.png.
    unknown = [x for x in values if role_of(x) in ("", "outcome") and not is_yes_or_no(values[x])]
    labels = [x for x in values if role_of(x) == "class"]
    labels.sort(key=lambda x: -_share(values[x], finder.label))
    like_classes = [x for x in unknown if _share(values[x], finder.label) > 0.5]
    by_class = any(len(values[x]) == len(table) for x in labels + like_classes)
    images = _image_columns(values, [x for x in unknown if x not in like_classes], finder, by_class)
    found.images = found.images or images
    found.passed |= {x: "also names images" for x in images if x not in found.images}
    folders = _folders(table, found.images, finder)
    labels += [
        x
        for x in like_classes
        if not images or table[x].map(finder.label).eq(folders).mean() > 0.75
    ]
    _find_classes(found, table, labels, values, folders, finder, options)
    if not found.images and not found.classes:
        raise InputError(
            f"none of its columns ({some([*table], 12)}) names this folder's images or classes. "
            "Check the folder, or name one with --image-column or --class-column."
        )

    for name in (x for x in found.rest(table) if x in values):
        if _is_split(name, values[name]):
            if found.images and not found.splits:
                found.splits = [name]
            else:
                found.passed[name] = "also names splits"
        elif words.PROVENANCE.fullmatch(key_of(name)):
            found.passed[name] = "about the labelling"
        elif role_of(name) == "note":
            found.passed[name] = "notes"
        elif found.images and _names_subjects(name, table[name]):
            if options.group_column:
                found.passed[name] = "identifiers"
            else:
                found.groups.append(name)
    return found


def _share(values: list[str], known: Callable[[str], object]) -> float:
    sample = values[:: max(1, len(values) // SAMPLE)]
    return sum(bool(known(value)) for value in sample) / max(1, len(sample))


def _image_columns(
    values: dict[str, list[str]], unknown: list[str], finder: Finder, by_class: bool
) -> list[str]:
    """Those that name images. Bare numbers come last, as ages and counts are numbers too."""
    headed = [x for x in values if role_of(x) == "image"]
    shares = {x: _share(values[x], finder.images) for x in headed + unknown}
    worded = [x for x in unknown if _share(values[x], is_number) < 0.5]
    found = [x for x in headed + worded if shares[x] > 0.5] or headed
    if found or by_class:
        return found
    numbers = [x for x in unknown if x not in worded and shares[x] > 0.5]
    most = max((len(values[x]) for x in numbers), default=0)
    return [x for x in numbers if 2 * len(values[x]) > most] or [x for x in worded if shares[x]][:1]


def _folders(table: pd.DataFrame, images: list[str], finder: Finder) -> pd.Series:
    """The folder of each row's image, where the row names just one."""
    found = (
        table[images[0]].map(finder.images) if images else pd.Series([[]] * len(table), table.index)
    )
    return found.map(lambda each: finder.labels[each[0]] if len(each) == 1 else None)


def _find_classes(
    found: Columns,
    table: pd.DataFrame,
    labels: list[str],
    values: dict[str, list[str]],
    folders: pd.Series,
    finder: Finder,
    options: Reading,
) -> None:
    free = [x for x in found.rest(table) if x in values]
    outcomes = [x for x in free if role_of(x) == "outcome" and x not in labels]
    if any(role_of(x) == "concept" for x in table):
        outcomes = [x for x in outcomes if key_of(x) != "y"]
    if found.classes:
        given = [*filter(None, table[found.classes[0]].unique())]
        found.overrule = len(finder.classes) < 2 or not all(map(finder.label, given))
    elif found.images and not options.class_column and are_storage(finder.classes):
        found.classes = (labels + outcomes)[:1] or _one_hot(table[free])
        found.overrule = bool(found.classes)
        if not found.classes and len(finder.classes) > 1:
            raise InputError(
                f"the folders {some(finder.classes)} seem only to store the images. "
                "Name the column of classes with --class-column; if the folders are the classes, "
                "give it 'folder'."
            )
    else:
        found.classes = [x for x in labels if not _recodes(table[x], folders, finder)][:1]
        for name in outcomes:
            pairs = pd.DataFrame({"folder": folders, "value": table[name].map(word_of)}).dropna()
            crosses = pairs[pairs.value != ""].groupby("folder").value.nunique().gt(1).any()
            if crosses and not options.class_column:
                raise InputError(
                    f"{name!r} looks like a column of classes, and does not follow the folders. "
                    f"Give --class-column {name} if it is, and else --ignore it or make it "
                    "--categorical."
                )
    one_each = [x for x in free if finder.label(x) and is_yes_or_no(values[x])]
    one_each = one_each if len(one_each) == len(finder.classes) > 1 else []
    others = [x for x in labels + outcomes + one_each if x not in found.classes]
    found.passed |= dict.fromkeys(others, "also names classes")


def _recodes(column: pd.Series, folders: pd.Series, finder: Finder) -> bool:
    """Whether a column gives each folder another name, such as a number, and no more."""
    pairs = (
        pd.DataFrame({"folder": folders, "value": column.map(word_of)}).dropna().drop_duplicates()
    )
    renamed = len(pairs) > 1 and not any(map(finder.label, pairs.value))
    return renamed and pairs.folder.is_unique and pairs.value.is_unique


def _one_hot(table: pd.DataFrame) -> list[str]:
    """The first run of columns of yes and no in which nearly every row has just one yes."""
    marks = table.map(lambda cell: words.VALUES.get(word_of(cell), 9 * bool(cell)))
    for start in range(marks.shape[1]):
        sums = marks.iloc[:, start:].cumsum(axis=1)
        run = sums.columns[(sums <= 1).all()]
        if len(run) > 1 and sums[run[-1]].mean() > 0.9:
            return [*run]
    return []


def _is_split(heading: str, values: list[str]) -> bool:
    splits = [split_of(value, alone=True) for value in values if word_of(value)]
    return any(splits) if role_of(heading) == "split" else all(splits) and len(set(splits)) > 1


def _names_subjects(heading: str, column: pd.Series) -> bool:
    """By its heading, unless it holds a few plain words; or else by many codes that repeat."""
    counts = column.map(word_of)[lambda cells: cells != ""].value_counts()
    coded = len(counts) and counts.index.str.contains(r"\d").mean() > 0.9
    if is_yes_or_no(counts.index):
        return False
    if words.SUBJECT.fullmatch(key_of(heading)):
        vague = re.fullmatch("group|lesion|eye|case|sample|plant|animal", key_of(heading))
        return len(counts) >= FEWEST_GROUPS or not vague or bool(coded and len(counts) > 5)
    lettered = coded and counts.index.str.fullmatch(r"[a-z]+[_-]?\d[\w-]*").all()
    several = len(counts) >= (FEWEST_GROUPS if words.is_identifier(heading) else 3 * FEWEST_GROUPS)
    return several and counts.max() > 1 and bool(words.is_identifier(heading) or lettered)
