"""Finds the image or the class that each row of a table means."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cctlib.own.faults import LISTED, Fault, Faults
from cctlib.own.listing import Item, split_of, tidy

Parts = tuple[str, ...]
ELSEWHERE = "Passed over, as rows about another folder or split"


class Mark(NamedTuple):
    concept: str
    present: bool | None  # None is a gap
    point: tuple[float, float] | None = None


class Row(NamedTuple):
    where: str
    image: str
    label: str
    marks: list[Mark]
    split: str = ""
    also: tuple[str, ...] = ()  # the image's names in further columns
    file: Path | None = None  # the image, once it is found


def _parts_of(path: str) -> Parts:
    names = (tidy(name).casefold() for name in path.replace("\\", "/").split("/"))
    return tuple(name for name in names if name not in ("", "."))


class Finder:
    def __init__(self, items: Sequence[Item] = ()) -> None:
        self.classes = {item.label for item in items} - {""}
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name in self.classes:
            self._spellings[name.casefold()].append(name)
        self._whole: dict[Parts, list[Item]] = defaultdict(list)
        self._ending: dict[Parts, list[Item]] = defaultdict(list)
        for item in items:
            for parts in {_parts_of(str(item.file)), _parts_of(str(item.file.with_suffix("")))}:
                self._whole[parts].append(item)
                for start in range(1, len(parts)):
                    self._ending[parts[start:]].append(item)
        self._hints: dict[str, str] = {}

    def images(self, path: str) -> list[Item]:
        """Those whose path ends as `path` does, or the other way round."""
        asked = _parts_of(path)
        shorter = (self._whole.get(asked[start:], ()) for start in range(len(asked)))
        return [item for items in shorter for item in items] + self._ending.get(asked, [])

    def label(self, name: str) -> str:
        """The class's own spelling; empty if there is no such class."""
        alike = self._spellings.get(name.casefold(), [])
        if name in alike:
            return name
        return alike[0] if len(alike) == 1 else ""

    def class_of(self, row: Row) -> str:
        if label := self.label(row.label):
            return label
        if not row.label:
            raise Fault("nameless", "names no image and no class. Fill it in, or remove the row.")
        if row.label not in self._hints and len(self._hints) < LISTED:  # slow, and few are shown
            close = difflib.get_close_matches(row.label, self.classes, 1, 0)
            self._hints[row.label] = f" The nearest is {close[0]!r}." if close else ""
        what = f"there is no class {row.label!r}.{self._hints.get(row.label, '')}"
        other = (
            " Or overrule the folders with --class-column, or see --ignore." if row.image else ""
        )
        raise Fault("no class", f"{what} Correct the row.{other}")

    def image_of(self, row: Row, by_class: bool) -> Item:
        """`by_class`: the row's class is the name of a folder."""
        found = self.images(row.image)
        if not found:
            what = f"there is no image {row.image!r} in the folder. Correct or remove the row."
            raise Fault("no image", what)
        for name in row.also:
            same = {item.file for item in self.images(name)}
            found = [item for item in found if item.file in same]
            if not found:
                what = f"{row.image!r} and {name!r} are not one image."
                raise Fault("disagree", f"{what} Correct one, or choose with --image-column.")
        if by_class and row.label:
            label = self.class_of(row)
            found = [item for item in found if item.label == label]
            if not found:
                what = f"{row.image!r} is not in the class {label!r}. Correct one of them."
                raise Fault("other class", what)
        written = "/" + row.image.replace("\\", "/")
        preferences: list[Callable[[Item], object]] = [
            lambda item: item.label,
            lambda item: item.split == row.split,
            lambda item: written.endswith(f"/{tidy(item.file.name)}"),
        ]
        for prefers in preferences:
            found = [*filter(prefers, found)] or found
        if len(found) > 1:
            what = f"{row.image!r} may be {found[0].file} or {found[1].file}."
            raise Fault("ambiguous", f"{what} Give its path from the folder.")
        return found[0]

    def matched(
        self, rows: Sequence[Row], faults: Faults, by_class: bool = True, root: Path = Path()
    ) -> list[Row]:
        """Each row that names an image, with its `file`; and each other row as it is."""

        @cache  # a long table names an image many times
        def find(image: str, label: str, split: str, also: tuple[str, ...]) -> Item:
            return self.image_of(Row("", image, label, [], split, also), by_class)

        found = []
        for row in rows:
            try:
                if row.image and not row.file:
                    row = row._replace(file=find(row.image, row.label, row.split, row.also).file)
                found.append(row)
            except Fault as fault:
                folders = _parts_of(row.image)[:-1]
                if fault.kind == "no image" and _other_split([*folders, row.split], root):
                    faults.notice(ELSEWHERE, row.where)
                else:
                    faults.add(row.where, str(fault), fault.kind)
        return found


def _other_split(names: Sequence[str], root: Path) -> bool:
    """Whether the folder is itself one split, and the names speak of another."""
    own = split_of(root.name, whole=True)
    splits = {split_of(name, whole=True) for name in names} - {""}
    return bool(own and splits and own not in splits)


def own_rows(rows: Sequence[Row], root: Path, faults: Faults) -> list[Row]:
    """Less those about a namesake outside the folder, as test/cat/1.jpg is to train/cat/1.jpg."""

    def above(row: Row) -> Parts:
        """What the row's path has in front of its image's."""
        longest = max(map(_parts_of, (row.image, *row.also)), key=len)
        return longest[: -len(row.file.parts)] if row.file else ()

    def agreement(prefix: Parts) -> int:
        pairs = zip(prefix[::-1], _parts_of(str(root))[::-1], strict=False)
        return next((n for n, (a, b) in enumerate(pairs) if a != b), len(prefix))

    prefixes = [above(row) for row in rows]
    agrees = {prefix: agreement(prefix) for prefix in set(prefixes)}
    # The folder's own place among the table's paths, and so the folder that holds its siblings.
    parents = {(len(prefix), prefix[:-n]): n for prefix, n in agrees.items() if n}
    outside = {
        prefix
        for prefix, own in agrees.items()
        if _other_split(prefix[-1:], root)
        or any(
            parents.get((len(prefix), prefix[:-n])) == n for n in range(own + 1, len(prefix) + 1)
        )
    }
    split = split_of(root.name, whole=True)
    claimed = {row.file for row in rows if split and row.file and row.split == split}

    kept = []
    first: dict[Path | None, tuple[str, Row]] = {}
    for row, prefix in zip(rows, prefixes, strict=True):
        if prefix in outside or (row.file in claimed and row.split not in ("", split)):
            faults.notice(ELSEWHERE, row.where)
            continue
        kept.append(row)
        if prefix:
            folder, twin = first.setdefault(row.file, (prefix[-1], row))
            if folder != prefix[-1]:
                what = f"{row.image!r} and {twin.image!r} would both be {row.file}."
                faults.add(row.where, f"{what} Pass the folder that holds both.", "namesake")
    return kept
