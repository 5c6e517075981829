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
    """The headings of each kind of column. Any other column may be a concept."""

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
    """Tell whether folders only hold the images, as part_1 and part_2 do, and are no classes."""
    return len(folders) < 2 or all(words.STORAGE.fullmatch(key_of(name)) for name in folders)


def columns_of(table: pd.DataFrame, finder: Finder, options: Reading) -> Columns:
    def named(*names: str | None) -> list[str]:
        return [x for x in table if key_of(x) in {key_of(name) for name in names if name}]

    found = Columns(named(options.image_column), named(options.class_column))
    found.groups = named(options.group_column)
    found.passed = dict.fromkeys(named(*options.ignore), "ignored")
    kept = named(*options.categorical)
    values = {x: [*filter(None, table[x].unique())] for x in found.rest(table) if x not in kept}
    for name, cells in values.items():
        sentences = words.is_prose(cells) and 2 * len(cells) > len(table)
        if sentences and role_of(name) in ("class", "outcome") and not _share(cells, finder.label):
            found.passed[name] = "free text"
        elif name == "column 1" and all(map(is_number, cells)):
            found.passed[name] = "no heading"
    values = {x: values[x] for x in values if x not in found.passed}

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
    """Return the columns that name images. Numbers come last, as they may be ages or counts."""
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
    """Return the folder of each row's image, where the row names just one."""
    if not images:
        return pd.Series(None, table.index, object)
    found = table[images[0]].map(finder.images)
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
        given = filter(None, table[found.classes[0]])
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
        # A column that only gives each folder another name, such as a number, is passed over.
        naming = [x for x in labels if not found.images or _share(values[x], finder.label)]
        found.classes = [x for x in labels if x in naming or _crosses(table[x], folders)][:1]
        for name in outcomes:
            if _crosses(table[name], folders) and not options.class_column:
                raise InputError(
                    f"{name!r} looks like a column of classes, and does not follow the folders. "
                    f"Give --class-column {name} if it is, and else --ignore it or make it "
                    "--categorical."
                )
    one_each = [x for x in free if finder.label(x) and is_yes_or_no(values[x])]
    one_each = one_each if len(one_each) == len(finder.classes) > 1 else []
    others = [x for x in labels + outcomes + one_each if x not in found.classes]
    found.passed |= dict.fromkeys(others, "also names classes")


def _crosses(column: pd.Series, folders: pd.Series) -> bool:
    """Tell whether a column gives some folder several values."""
    return column.map(word_of).replace("", None).groupby(folders).nunique().max() > 1


def _one_hot(table: pd.DataFrame) -> list[str]:
    """Return the run of yes-or-no columns that comes nearest to one yes in every row.

    It counts most that a row has some yes. The caller reports the rows that have several.
    """
    marks = words.says_yes(table[[x for x in table if is_yes_or_no(table[x].unique())]])
    best, columns = 5.0, []  # over half of the rows must have one
    for start in marks.columns[:-1]:
        counts = marks.loc[:, start:].cumsum(axis=1).iloc[:, 1:]
        scores = 10 * counts.gt(0).mean() + counts.eq(1).mean()
        if scores.max() > best:
            best, columns = scores.max(), [*marks.loc[:, start : scores.idxmax()]]
        if best == 11:
            break
    return columns


def _is_split(heading: str, values: list[str]) -> bool:
    splits = [split_of(value, alone=True) for value in values if word_of(value)]
    return any(splits) if role_of(heading) == "split" else all(splits) and len(set(splits)) > 1


def _names_subjects(heading: str, column: pd.Series) -> bool:
    """Tell by its heading, or by many codes that repeat, whether a column names subjects."""
    counts = column.map(word_of).replace("", None).value_counts()
    if is_yes_or_no(counts.index):
        return False
    coded = counts.index.str.contains(r"\d").mean() > 0.9
    if words.SUBJECT.fullmatch(key_of(heading)):
        vague = re.fullmatch("group|lesion|eye|case|sample|plant|animal", key_of(heading))
        return len(counts) >= FEWEST_GROUPS or not vague or (coded and len(counts) > 5)
    if words.is_identifier(heading):
        return len(counts) >= FEWEST_GROUPS and counts.max() > 1
    lettered = counts.index.str.fullmatch(r"[a-z]+[_-]?\d[\w-]*").all()
    return lettered and len(counts) >= 3 * FEWEST_GROUPS and counts.max() > 1
