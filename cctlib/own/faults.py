"""Gathers what is wrong with a user's files, and what they should know, to tell it all at once."""

from collections import Counter, defaultdict

from cctlib.errors import InputError

LISTED = 3  # examples of one cause; a wrong column would otherwise bury the rest
# A notice, and the files or rows that it is about.
Notices = dict[str, list[str]]


class Fault(InputError):
    """A fault of one row or cell, which is counted with the others of its `kind`."""

    def __init__(self, kind: str, what: str) -> None:
        super().__init__(what)
        self.kind = kind


class Faults:
    def __init__(self) -> None:
        self.notices: Notices = defaultdict(list)
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)

    def add(self, where: object, what: str, kind: str = "") -> None:
        """Faults of one `kind` are counted, and the first few are shown."""
        kind = kind or what
        self._counts[kind] += 1
        if self._counts[kind] <= LISTED:
            self._examples[kind].append(f"{where}: {what}")

    def notice(self, what: str, *examples: object) -> None:
        """Something that stops nothing."""
        self.notices[what].extend(map(str, examples))

    def check(self) -> None:
        if not self._counts:
            return
        lines = [
            f"Nothing was trained. Put {'these' if self._counts.total() > 1 else 'this'} right:"
        ]
        for kind, count in self._counts.items():
            lines += self._examples[kind]
            if count > LISTED:
                lines.append(f"  and {count - LISTED:,} more like these, {count:,} in all")
        raise InputError("\n  ".join(lines))


def some(names: list[str], most: int = LISTED) -> str:
    rest = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
