"""Turns a CSV file or a workbook into a DataFrame of text, whose index names each row."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import charset_normalizer
import pandas as pd

from cctapp.reading.faults import Faults
from cctapp.reading.options import Reading
from cctapp.reading.words import key_of, role_of, tidy
from cctlib.errors import InputError

MOST_BYTES = 20_000_000
MOST_ROWS = 500_000
MOST_COLUMNS = 3_100
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
TOP = 30  # rows, among which the header is
OPEN_QUOTE = "opens a quote that runs over the rows below. Close or remove the quote."
UNEVEN = "Read from the left, though they have fewer or more cells than the header; check them"
Names = Callable[[str], bool]  # whether a cell names one of the folder's images or classes


def read_sheet(
    file: Path, options: Reading, names: Names, faults: Faults
) -> tuple[pd.DataFrame, str]:
    """Return the rows under the header, and the encoding or the sheet that they are from."""
    if not file.is_file():
        raise InputError("there is no such file. Check the path.")
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"is over {MOST_BYTES // 10**6} MB. Give concepts by class, or fewer.")
    workbook = file.suffix.lower() in (".xlsx", ".xlsm")
    grids = _workbook(file) if workbook else _csv(file, options.encoding, names)
    grids = {how: grid[_cells(grid).ne("").any(axis=1)] for how, grid in grids.items()}
    grids = {how: grid for how, grid in grids.items() if len(grid)}
    if not grids:
        raise InputError("is empty. Fill it, or leave it out.")
    for how, grid in grids.items():
        top = _header(_cells(grid[: 2 * TOP]), options, names)
        if top is not None:
            grid = grid.rename(lambda n: f"{file.name}, row {n + 1}")
            others = (x.removeprefix("sheet ") for x in grids if x != how)
            faults.notice("Passed over, as one sheet of a workbook is read", others)
            faults.notice("Passed over, as above the header", grid.index[:top])
            return _under_header(grid[top:], faults), how
    if any(map(names, _cells(grid).iloc[0])):
        raise InputError("has no header. Add a first row of headings, such as image and class.")
    raise InputError(
        "has no column headed 'image' or 'class', and none that names this folder's images or "
        "classes under a heading. Check the folder, and that the separator is a comma, a "
        "semicolon, a tab or spaces. Or name the column with --image-column or --class-column."
    )


def _cells(grid: pd.DataFrame) -> pd.DataFrame:
    return grid.fillna("").map(tidy).astype(object)


def _csv(file: Path, encoding: str | None, names: Names) -> dict[str, pd.DataFrame]:
    content = file.read_bytes()
    matches = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=9)
    # Their ranking can put cp1252 first for a short file that is valid UTF-8.
    possible = (x for x in ENCODINGS for match in matches if x in match.could_be_from_charset)
    how = encoding or next(possible, "utf_8").replace("_", "-")
    try:
        text = content.decode(how).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"cannot be read as {how} ({error}). Give another --encoding.") from None
    if "\0" in text:
        raise InputError("is not a text table. Save it as CSV (UTF-8), or as .xlsx.")
    lines = re.sub(r'"[^"]*"', "", text).splitlines() or [""]
    top = lines[: 2 * TOP]
    mark = max(";\t|,", key=lambda x: (sum(x in line for line in top), top[0].count(x)))
    if not any(mark in line or names(line) for line in top):
        mark = " "
    width = max(line.count(mark) for line in [*lines, *text.splitlines()]) + 1
    if width > MOST_COLUMNS or width * len(lines) > 2 * MOST_BYTES:
        raise InputError(f"has a row of {width:,} cells. Keep fewer concepts.")
    try:
        grid = pd.read_csv(
            io.StringIO(text, newline=None),
            sep=mark,
            names=range(width),
            dtype=object,
            engine="python",  # which tells a short row from blank cells
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:
        odd = (n for n, line in enumerate(text.splitlines(), 1) if line.count('"') % 2)
        raise InputError(f"row {next(odd, 1)} {OPEN_QUOTE}") from None
    # A stray quote may be closed by another, rows later, and leave a well-formed file.
    cells = grid.stack()
    for (row, _), cell in cells[cells.str.contains("\n", na=False)].items():
        parts = [line.split(mark) for line in cell.split("\n")]
        if any(len(line) > 1 and any(map(names, line)) for line in parts):
            raise InputError(f"row {row + 1} {OPEN_QUOTE}")
    return {how: grid}


def _workbook(file: Path) -> dict[str, pd.DataFrame]:
    try:
        with zipfile.ZipFile(file) as packed:
            if sum(part.file_size for part in packed.filelist) > 10 * MOST_BYTES:
                raise ValueError(f"it unpacks to over {MOST_BYTES // 10**5} MB")
        with pd.ExcelFile(file, "openpyxl") as book, warnings.catch_warnings(action="ignore"):
            shown = sorted(book.book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
            titles = [sheet.title for sheet in shown]
            sheets = book.parse(titles, header=None, dtype=str, keep_default_na=False)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError) as error:
        what = f"cannot be read as a workbook ({error})."
        raise InputError(f"{what} Save it again, with no password, as .xlsx or CSV.") from None
    return {f"sheet {title!r}": sheet.fillna("") for title, sheet in sheets.items()}


def _header(top: pd.DataFrame, options: Reading, names: Names) -> int | None:
    """Return the number of the header's row, if there is one.

    That is the first row with a known heading, unless it is too short to be more than a title. Or
    else it is the fullest of those above the first row that names an image or a class.
    """
    given = {key_of(x) for x in (options.image_column, options.class_column) if x}
    known = top.map(lambda x: role_of(x) in ("image", "class") or key_of(x) in given).any(axis=1)
    reach = top.ne("").mul(range(1, top.shape[1] + 1)).max(axis=1)
    naming = top.map(names).to_numpy(bool)
    first = next((n for n in range(1, len(top)) if naming[n].any()), None)
    for n in range(min(TOP, len(top))):
        if known.iloc[n] and (first is None or reach.iloc[n] >= reach.iloc[max(n, first)]):
            return n
    above = [n for n in range(min(TOP, first or 0)) if not (naming[n] & naming[first]).any()]
    return max(above, key=lambda n: (top.iloc[n].ne("").sum(), -n), default=None)


def _under_header(grid: pd.DataFrame, faults: Faults) -> pd.DataFrame:
    cells = _cells(grid)
    header = cells.iloc[0]
    rows = cells[cells.ne(header).any(axis=1)]
    if rows.empty:
        raise InputError("has no rows under its header. Fill it, or leave it out.")
    if len(rows) > MOST_ROWS:
        raise InputError(f"has over {MOST_ROWS:,} rows. Give concepts by class, or fewer.")
    headed = header.ne("") | (header.index == 0)  # pandas and R write row numbers under no heading
    stray = rows.loc[:, ~headed].ne("").any(axis=1)
    what = "has a cell under no heading. Put quotes round a cell that holds the separator."
    faults.each(rows.index[stray], what)
    lengths = grid.notna().sum(axis=1)
    even = lengths[rows.index].between(headed[headed].index[-1] + 1, lengths.iloc[0])
    faults.notice(UNEVEN, rows.index[~even & ~stray])
    headings = header[headed].replace("", "column 1")
    twice = [*headings[headings.str.casefold().duplicated(keep=False)]]
    if twice:
        raise InputError(f"the columns {twice} say the same thing. Rename or remove one.")
    return rows.loc[~stray, headed].set_axis([*headings], axis=1)
