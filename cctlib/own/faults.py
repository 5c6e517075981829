"""Gathers what is wrong with a user's files, so that it can be told all at once."""

from collections import Counter

from cctlib.errors import InputError

LISTED = 50  # faults of one kind; a wrong column would otherwise bury the rest


class Faults:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._kinds: Counter[str] = Counter()

    def add(self, where: object, what: str, kind: str = "") -> None:
        """Faults of one `kind` are listed up to a point, and counted after it."""
        self._kinds[kind := kind or what] += 1
        if self._kinds[kind] <= LISTED:
            self._lines.append(f"{where}: {what}")

    def check(self) -> None:
        if not (total := self._kinds.total()):
            return
        more = [f"and {total - len(self._lines):,} more like these"] * (total > len(self._lines))
        lines = "\n  ".join([*self._lines, *more])
        raise InputError(
            f"Nothing was trained. Put {'these' if total > 1 else 'this'} right:\n  {lines}"
        )
