"""Reads a user's CSV of concepts, however it was saved, into one mark for each filled cell.

The table is wide (a column a concept) or long (a `concept` column); docs/your-data.md shows both.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bs4 import UnicodeDammit

from cctlib.errors import InputError
from cctlib.own.faults import Faults
from cctlib.own.folder import tidy

MOST_BYTES, MOST_ROWS, MOST_CONCEPTS = 20_000_000, 500_000, 1_000
HEADINGS = {
    "image": "image img file filename filepath path imagename imagefile imagepath photo",
    "class": "class classname label category",
    "concept": "concept attribute",
    "value": "value present",
    "x": "x",
    "y": "y",
    "note": "note notes comment comments remark remarks",
}
ROLES = {word: role for role, words in HEADINGS.items() for word in words.split()}
VALUES: dict[str, bool | None] = {
    **dict.fromkeys(("1", "yes", "y", "true", "t"), True),
    **dict.fromkeys(("0", "no", "n", "false", "f"), False),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "?", "-"), None),
}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Mark(NamedTuple):
    concept: str
    present: bool | None  # None is a gap
    point: tuple[float, float] | None = None


class Row(NamedTuple):
    where: str
    image: str
    label: str
    marks: list[Mark]


class ConceptTable(NamedTuple):
    rows: list[Row]
    complete: bool  # a concept that an image's rows do not name is absent, and not a gap


class Columns(NamedTuple):
    """Where one concept's cells are. In a long table the name is in a cell too."""

    name: str
    value: int | None
    x: int | None
    y: int | None


def _role(heading: str) -> str:
    return ROLES.get(re.sub(r"[\s_-]", "", heading).lower(), "")


def _lines(file: Path) -> list[list[str]]:
    """The header and all below it. What is above it is blanked, to keep the rows' numbers."""
    if not file.is_file():
        raise InputError("there is no such file. Check the path.")
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"is over {MOST_BYTES // 10**6} MB. Give concepts by class, or fewer.")
    text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError("is not a text table. Save it as CSV (UTF-8).")

    def parsed(delimiter: str) -> Iterator[list[str]]:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        return ([*map(tidy, row)] for row in rows)

    try:
        headers = [
            (sum(map(bool, row)), -number, delimiter)
            for delimiter in ",;\t|"
            for number, row in enumerate(islice(parsed(delimiter), 30))
            if {"image", "class"} & set(map(_role, row))
        ]
        if not headers:
            raise InputError("has no column headed 'image' or 'class'. Add a header row.")
        _, above, delimiter = max(headers)
        lines = list(islice(parsed(delimiter), MOST_ROWS + 1 - above + 1))
    except csv.Error as error:
        raise InputError(f"cannot be read as CSV ({error}). Look for an unclosed quote.") from None
    if len(lines) + above > MOST_ROWS + 1:
        raise InputError(f"has over {MOST_ROWS:,} rows. Give concepts by class, or fewer.")
    return [[]] * -above + lines[-above:]


def _columns(header: list[str], roles: dict[str, int]) -> list[Columns]:
    keys = [_role(name) or name.casefold() for name in header]
    if twice := [h for h, k in zip(header, keys, strict=True) if k and keys.count(k) > 1]:
        raise InputError(f"the columns {twice} say the same thing. Rename or remove one.")
    if "concept" in roles:
        if odd := [name for name in header if name and not _role(name)]:
            raise InputError(f"beside 'concept' go only value, x, y and note. Remove {odd}.")
        return [Columns("", *map(roles.get, ("value", "x", "y")))]
    if "x" in roles or "y" in roles:
        raise InputError("x and y need a 'concept' column, or headings as in 'beak x', 'beak y'.")
    free = {h.casefold(): n for n, h in enumerate(header) if h and _role(h) in ("", "value")}
    found: dict[str, Columns] = {}
    for key, at in free.items():
        axis = re.fullmatch(r"(.+)([ _.-])[xy]", key)
        x, y = (free.get(f"{axis[1]}{axis[2]}{each}") if axis else None for each in "xy")
        if axis and x is not None and y is not None:
            value = free.get(axis[1])
            found[axis[1]] = Columns(
                header[at][:-2] if value is None else header[value], value, x, y
            )
        else:
            found.setdefault(key, Columns(header[at], at, None, None))
    return list(found.values())


def _coordinate(text: str, commas: bool) -> float | None:
    """`commas`: other cells of the table show that its decimal mark is a comma."""
    if text.lower() in VALUES and VALUES[text.lower()] is None:
        return None
    if not NUMBER.fullmatch(text):
        raise InputError(f"{text!r} is not a number. Give x and y in pixels.")
    if THOUSANDS.fullmatch(text) and ("," in text) != commas:
        raise InputError(f"{text!r} may be thousands or a decimal. Write it without the mark.")
    return float(text.replace(",", "."))


def _mark(name: str, cells: dict[int | None, str], at: Columns, commas: bool, long: bool) -> Mark:
    x, y = (_coordinate(cells.get(column, ""), commas) for column in (at.x, at.y))
    word = re.sub(r"^([01])[.,]0+$", r"\1", cells.get(at.value, "")).lower()
    if word not in VALUES:
        raise InputError(f"{name!r} is {cells[at.value]!r}. Write 1 or 0, yes or no, or nothing.")
    if x is None and y is None:
        return Mark(name, True if long and at.value is None else VALUES[word])
    if x is None or y is None:
        raise InputError(f"{name!r} has only one of x and y. Give both or neither.")
    if (x, y) == (0, 0) and VALUES[word] is None:
        raise InputError(f"{name!r} is at 0, 0, which often means hidden. Blank it, or write 1, 1.")
    if VALUES[word] is False and (x, y) != (0, 0):
        raise InputError(f"{name!r} is absent, and yet has a point. Remove one of them.")
    return Mark(name, False) if VALUES[word] is False else Mark(name, True, (x, y))


def read_table(file: Path, faults: Faults) -> ConceptTable:
    try:
        lines = _lines(file)
        start = next(number for number, line in enumerate(lines, 1) if line)
        header, body = lines[start - 1], lines[start:]
        if len(header) > 3 * MOST_CONCEPTS + len(HEADINGS):
            raise InputError(f"has over {MOST_CONCEPTS:,} concepts. Keep fewer.")
        roles = {_role(name): at for at, name in enumerate(header)}
        columns, long = _columns(header, roles), "concept" in roles
    except InputError as error:
        faults.add(file.name, str(error))
        return ConceptTable([], False)
    places = [at for each in columns for at in (each.x, each.y) if at is not None]
    numbers = (line[at] for line in body for at in places if at < len(line))
    commas = any("," in text and not THOUSANDS.fullmatch(text) for text in numbers)

    rows = []
    for number, line in enumerate(body, start + 1):
        if not any(line) or line == header:
            continue
        cells: dict[int | None, str] = dict(enumerate(line))
        image, label, named = (cells.get(roles.get(r), "") for r in ("image", "class", "concept"))
        row = Row(f"{file.name}, row {number}", image, label, [])
        # A first column with no heading is the row numbers that pandas and R write.
        if any(cell and not "".join(header[n : n + 1]) for n, cell in enumerate(line) if n):
            what = "has a cell under no heading. Put quotes round a cell that holds a comma."
            faults.add(row.where, what)
            continue
        for at in columns:
            try:
                mark = _mark(named or at.name, cells, at, commas, long)
                if not mark.concept and any(cells.get(column) for column in at[1:]):
                    raise InputError("names no concept. Fill it in, or remove the row.")
                row.marks.extend([mark] if mark.concept else [])
            except InputError as error:
                faults.add(row.where, str(error), f"cell {at.name}")
        rows.append(row)
    if not rows and not any(map(any, body)):
        faults.add(file.name, "has no rows under its header. Fill it, or leave it out.")
    return ConceptTable(rows, long and "value" not in roles)
