"""What the cells of a concept's column mean: yes or no, a category, a place, or none of those."""

import re
from collections.abc import Iterator
from itertools import permutations
from statistics import mode

import numpy as np
import pandas as pd

from cctapp.reading.faults import Faults
from cctapp.reading.options import Reading
from cctapp.reading.words import (
    PRESENCE,
    VALUES,
    denies,
    is_identifier,
    is_number,
    is_prose,
    is_yes_or_no,
    key_of,
    role_of,
    word_of,
)
from cctlib.errors import InputError

THOUSANDS = r"[1-9]\d{0,2}[.,]\d{3}"
MOST_CONCEPTS = 1_000
MOST_VALUES = 30  # of a categorical column, unless the user says that it is one
YES_OR_NO = "yes or no"
CATEGORIES = "categories"
LISTED = "\n"  # the value of a concept that a table merely lists


def cells_of(table: pd.DataFrame, passed: dict[str, str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each concept's name, and its `value`, `x` and `y`, from a wide or a long table."""
    long = {"y" if key_of(x) == "y" else role_of(x): x for x in table}
    if "concept" in long:
        blank = {"concept": "", "value": LISTED, "x": "", "y": ""}
        cells = pd.DataFrame({x: table.get(long.get(x), blank[x]) for x in blank})
        for name in table.columns.difference([*map(long.get, blank)], sort=False):
            if "value" not in long and table[name].any() and is_yes_or_no(table[name].unique()):
                raise InputError(f"{name!r} holds yes and no. Head it 'value', or --ignore it.")
            passed[name] = "beside 'concept'"
        filled = cells.replace(LISTED, "").ne("").any(axis=1)
        yield from cells[filled].groupby("concept", sort=False)
        return
    if "x" in long:
        raise InputError("x and y need a 'concept' column, or headings as in 'beak x', 'beak y'.")
    columns = {name.casefold(): name for name in table}
    for key, name in [*columns.items()]:
        stem = re.fullmatch(r"(.+)([ _.-])x", key)
        y = columns.pop(f"{stem[1]}{stem[2]}y", None) if stem else None
        if stem and y:
            del columns[key]
            own = columns.pop(stem[1], None)
            parts = {"value": table.get(own, ""), "x": table[name], "y": table[y]}
            yield own or name[:-2], pd.DataFrame(parts)
    for name in columns.values():
        yield name, pd.DataFrame({"value": table[name], "x": "", "y": ""})


def read_concept(
    name: str, cells: pd.DataFrame, options: Reading, faults: Faults
) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """Return a column's kind, its concepts as columns of 0, 1 or NaN, and its points.

    Any kind but yes or no, and categories, is a reason to pass the column over.
    """
    title, values = _as_yes_and_no(name, cells.value)
    plain = cells.assign(value=values)
    kind = _kind_of(name, plain, options)
    if kind == YES_OR_NO:
        return kind, *_marks_and_points(title, plain, faults)
    marks = _categories(name, cells, faults) if kind == CATEGORIES else cells[[]]
    return kind, marks, cells[:0]


def _as_yes_and_no(name: str, values: pd.Series) -> tuple[str, pd.Series]:
    """Rewrite a column whose cells mean yes and no only together, and return its concept's name."""
    words = values.map(word_of)
    said = set(words) - {""}
    if said == {"x"} or ("-1" in said and said.isdisjoint({"0", "x"})):
        return name, words.replace({"-1": "0", "x": "1"})
    if said == {"+"}:
        return name, values.replace({"+": "1", "-": "0", "−": "0"})
    if len(said) == 2 and not is_yes_or_no(said):
        for yes, no in permutations(said):
            if denies(no, yes):
                # "shape" alone would not say that yes means "regular".
                title = name if PRESENCE.search(yes) or yes in name.casefold() else f"{name}: {yes}"
                return title, words.replace({yes: "1", no: "0"})
    return name, values


def _kind_of(name: str, cells: pd.DataFrame, options: Reading) -> str:
    for chosen, kind in (options.ignore, "ignored"), (options.categorical, CATEGORIES):
        if key_of(name) in map(key_of, chosen):
            return kind
    counts = cells.value.map(word_of).value_counts().drop(["", LISTED], errors="ignore")
    odd = counts.drop([*VALUES], errors="ignore").sum()
    if not odd or cells.x.any():
        return YES_OR_NO
    if odd <= max(1, counts.sum() / 20) and any(map(VALUES.get, counts.index)):
        return YES_OR_NO  # with slips, which become faults
    if is_identifier(name):
        return "identifiers"
    if all(map(is_number, counts.index)):
        codes = counts.index.str.fullmatch(r"-?\d").all() and counts.max() > 1
        return CATEGORIES if codes else "numbers"
    if is_prose(counts.index):
        return "free text"
    # A table of a few rows has little chance to repeat its values.
    few = len(counts) <= 12 and not counts.index.str.contains(r"\d").any()
    if len(counts) <= MOST_VALUES and (few or 2 * len(counts) <= counts.sum()):
        return CATEGORIES
    return f"{len(counts):,} different values"


def _categories(name: str, cells: pd.DataFrame, faults: Faults) -> pd.DataFrame:
    """Return a column of 0, 1 or NaN for each value."""
    said = cells.value.map(word_of).replace("", None)
    counts = said.value_counts().sort_index()
    if len(counts) > MOST_CONCEPTS:
        raise InputError(f"The column {name!r} has over {MOST_CONCEPTS:,} values. Keep fewer.")
    broken = said.str.fullmatch(r"#[a-z/0]+[!?]", na=False)
    faults.each(
        cells.index[broken], f"{name!r} is an error. Mend the formula, or leave the cell blank."
    )
    spelt = cells.value.groupby(said).agg(mode)
    titles = {word: f"{name}: {word if is_number(word) else spelt[word]}" for word in counts.index}
    if counts.sum() > 10 * len(counts):
        faults.notice(
            "Seen only once, and perhaps misspelt", map(titles.get, counts.index[counts == 1])
        )
    return pd.get_dummies(said, dtype="f4").where(said.notna(), axis=0).rename(columns=titles)


def _marks_and_points(
    name: str, cells: pd.DataFrame, faults: Faults
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return 0, 1 or NaN for each row, and the `x` and `y` of those rows that have a point."""
    said = cells.value.map(word_of)
    marks = said.map(VALUES | {LISTED: 1.0}).astype("f4")
    for where, cell in cells.value[marks.isna() & said.ne("")].items():
        what = "Write 1 or 0, yes or no, or nothing; or if it holds categories, give --categorical."
        faults.add(where, f"{name!r} is {cell!r}. {what}", "no value")

    filled = cells[["x", "y"]].map(word_of).ne("")
    texts = cells.loc[filled.any(axis=1), ["x", "y"]]
    if texts.empty:
        return marks.to_frame(name), texts
    doubtful = texts.map(lambda text: bool(re.fullmatch(THOUSANDS, text)))
    comma = texts.map(lambda text: "," in text)
    points = texts.map(lambda x: float(x.replace(",", ".")) if is_number(x) else np.nan)
    origin = points.eq(0).all(axis=1)
    decimal_commas = (comma & ~doubtful).any(axis=None)
    not_numbers = points.isna() & filled.loc[texts.index]
    ambiguous = doubtful & comma.ne(decimal_commas)
    hidden = origin & said[texts.index].isin(["", LISTED])
    causes = {
        "has an x or y that is not a number. Give pixels.": not_numbers,
        "has a mark that may be thousands or a decimal. Write the number without it.": ambiguous,
        "has only one of x and y. Give both or neither.": points.isna(),
        "is at 0, 0, which often means hidden. Blank it, or write 1, 1.": hidden,
        "is absent, and yet has a point. Remove one of them.": ~origin & marks[texts.index].eq(0),
    }
    sound = pd.Series(True, texts.index)
    for what, flags in causes.items():
        wrong = sound & pd.DataFrame(flags).any(axis=1)
        faults.each(texts.index[wrong], f"{name!r} {what}")
        sound &= ~wrong
    points = points[sound & marks[texts.index].ne(0)]
    return marks.mask(marks.index.isin(points.index), 1).to_frame(name), points
