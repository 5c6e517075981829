"""Reads a user's tables of concepts into rows, with one mark for each thing that a cell says.

A table is wide (a column a concept) or long (a `concept` column); docs/your-data.md shows both.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cctlib.errors import InputError
from cctlib.own.faults import Fault, Faults, some
from cctlib.own.headings import Choices, roles_of
from cctlib.own.listing import split_of
from cctlib.own.matching import Finder, Mark, Row
from cctlib.own.meanings import MOST_CONCEPTS, Cells, Meanings, is_gap, is_yes_or_no
from cctlib.own.sheets import HEADINGS, OPEN_QUOTE, Sheet, key_of, read_sheet, role_of

LONG = ("concept", "value", "x", "y")
UNEVEN = "Read from the left, though they have fewer or more cells than the header; check them"


class ConceptTable(NamedTuple):
    rows: list[Row]
    complete: bool  # a concept that an image's rows do not name is absent, and not a gap
    kinds: dict[str, str] = {}  # of each concept
    passed: dict[str, str] = {}  # the columns that are not read, and why


class Columns(NamedTuple):
    """Where one concept's cells are. In a long table the name is in a cell too."""

    name: str
    value: int | None
    x: int | None
    y: int | None


def read_table(file: Path, faults: Faults) -> ConceptTable:
    return read_tables([file], faults, Finder(), Choices())


def read_tables(
    files: Sequence[Path], faults: Faults, finder: Finder, choices: Choices
) -> ConceptTable:
    """Several files are one table. If their names speak of different splits, they give them."""
    tables = []
    for file in files:
        try:
            sheet = read_sheet(file, choices.encoding, choices.keys, finder, faults)
            _check_named(sheet.header, choices.keys)
            tables.append(_Table(sheet, finder, choices))
        except InputError as error:
            faults.add(file.name, str(error))
    if len(tables) < len(files):
        return ConceptTable([], False)
    counts = Counter(cells for table in tables for cells in table.every_cell())
    try:
        known = [name for table in tables for name in table.sheet.header]
        _check_named(known + [name for name, *_ in counts], [*choices.ignore, *choices.categorical])
    except InputError as error:
        faults.add(files[0].name, str(error))
        return ConceptTable([], False)

    meanings = Meanings(counts, choices.categorical, choices.ignore, faults)
    splits = [split_of(file.stem) for file in files]
    if len(set(splits) - {""}) < 2:
        splits = [""] * len(files)
    rows: list[Row] = []
    passed: dict[str, str] = {}
    for table, split in zip(tables, splits, strict=True):
        faults.notice(table.described(split))
        rows += table.rows(meanings, split, faults)
        passed |= table.passed
    lists = {table.is_list for table in tables}
    if len(lists) > 1:
        faults.notice("Not every table is a list, so a concept that a list leaves out is a gap.")
    return ConceptTable(rows, all(lists), meanings.kinds, passed | meanings.passed)


def _check_named(headings: list[str], named: Sequence[str]) -> None:
    keys = set(map(key_of, headings))
    for name in named:
        if key_of(name) not in keys:
            known = some([*filter(None, dict.fromkeys(headings))], 30)
            raise InputError(f"has no column {name!r}. Choose from: {known}.")


def _cell(line: list[str], at: int | None) -> str:
    return line[at] if at is not None and at < len(line) else ""


class _Table:
    """One file, and what each of its columns is for."""

    def __init__(self, sheet: Sheet, finder: Finder, choices: Choices) -> None:
        header = sheet.header
        if sum(map(bool, header)) > 3 * MOST_CONCEPTS + len(HEADINGS):
            raise InputError(f"has over {MOST_CONCEPTS:,} concepts. Keep fewer.")
        self.sheet = sheet
        self.roles = roles_of(sheet, finder, choices)
        self._check_quotes(finder)
        self.passed = {
            header[at] or f"column {at + 1}": why for at, why in self.roles.passed.items()
        }
        chosen = set(map(key_of, choices.categorical))
        rest = {}
        for at in self.roles.rest:
            if role_of(header[at]) == "note" and key_of(header[at]) not in chosen:
                self.passed[header[at]] = "notes"
            elif header[at]:
                rest[at] = header[at]
            elif at == 0 and any(line[0] for line in sheet.rows.values()):
                self.passed["column 1"] = "no heading"  # pandas and R write row numbers there
        keys = {
            at: role_of(name) if role_of(name) in LONG else name.casefold()
            for at, name in rest.items()
        }
        counts = Counter(keys.values())
        if twice := [rest[at] for at, key in keys.items() if counts[key] > 1]:
            raise InputError(f"the columns {twice} say the same thing. Rename or remove one.")
        places = {key: at for at, key in keys.items()}
        self.concept = places.get("concept")
        self.is_list = self.concept is not None and "value" not in places
        if self.concept is not None:
            self.columns = [Columns("", *map(places.get, ("value", "x", "y")))]
            self._pass_over([at for at, key in keys.items() if key not in LONG])
        elif "x" in places or "y" in places:
            raise InputError(
                "x and y need a 'concept' column, or headings as in 'beak x', 'beak y'."
            )
        else:
            self.columns = _wide(rest)

    def _check_quotes(self, finder: Finder) -> None:
        """A stray quote may be closed by another, rows later, and leave a well-formed file."""

        def is_row(line: list[str]) -> bool:
            image = any(finder.images(_cell(line, at)) for at in self.roles.images)
            return len(line) > 1 and bool(
                image or finder.label(_cell(line, self.roles.label).strip())
            )

        for number, lines in self.sheet.spread.items():
            if sum(map(is_row, lines)) > 1:
                raise InputError(f"row {number} {OPEN_QUOTE}")

    def _pass_over(self, extra: list[int]) -> None:
        for at in extra:
            name = self.sheet.header[at]
            cells = {_cell(line, at) for line in self.sheet.rows.values()} - {""}
            if self.is_list and cells and is_yes_or_no(cells):
                raise InputError(f"{name!r} holds yes and no. Head it 'value', or --ignore it.")
            self.passed[name] = "beside 'concept'"

    def described(self, split: str) -> str:
        sheet = self.sheet
        images, label, splits, *_ = self.roles
        facts = [f"{len(sheet.rows):,} rows{f' of the {split} set' if split else ''}"]
        roles: dict[str, Sequence[int | None]]
        roles = {"images": images, "classes": [label], "splits": [splits]}
        for role, columns in roles.items():
            names = [sheet.header[at] or f"column {at + 1}" for at in columns if at is not None]
            if names:
                facts.append(f"{role} from {' and '.join(map(repr, names))}")
        guessed = not sheet.how.startswith(("utf", "sheet"))
        hint = " If names look wrong, give its --encoding." if guessed else ""
        return f"Table {sheet.name} ({sheet.how}): {'; '.join(facts)}.{hint}"

    def every_cell(self) -> Iterator[Cells]:
        """With a blank for each column, so that one which is never filled has its concept."""
        yield from ((column.name, "", "", "") for column in self.columns if column.name)
        for line in self.sheet.rows.values():
            yield from self._cells(line)

    def _cells(self, line: list[str]) -> Iterator[Cells]:
        if self.concept is not None:
            value, x, y = (_cell(line, at) for at in self.columns[0][1:])
            name = _cell(line, self.concept)
            if name or value or x or y:
                yield name, None if self.is_list else value, x, y
            return
        # The columns are in order, so a short row costs only its own length.
        for name, at, at_x, at_y in self.columns[: len(line)]:
            cells = (name, _cell(line, at), _cell(line, at_x), _cell(line, at_y))
            if any(cells[1:]):
                yield cells

    def rows(self, meanings: Meanings, split: str, faults: Faults) -> Iterator[Row]:
        sheet = self.sheet
        roles = self.roles
        width = max(at for at, name in enumerate(sheet.header) if name) + 1
        unheaded = [at for at in roles.rest if 0 < at < width and not sheet.header[at]]
        for number, line in sheet.rows.items():
            where = f"{sheet.name}, row {number}"
            if any(line[width:]) or any(_cell(line, at) for at in unheaded):
                what = "has a cell under no heading. Put quotes round a cell that holds a comma."
                faults.add(where, what)
                continue
            if not sheet.how.startswith("sheet") and not width <= len(line) <= len(sheet.header):
                faults.notice(UNEVEN, where)
            named = _cell(line, roles.split)
            if not is_gap(named) and not split_of(named):
                faults.add(where, f"{named!r} is no split. Write train, val or test.", "no split")
            marks: list[Mark] = []
            for cells in self._cells(line):
                meaning = meanings.of[cells]
                if isinstance(meaning, Fault):
                    faults.add(where, str(meaning), meaning.kind)
                else:
                    marks += meaning
            image, *also = [*filter(None, (_cell(line, at) for at in roles.images))] or [""]
            label = _cell(line, roles.label)
            yield Row(where, image, label, marks, split_of(named) or split, tuple(also))


def _wide(headings: dict[int, str]) -> list[Columns]:
    places = {name.casefold(): at for at, name in headings.items()}
    found: dict[str, Columns] = {}
    for key, at in places.items():
        axis = re.fullmatch(r"(.+)([ _.-])[xy]", key)
        x, y = (places.get(f"{axis[1]}{axis[2]}{each}") if axis else None for each in "xy")
        if axis and x is not None and y is not None:
            value = places.get(axis[1])
            name = headings[at][:-2] if value is None else headings[value]
            found[axis[1]] = Columns(name, value, x, y)
        else:
            found.setdefault(key, Columns(headings[at], at, None, None))
    return list(found.values())
