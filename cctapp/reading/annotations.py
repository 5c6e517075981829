"""Reads a user's tables, and joins what they say to the manifest's images."""

import difflib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from cctapp.reading import cells
from cctapp.reading.columns import Columns, columns_of
from cctapp.reading.faults import LISTED, Faults, some
from cctapp.reading.matching import Finder, matched
from cctapp.reading.options import Reading
from cctapp.reading.sheets import read_sheet
from cctapp.reading.words import VALUES, key_of, split_of, whole, word_of
from cctlib.errors import InputError


@dataclass
class Annotations:
    """What the tables say, indexed by their rows' names."""

    rows: pd.DataFrame  # `image`, `label`, `folder`, `split`, and the `groups` that it is in
    overrule: bool = False  # whether the labels take the place of the folders
    marks: pd.DataFrame = field(default_factory=pd.DataFrame)  # a column for each concept
    points: dict[str, pd.DataFrame] = field(default_factory=dict)
    complete: bool = False  # a concept that an image's rows do not name is absent, and not a gap
    kinds: dict[str, str] = field(default_factory=dict)  # of each concept
    fates: dict[str, str] = field(default_factory=dict)  # what each column was read as
    passed: dict[str, str] = field(default_factory=dict)  # those that were not read, and why


def read_tables(
    files: list[Path], manifest: pd.DataFrame, root: Path, options: Reading, faults: Faults
) -> Annotations | None:
    """Several files are one table. If their names speak of different splits, they give them."""
    finder = Finder(manifest)
    splits = [split_of(file.stem) or split_of(file.parent.name, alone=True) for file in files]
    splits = splits if len({*splits} - {""}) > 1 else [""] * len(files)
    said = Annotations(pd.DataFrame())
    rows = []
    headings: list[str] = []
    by_concept: dict[str, list[tuple[str, pd.DataFrame]]] = defaultdict(list)
    for file, split in zip(files, splits, strict=True):
        try:
            table, how = read_sheet(file, options, finder.names, faults)
            if [each.name for each in files].count(file.name) > 1:
                table = table.rename(lambda row: f"{file.parent.name}/{row}")  # noqa: B023
            _check_named([*table], options.image_column, options.class_column, options.group_column)
            headings += [*table]
            columns = columns_of(table, finder, options)
            for name, own in cells.cells_of(table[columns.rest(table)], columns.passed):
                by_concept[name.casefold()].append((name, own))
                headings.append(name)
        except InputError as error:
            faults.add(file.name, str(error))
            return None
        rows.append(_rows(table, columns, split, finder, faults))
        _describe(said, f"{file.name} ({how}): {len(table):,} rows", columns, faults)
    try:
        _check_named(headings, *options.ignore, *options.categorical)
    except InputError as error:
        faults.add(files[0].name, str(error))
    said.rows = matched(pd.concat(rows)[lambda x: ~x.index.duplicated()], finder, root, faults)
    _read_concepts(said, [*by_concept.values()], options, faults)
    return said


def _check_named(headings: list[str], *names: str | None) -> None:
    for name in filter(None, names):
        if key_of(name) not in {*map(key_of, headings), "folder"}:
            known = some([*dict.fromkeys(headings)], 30)
            raise InputError(f"has no column {name!r}. Choose from: {known}.")


def _describe(said: Annotations, title: str, columns: Columns, faults: Faults) -> None:
    facts = [f"Table {title}"]
    for role in "images", "classes", "splits", "groups":
        if names := getattr(columns, role):
            facts.append(f"{role} from {' and '.join(map(repr, names))}")
            said.fates |= dict.fromkeys(names, f"names the {role}")
    hint = " If names look wrong, give its --encoding." if "(cp1252)" in title else ""
    faults.notice(f"{'; '.join(facts)}.{hint}")
    said.overrule |= columns.overrule
    said.passed |= columns.passed


def _rows(
    table: pd.DataFrame, columns: Columns, split: str, finder: Finder, faults: Faults
) -> pd.DataFrame:
    rows = pd.DataFrame({"label": "", "folder": "", "split": split}, table.index, dtype=object)
    rows["names"] = [tuple(filter(None, row)) for row in table[columns.images].to_numpy()]
    rows["groups"] = [
        [(key_of(name), word) for name, word in zip(columns.groups, row, strict=True) if word]
        for row in table[columns.groups].map(word_of).to_numpy()
    ]
    if len(columns.classes) > 1:
        marked = table[columns.classes].map(lambda cell: VALUES.get(word_of(cell), 0))
        rows["label"] = marked.idxmax(axis=1).where(marked.any(axis=1), "")
    elif columns.classes:
        rows["label"] = table[columns.classes[0]].map(whole)
    for name in columns.splits:
        named = table[name].map(split_of)
        for where, cell in table[name][named.eq("") & table[name].map(word_of).ne("")].items():
            faults.add(where, f"{cell!r} is no split. Write train, val or test.", "no split")
        rows["split"] = named.replace("", split)
    nameless = rows.label.eq("") & ~rows.names.map(bool)
    faults.each(rows.index[nameless], "names no image and no class. Fill it in, or remove the row.")
    if not columns.overrule and len(finder.classes) > 1:
        rows["folder"] = rows.label.map(finder.label)
        unknown = rows.label.ne("") & rows.folder.eq("")
        for count, (where, label) in enumerate(rows.label[unknown].items()):
            close = (
                difflib.get_close_matches(label, finder.classes, 1, 0) if count < LISTED else [""]
            )
            what = f"there is no class {label!r}. The nearest is {close[0]!r}. Correct the row."
            other = " Or overrule the folders with --class-column, or see --ignore."
            faults.add(where, what + other * bool(columns.images), "no class")
        nameless |= unknown
    return rows[~nameless]


def _read_concepts(
    said: Annotations,
    concepts: list[list[tuple[str, pd.DataFrame]]],
    options: Reading,
    faults: Faults,
) -> None:
    marks = [said.rows[[]]]
    lists = set()
    for pieces in concepts:
        name = pieces[0][0]
        own = pd.concat(each for _, each in pieces)[lambda x: ~x.index.duplicated()]
        kind = cells.kind_of(name, own, options)
        if not name:
            faults.each(own.index, "names no concept. Fill it in, or remove the row.")
            continue
        if kind == cells.CATEGORIES:
            marks.append(cells.categories(name, own, faults))
        elif kind == cells.YES_OR_NO:
            present, points = cells.marks_and_points(name, own, faults)
            marks.append(present.to_frame(name))
            if len(points := points[points.index.isin(said.rows.index)]):
                said.points[name] = points
        else:
            said.passed[name] = kind
            continue
        lists |= {*own.value.eq(cells.LISTED)}
        said.kinds |= dict.fromkeys(marks[-1], kind)
        said.fates[name] = f"concept ({kind})"
    if len(lists) > 1:
        faults.notice("Not every table is a list, so a concept that a list leaves out is a gap.")
    said.complete = lists == {True}
    said.marks = pd.concat([each.reindex(said.rows.index) for each in marks], axis=1)
    if len(said.kinds) > cells.MOST_CONCEPTS:
        faults.add("the table", f"has over {cells.MOST_CONCEPTS:,} concepts. Keep fewer.")


def agreed(said: pd.DataFrame, keys: pd.Series, faults: Faults) -> pd.DataFrame:
    """What the rows of each key say in each column. To contradict an earlier row is a fault."""
    if keys.is_unique:
        return said.set_axis(keys)
    firsts = said.groupby(keys).transform("first")
    clashes = (said.notna() & said.ne(firsts)).stack()
    for count, (where, name) in enumerate(clashes.index[clashes]):
        twin = said[name][keys == keys[where]].first_valid_index() if count < LISTED else ""
        faults.add(where, f"contradicts {twin} about {name}. Keep one.", "twice")
    return said.groupby(keys).first()
