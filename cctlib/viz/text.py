"""Tables and sentences, in every format that they are saved or shown in. Text stays text."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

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


def _escaped(text: object, table: dict[str, str]) -> str:
    return "".join(table.get(character, character) for character in " ".join(str(text).split()))


def _markdown(text: object) -> str:
    # An underscore inside a word is no emphasis, and reads better left alone.
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", _escaped(text, MARKDOWN))


def csv_text(frame: pd.DataFrame) -> str:
    """CSV in which no cell starts a spreadsheet formula."""

    def guarded(cell: object) -> object:
        risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell)
        return f"'{cell}" if risky and not re.fullmatch(r"[+-][\d. ±]+", str(cell)) else cell

    return frame.map(guarded).rename(columns=guarded).to_csv(index=False, lineterminator="\n")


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


@dataclass(frozen=True)
class Link:
    """A cell that leads to one of the project's files."""

    file: str

    def __str__(self) -> str:
        return PurePosixPath(self.file).stem


@dataclass(frozen=True, repr=False)
class Table:
    rows: Sequence[Mapping[str, str | Link]]
    caption: str

    @property
    def frame(self) -> pd.DataFrame:
        """The rows, less any column that is empty throughout."""
        head, *body = self._lines()
        return pd.DataFrame([[*map(str, line)] for line in body], columns=head)

    def _lines(self) -> list[list[Any]]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        head = [name for name in names if any(row.get(name) for row in self.rows)]
        return [head, *([row.get(name, "") for name in head] for row in self.rows)]

    def csv(self) -> str:
        """The caption is the first cell of a last column, `note`."""
        return csv_text(self.frame.assign(note=pd.Series([self.caption])).fillna(""))

    def markdown(self, root: str = "../") -> str:
        """`root` leads from the page that shows the table to the project's folder."""

        def shown(cell: object) -> str:
            text = _markdown(cell)
            return f"[{text}]({root}{cell.file})" if isinstance(cell, Link) else text

        head, *body = ([*map(shown, line)] for line in self._lines())
        lines = (f"| {' | '.join(line)} |\n" for line in [head, ["---"] * len(head), *body])
        return f"{''.join(lines)}\n{_markdown(self.caption)}\n"

    def html(self) -> str:
        def row(line: list[Any], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in line)}</tr>\n"

        head, *body = self._lines()
        return (
            f"<table><caption>{escape(self.caption)}</caption>\n<thead>{row(head, 'th')}</thead>"
            f"<tbody>{''.join(row(line, 'td') for line in body)}</tbody></table>"
        )

    def latex(self) -> str:
        """A float that needs the packages booktabs and adjustbox."""
        head, *body = (
            " & ".join(_escaped(cell, LATEX) for cell in line) + r" \\" for line in self._lines()
        )
        lines = [
            r"% Needs \usepackage{booktabs,adjustbox}",
            r"\begin{table}\centering",
            rf"\caption{{{_escaped(self.caption, LATEX)}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{'l' * len(self.frame.columns)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}\end{adjustbox}\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def __repr__(self) -> str:
        return self.markdown()

    def plain(self) -> str:
        """For a terminal."""
        lines = [[*map(str, line)] for line in self._lines()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        rows = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*rows, textwrap.fill(self.caption, 100)])

    def _repr_markdown_(self) -> str:
        return self.markdown()
