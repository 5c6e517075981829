"""Gathers what is wrong with a user's files, and what they should know, to tell it all at once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from cctlib.errors import InputError

LISTED = 3  # examples of one cause; a wrong column would otherwise bury the rest


class Faults:
    def __init__(self) -> None:
        self.notices: dict[str, list[str]] = defaultdict(list)  # each with its files or rows
        self._lines: dict[str, list[str]] = defaultdict(list)

    def add(self, where: object, what: str, kind: str = "") -> None:
        """Add a fault. Those of one `kind` are counted, and the first few are shown."""
        self._lines[kind or what].append(f"{where}: {what}")

    def each(self, places: Iterable[object], what: str) -> None:
        for where in places:
            self.add(where, what)

    def notice(self, what: str, about: Iterable[object] | None = None) -> None:
        """Note something that stops nothing. If it is `about` no file or row, it is not said."""
        examples = [*map(str, () if about is None else about)]
        if about is None or examples:
            self.notices[what] += examples

    def check(self) -> None:
        """Raise an error that lists the faults, if there are any."""
        lines = []
        for each in self._lines.values():
            lines += each[:LISTED]
            if len(each) > LISTED:
                lines.append(f"  and {len(each) - LISTED:,} more like these, {len(each):,} in all")
        if lines:
            raise InputError("\n  ".join(["Nothing was trained. Correct the following:", *lines]))


def some(names: Sequence[str], most: int = LISTED) -> str:
    rest = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
