"""Tables and sentences, in every format that they are saved or shown in. Text stays text."""

import html
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pandas.io.formats.style import Styler

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
}
MARKDOWN = {character: f"\\{character}" for character in "\\`*[]|~"} | {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
    "$": "&#36;",
}
NUMERIC = re.compile(r"[-+\d.,%± ]*")
PLUS_OR_MINUS = ("_ci95", "_spread")  # our 95% interval, and whatever ± a paper prints
ONE_COLUMN = 60  # characters of a LaTeX table that are legible in one column of two


def _escaped(text: str, table: dict[str, str]) -> str:
    one_line = " ".join(text.split())
    return "".join(table.get(character, character) for character in one_line)


def _latex(text: str) -> str:
    return _escaped(text, LATEX)


def _markdown(text: str) -> str:
    # An underscore inside a word is no emphasis, and reads better left alone.
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", _escaped(text, MARKDOWN))


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Return CSV in which no cell starts a spreadsheet formula."""

    def guarded(cell: object) -> object:
        risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell)
        plain = re.fullmatch(r"[+-][\w .,±%]*", str(cell))  # such as -ve, which can call nothing
        return f"'{cell}" if risky and not plain else cell

    safe = frame.map(guarded).rename(columns=guarded)
    return safe.to_csv(index=False, header=header, lineterminator="\n")


@dataclass(frozen=True, repr=False)
class Text:
    """Generated prose: a paragraph a line."""

    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return "\n\n".join(map(_markdown, self.text.splitlines()))

    def plain(self) -> str:
        return textwrap.fill(self.text, 100, break_long_words=False, break_on_hyphens=False)


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """Numbers and a caption. Only the CSV keeps a mean and its interval apart.

    Args:
        rows: a DataFrame, or a mapping for each row. A named index becomes columns, and the two
            levels that `agg` makes are joined, as in `accuracy_mean` and `accuracy_ci95`.
        titles: what to call a column, a level of one, or the stem of a `_mean`.
        digits: decimals, or a format such as "+.1f"; for all columns, or by their names or stems.
        label: for LaTeX.
        not_in_latex: columns or stems to leave out there, so that the table fits a column.
    """

    rows: pd.DataFrame | Sequence[Mapping[str, Any]]
    caption: str
    titles: Mapping[str, str] = field(default_factory=dict)
    digits: int | str | Mapping[str, int | str] = 2
    label: str = ""
    not_in_latex: Sequence[str] = ()

    @property
    def numbers(self) -> pd.DataFrame:
        """The rows with one level of columns, less any column that is empty throughout."""
        frame = pd.DataFrame(self.rows)
        frame = frame.reset_index(drop=not any(frame.index.names))
        frame.columns = ["_".join(_levels(name)) for name in frame.columns]
        empty = (frame.isna() | frame.astype(object).eq("")).all()
        return frame.loc[:, ~empty] if len(frame) else frame

    @property
    def frame(self) -> pd.DataFrame:
        """The cells as they are shown."""
        return self._shown()

    def _shown(self, without: Sequence[str] = ()) -> pd.DataFrame:
        numbers = self.numbers
        titles, columns = [], []
        for name in numbers:
            stem = name.removesuffix("_mean")
            if name.endswith(PLUS_OR_MINUS) or stem in without:
                continue
            digits = self.digits.get(stem, 2) if isinstance(self.digits, Mapping) else self.digits
            form = f".{digits}f" if isinstance(digits, int) else digits
            cells = [_cell(x, form) for x in numbers[name]]
            for width in numbers.columns.intersection([stem + end for end in PLUS_OR_MINUS]):
                halves = (_cell(x, form.lstrip("+")) for x in numbers[width])
                pairs = zip(cells, halves, strict=True)
                cells = [f"{mean} ± {half}" if half else mean for mean, half in pairs]
            titles.append(self._title(stem))
            columns.append(cells)
        return pd.DataFrame(zip(*columns, strict=True), columns=titles, dtype=object)

    def _title(self, stem: str) -> str:
        if stem in self.titles:
            return self.titles[stem]
        for name in pd.DataFrame(self.rows).columns:
            levels = [level for level in _levels(name) if level != "mean"]
            if "_".join(levels) == stem:
                return ", ".join(self.titles.get(level, level) for level in levels)
        return stem

    def styler(
        self, escape: Callable[[str], str] = html.escape, without: Sequence[str] = ()
    ) -> "Styler":
        """Return pandas' Styler of the cells as they are shown."""
        shown = self._shown(without)
        titles = [escape(title) for title in shown]
        styler = shown.set_axis(range(len(titles)), axis=1).style.set_uuid("")
        return styler.format(escape).format_index(titles.__getitem__, axis=1).hide()

    def csv(self) -> str:
        """Return the numbers, with the caption as the first cell of a last column, `note`."""
        numbers = self.numbers.map(_rounded)
        return csv_text(numbers.assign(note=pd.Series([self.caption])))

    def markdown(self) -> str:
        shown = self.frame
        rows = [shown.columns, ["---"] * shown.shape[1], *shown.to_numpy()]
        lines = "".join(f"| {' | '.join(map(_markdown, row))} |\n" for row in rows)
        return f"{lines}\n{_markdown(self.caption)}\n"

    def latex(self) -> str:
        """Return a float, across both columns of a page if it is too wide for one."""
        shown = self._shown(self.not_in_latex)
        numeric = shown.map(NUMERIC.fullmatch).notna().all()
        sides = "".join(np.where(numeric, "r", "l"))
        width = len(shown.to_string(index=False).splitlines()[0])
        kind = "table" if width <= ONE_COLUMN else "table*"
        body = self.styler(_latex, self.not_in_latex).to_latex(column_format=sides, hrules=True)
        label = rf"\label{{tab:{self.label}}}" if self.label else ""
        return (
            "% Needs \\usepackage{booktabs,adjustbox}\n"
            f"\\begin{{{kind}}}\\centering\\small\n"
            f"\\caption{{{_latex(self.caption)}}}{label}\n"
            "\\begin{adjustbox}{max width=\\linewidth}\n"
            f"{body}\\end{{adjustbox}}\n\\end{{{kind}}}\n"
        )

    def plain(self) -> str:
        """Return the table as text for a terminal."""
        return f"{self.frame.to_string(index=False)}\n{textwrap.fill(self.caption, 100)}"

    def __repr__(self) -> str:
        return self.markdown()

    def _repr_markdown_(self) -> str:
        return self.markdown()


def _levels(name: object) -> list[str]:
    levels = name if isinstance(name, tuple) else [name]
    return [str(level) for level in levels if level != ""]


def _cell(value: Any, form: str) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return ""
    if isinstance(value, Integral):
        return f"{value:,}"
    return format(value, form) if isinstance(value, Real) else str(value)


def _rounded(value: Any) -> Any:
    """Round a number to fewer digits than differ between machines."""
    return float(f"{value:.6g}") if isinstance(value, float) else value
