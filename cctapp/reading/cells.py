"""What the cells of a concept's column mean: yes or no, a category, a place, or none of those."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cctapp.reading.faults import Faults
from cctapp.reading.options import Reading
from cctapp.reading.words import (
    VALUES,
    is_identifier,
    is_number,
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
    """Each concept's name, and the `value`, `x` and `y` in its rows, from a wide or long table."""
    long = {"y" if key_of(x) == "y" else role_of(x): x for x in table}
    if "concept" in long:
        parts = {role: table[long[role]] if role in long else "" for role in ("value", "x", "y")}
        cells = pd.DataFrame(parts | ({} if "value" in long else {"value": LISTED}), table.index)
        for name in table.columns.difference(
            [long.get(x) for x in ("concept", *parts)], sort=False
        ):
            if "value" not in long and table[name].any() and is_yes_or_no(table[name].unique()):
                raise InputError(f"{name!r} holds yes and no. Head it 'value', or --ignore it.")
            passed[name] = "beside 'concept'"
        said = table[long["concept"]].ne("") | cells.replace(LISTED, "").ne("").any(axis=1)
        yield from cells[said].groupby(table[long["concept"]], sort=False)
        return
    if "x" in long:
        raise InputError("x and y need a 'concept' column, or headings as in 'beak x', 'beak y'.")
    columns = {name.casefold(): name for name in table}
    for key, name in [*columns.items()]:
        stem = re.fullmatch(r"(.+)([ _.-])x", key)
        if stem and (y := columns.pop(f"{stem[1]}{stem[2]}y", None)):
            del columns[key]
            own = columns.pop(stem[1], None)
            parts = {"value": table[own] if own else "", "x": table[name], "y": table[y]}
            yield own or name[:-2], pd.DataFrame(parts)
    for name in columns.values():
        yield name, pd.DataFrame({"value": table[name], "x": "", "y": ""})


def kind_of(name: str, cells: pd.DataFrame, options: Reading) -> str:
    """Any kind but yes or no, and categories, is a reason to pass the column over."""
    for chosen, kind in (options.ignore, "ignored"), (options.categorical, CATEGORIES):
        if key_of(name) in map(key_of, chosen):
            return kind
    counts = cells.value.map(word_of).value_counts().drop(["", LISTED], errors="ignore")
    odd = counts[~counts.index.isin([*VALUES])].sum()
    if not odd or cells.x.any() or {*counts.index} in ({"x"}, {"-1"}, {"1", "-1"}):
        return YES_OR_NO
    if odd <= max(1, counts.sum() / 20) and any(map(VALUES.get, counts.index)):
        return YES_OR_NO  # with slips, which become faults
    if is_identifier(name):
        return "identifiers"
    if all(map(is_number, counts.index)):
        codes = counts.index.str.fullmatch(r"-?\d").all() and counts.max() > 1
        return CATEGORIES if codes else "numbers"
    if sum(len(word.split()) for word in counts.index) > 3 * len(counts):
        return "free text"
    # A table of a few rows has little chance to repeat its values.
    few = len(counts) <= 12 and not counts.index.str.contains(r"\d").any()
    if len(counts) <= MOST_VALUES and (few or 2 * len(counts) <= counts.sum()):
        return CATEGORIES
    return f"{len(counts):,} different values"


def categories(name: str, cells: pd.DataFrame, faults: Faults) -> pd.DataFrame:
    """A column of 0, 1 or NaN for each value."""
    said = cells.value.map(word_of).replace("", None)
    counts = said.value_counts().sort_index()
    if len(counts) > MOST_CONCEPTS:
        faults.add(cells.index[0], f"{name!r} has over {MOST_CONCEPTS:,} values. Keep fewer.")
        return cells[[]]
    broken = said.str.fullmatch(r"#[a-z/0]+[!?]", na=False)
    faults.each(
        cells.index[broken], f"{name!r} is an error. Mend the formula, or leave the cell blank."
    )
    spelt = cells.value.groupby(said).agg(lambda each: each.value_counts().index[0])
    titles = {word: f"{name}: {word if is_number(word) else spelt[word]}" for word in counts.index}
    if counts.sum() > 10 * len(counts):
        faults.notice(
            "Seen only once, and perhaps misspelt", map(titles.get, counts.index[counts == 1])
        )
    return pd.get_dummies(said, dtype="f4").where(said.notna(), axis=0).rename(columns=titles)


def marks_and_points(
    name: str, cells: pd.DataFrame, faults: Faults
) -> tuple[pd.Series, pd.DataFrame]:
    """0, 1 or NaN for each row; and the `x` and `y` of those rows that have a point."""
    said = cells.value.map(word_of)
    meanings = VALUES | {LISTED: 1.0}
    if {*said} <= {"", "1", "-1"}:
        meanings["-1"] = 0.0
    if {*said} <= {"", "x"}:
        meanings["x"] = 1.0
    marks = said.map(meanings).astype("f4")
    for where, cell in cells.value[marks.isna() & said.ne("")].items():
        what = "Write 1 or 0, yes or no, or nothing; or if it holds categories, give --categorical."
        faults.add(where, f"{name!r} is {cell!r}. {what}", "no value")

    texts = cells.loc[cells.x.map(word_of).ne("") | cells.y.map(word_of).ne(""), ["x", "y"]]
    if texts.empty:
        return marks, texts
    doubtful = texts.map(lambda text: bool(re.fullmatch(THOUSANDS, text)))
    comma = texts.map(lambda text: "," in text)
    points = texts.map(lambda x: float(x.replace(",", ".")) if is_number(x) else np.nan)
    origin = points.eq(0).all(axis=1)
    causes = {
        "has an x or y that is not a number. Give pixels.": points.isna()
        & texts.map(word_of).ne(""),
        "has a mark that may be thousands or a decimal. Write the number without it.": doubtful
        & comma.ne((comma & ~doubtful).any(axis=None)),
        "has only one of x and y. Give both or neither.": points.isna(),
        "is at 0, 0, which often means hidden. Blank it, or write 1, 1.": origin
        & said[texts.index].isin(["", LISTED]),
        "is absent, and yet has a point. Remove one of them.": ~origin & marks[texts.index].eq(0),
    }
    sound = pd.Series(True, texts.index)
    for what, flags in causes.items():
        wrong = sound & pd.DataFrame(flags).any(axis=1)
        faults.each(texts.index[wrong], f"{name!r} {what}")
        sound &= ~wrong
    points = points[sound & marks[texts.index].ne(0)]
    return marks.mask(marks.index.isin(points.index), 1), points
