"""Turns a CSV file or a workbook into a header and numbered rows of text."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from bs4 import UnicodeDammit

from cctlib.errors import InputError
from cctlib.own.faults import Faults
from cctlib.own.listing import tidy
from cctlib.own.matching import Finder

MOST_BYTES = 20_000_000
MOST_ROWS = 500_000
TOP = 30  # rows, among which the header is
END = "\0"  # a last line of our own, which a quote that is never closed swallows
OPEN_QUOTE = "opens a quote that runs over the rows below. Close or remove the quote."
HEADINGS = {
    "image": "image img file filename filepath path imagename imagefile imagepath photo",
    "class": "class classname label category",
    "split": "split set subset partition",
    "concept": "concept attribute",
    "value": "value present",
    "x": "x",
    "y": "y",
    "note": "note notes comment comments remark remarks",
}
ROLES = {word: role for role, words in HEADINGS.items() for word in words.split()}


class Grid(NamedTuple):
    """One way to read a file: with one delimiter, or one sheet of it."""

    rows: list[list[str]]
    delimiter: str = ""
    sheet: str = ""


class Sheet(NamedTuple):
    name: str  # of the file
    how: str  # it was read: its encoding, or the sheet's name
    header: list[str]
    rows: dict[int, list[str]]  # by their numbers; none is empty
    spread: dict[int, list[list[str]]]  # rows that take up several lines, as those lines' cells


def key_of(heading: str) -> str:
    return re.sub(r"[\s_-]", "", tidy(heading)).casefold()


def role_of(heading: str) -> str:
    return ROLES.get(key_of(heading), "")


def read_sheet(
    file: Path, encoding: str | None, named: Sequence[str], finder: Finder, faults: Faults
) -> Sheet:
    """`named` are headings that the user gave."""
    if not file.is_file():
        raise InputError("there is no such file. Check the path.")
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"is over {MOST_BYTES // 10**6} MB. Give concepts by class, or fewer.")
    if file.suffix.lower() in (".xlsx", ".xlsm"):
        grids = _workbook(file)
    else:
        text, encoding = _text(file, encoding)
        grids = [Grid(_parsed(text, delimiter), delimiter) for delimiter in ",;\t|"]
    headers = [
        (merit, -number, -n)
        for n, grid in enumerate(grids)
        for merit, number in _headers(grid.rows[: 2 * TOP], named, finder)
    ]
    if not headers:
        _closed(grids[0])
        raise InputError(
            "has no column headed 'image' or 'class', and none that names this folder's images or "
            "classes under a heading. Check the folder, or name one with --image-column or "
            "--class-column."
        )
    _, above, chosen = max(headers)
    grid = grids[-chosen]
    lines = _closed(grid)[-above:]
    if len(lines) > MOST_ROWS + 1:
        raise InputError(f"has over {MOST_ROWS:,} rows. Give concepts by class, or fewer.")
    for number, line in enumerate(grid.rows[:-above], 1):
        if tidy("".join(line)):
            faults.notice("Passed over, as above the header", f"{file.name}, row {number}")
    for other in grids:
        if other.sheet != grid.sheet and any(map(any, other.rows)):
            faults.notice("Passed over, as one sheet of a workbook is read", repr(other.sheet))

    header = [*map(tidy, lines[0])]
    sheet = Sheet(
        file.name, f"sheet {grid.sheet!r}" if grid.sheet else str(encoding), header, {}, {}
    )
    for number, line in enumerate(lines[1:], 2 - above):
        cells = [*map(tidy, line)]
        if any(cells) and cells != header:
            sheet.rows[number] = cells
            if grid.delimiter and len(parts := grid.delimiter.join(line).splitlines()) > 1:
                sheet.spread[number] = [part.split(grid.delimiter) for part in parts]
    if not sheet.rows:
        raise InputError("has no rows under its header. Fill it, or leave it out.")
    return sheet


def _text(file: Path, encoding: str | None) -> tuple[str, str]:
    if encoding:
        try:
            text = file.read_bytes().decode(encoding)
        except (LookupError, UnicodeError) as error:
            what = f"cannot be read as {encoding} ({error})."
            raise InputError(f"{what} Give another --encoding, such as cp1250.") from None
    else:
        found = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"])
        text = found.unicode_markup or ""
        encoding = found.original_encoding or "utf-8"
    if END in text:
        raise InputError("is not a text table. Save it as CSV (UTF-8), or as .xlsx.")
    return text.removeprefix("\ufeff"), codecs.lookup(encoding).name


def _parsed(text: str, delimiter: str) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 1))
    lines = chain(io.StringIO(text, newline=""), [END])
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return list(islice(rows, MOST_ROWS + TOP + 2))


def _closed(grid: Grid) -> list[list[str]]:
    """The rows, without ours."""
    if grid.rows[-1:] == [[END]]:
        return grid.rows[:-1]
    if grid.delimiter and END in "".join(grid.rows[-1]):
        raise InputError(f"row {len(grid.rows)} {OPEN_QUOTE}")
    return grid.rows


def _workbook(file: Path) -> list[Grid]:
    import openpyxl  # slow to import

    def text(value: object) -> str:
        return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)

    grids = []
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # of styles
            if sum(part.file_size for part in zipfile.ZipFile(stream).filelist) > 10 * MOST_BYTES:
                raise ValueError(f"it unpacks to over {MOST_BYTES // 10**5} MB")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                sheet.reset_dimensions()  # some programs state them wrongly
                rows = [[*map(text, row)] for row in islice(sheet.values, MOST_ROWS + TOP + 2)]
                while rows and not any(rows[-1]):  # formatted, but empty
                    rows.pop()
                grids.append(Grid(rows, sheet=sheet.title))
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError) as error:
        what = f"cannot be read as a workbook ({error})."
        raise InputError(f"{what} Save it again, with no password, as .xlsx or CSV.") from None
    return grids or [Grid([])]


def _reach(row: list[str]) -> int:
    return max((at for at, cell in enumerate(row) if tidy(cell)), default=0)


def _headers(
    rows: list[list[str]], named: Sequence[str], finder: Finder
) -> Iterator[tuple[tuple[bool, int], int]]:
    """Each row that may be the header, with its merit and its place.

    Best is one with a known heading over such names. Next is the fullest that has a known heading,
    or lies above the first row that names an image or a class.
    """
    keys = set(map(key_of, named))
    kinds = {"image": finder.images, "class": lambda name: finder.label(tidy(name))}
    names = [
        {(at, role) for at, cell in enumerate(row) for role, find in kinds.items() if find(cell)}
        for row in rows
    ]
    first = next((number for number in range(1, len(rows)) if names[number]), None)
    for number, row in enumerate(rows[:TOP]):
        known = {(at, role_of(cell)) for at, cell in enumerate(row) if role_of(cell) in kinds}
        heads = any(known & below for below in names[number + 1 :])
        # A line such as "File, labels.csv" above the header is too short to be one.
        sure = (heads and _reach(row) >= _reach(rows[first or 0])) or keys & {*map(key_of, row)}
        above = first and number < first and not names[number] & names[first]
        width = sum(map(bool, map(tidy, row)))
        if sure or (above and width) or (known and first is None):
            yield (bool(sure), width), number
