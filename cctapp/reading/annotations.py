"""Reads a user's tables, and joins what they say to the manifest's images."""

from collections import defaultdict
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

import pandas as pd

from cctapp.reading import cells
from cctapp.reading.columns import Columns, columns_of
from cctapp.reading.faults import Faults, some
from cctapp.reading.listing import one_spelling
from cctapp.reading.matching import Finder, matched
from cctapp.reading.options import Reading
from cctapp.reading.sheets import read_sheet
from cctapp.reading.words import key_of, says_yes, several_labels, split_of, whole, word_of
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
) -> Annotations:
    """Read several files as one table. If their names speak of different splits, they give them."""
    files = [*dict.fromkeys(files)]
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
                table.index = f"{file.parent}/" + table.index
            _check_named([*table], options.image_column, options.class_column, options.group_column)
            headings += [*table]
            columns = columns_of(table, finder, options)
            for name, own in cells.cells_of(table[columns.rest(table)], columns.passed):
                by_concept[name.casefold()].append((name, own))
                headings.append(name)
        except InputError as error:
            faults.add(file.name, str(error))
            faults.check()
        rows.append(_rows(table, columns, split, finder, faults))
        _describe(said, f"{file.name} ({how}): {len(table):,} rows", columns, faults)
    _check_named(headings, *options.ignore, *options.categorical)
    said.rows = matched(pd.concat(rows), finder, root, faults)
    said.rows["label"] = one_spelling(said.rows.label, faults)
    _read_concepts(said, [*by_concept.values()], options, faults)
    return said


def _check_named(headings: list[str], *names: str | None) -> None:
    for name in filter(None, names):
        if key_of(name) not in {*map(key_of, headings), "folder", "none"}:
            known = some([*dict.fromkeys(headings)], 30)
            raise InputError(f"The table has no column {name!r}. Choose from: {known}.")


def _describe(said: Annotations, title: str, columns: Columns, faults: Faults) -> None:
    facts = [f"Table {title}"]
    for role in "images", "classes", "splits", "groups":
        names = getattr(columns, role)
        if names:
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
        marked = says_yes(table[columns.classes])
        rows["label"] = ["; ".join(marked.columns[row]) for row in marked.to_numpy()]
    elif columns.classes:
        rows["label"] = table[columns.classes[0]].map(whole)
    several = [x for x in several_labels({*rows.label}) if not finder.label(x)]
    for where, label in rows.label[rows.label.isin(several)].items():
        what = f"gives an image several labels ({label}), and cctlib learns one class an image."
        remedy = (
            "Keep one. If this is one class, join its words with _. If these are concepts, name "
            "another column with --class-column."
        )
        faults.add(where, f"{what} {remedy}", "several labels")
    if several:
        faults.check()  # or each combination would be reported again, as a class
    for name in columns.splits:
        rows["split"] = table[name].map(split_of).replace("", split)
        for where, cell in table[name].items():
            if word_of(cell) and not split_of(cell):
                faults.add(where, f"{cell!r} is no split. Write train, val or test.", "no split")
    nameless = rows.label.eq("") & ~rows.names.map(bool)
    faults.each(rows.index[nameless], "names no image and no class. Fill it in, or remove the row.")
    if not columns.overrule and len(finder.classes) > 1:
        rows["folder"] = rows.label.map(finder.label)
        unknown = rows.label.ne("") & rows.folder.eq("")
        for where, label in rows.label[unknown].items():
            (nearest,) = get_close_matches(label, finder.classes, 1, 0)
            what = f"there is no class {label!r}. The nearest is {nearest!r}."
            remedy = "Correct the row, or see --class-column and --ignore."
            faults.add(where, f"{what} {remedy}", "no class")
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
        own = pd.concat(each for _, each in pieces)
        if not name:
            faults.each(own.index, "names no concept. Fill it in, or remove the row.")
            continue
        kind, concept, points = cells.read_concept(name, own, options, faults)
        if kind not in (cells.CATEGORIES, cells.YES_OR_NO):
            said.passed[name] = kind
            continue
        marks.append(concept)
        points = points[points.index.isin(said.rows.index)]
        if len(points):
            said.points[concept.columns[0]] = points
        lists |= {*own.value.eq(cells.LISTED)}
        said.kinds |= dict.fromkeys(concept, kind)
        said.fates[name] = f"concept ({kind})"
    if len(lists) > 1:
        faults.notice("Not every table is a list, so a concept that a list leaves out is a gap.")
    said.complete = lists == {True}
    said.marks = pd.concat([each.reindex(said.rows.index) for each in marks], axis=1)
    if len(said.kinds) > cells.MOST_CONCEPTS:
        faults.add("the table", f"has over {cells.MOST_CONCEPTS:,} concepts. Keep fewer.")


def agreed(said: pd.DataFrame, keys: pd.Series, faults: Faults) -> pd.DataFrame:
    """Return what the rows of each key say in each column, and report contradictions."""
    if keys.is_unique:
        return said.set_axis(keys)
    clashes = (said.notna() & said.ne(said.groupby(keys).transform("first"))).stack()
    firsts = said.notna().groupby(keys).idxmax()
    for where, name in clashes.index[clashes]:
        what = f"contradicts {firsts.at[keys[where], name]} about {name}. Keep one."
        faults.add(where, what, "twice")
    return said.groupby(keys).first()
