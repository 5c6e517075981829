"""Joins a user's folder and concept table into a data set."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from cctlib.data.base import NO_CONCEPT, OWN, ImageSet, Parts
from cctlib.data.photos import ImageFiles
from cctlib.errors import InputError
from cctlib.own.concept_table import MOST_CONCEPTS, ConceptTable, Mark, Row, read_table
from cctlib.own.faults import Faults
from cctlib.own.folder import Item, divided, scan, tidy

MOST_POINTS = 16  # of one concept on one image


def read_folder(
    folder: str | Path, concepts: str | Path | None = None, *, skip_bad: bool = False
) -> ImageSet:
    """Check a folder of images and its CSV of concepts, and report every fault at once.

    With `skip_bad`, images that are unreadable, too large or in no class are left out.
    """
    root, faults = Path(folder).expanduser().absolute(), Faults()
    table = None if concepts is None else read_table(Path(concepts).expanduser(), faults)
    items, skipped = scan(root, faults, skip_bad)
    labels = Labels(items, faults)
    if table and table.rows:
        labels.fill(table, Path(concepts or "").name)
    faults.check()

    kept, note = divided([item for item in items if item.digest])
    classes, splits = sorted({item.label for item in kept}), [item.split for item in kept]
    number = {name: at for at, name in enumerate(classes)}
    data = ImageSet(
        OWN,
        ImageFiles(root, (str(item.file) for item in kept), upright=True),
        labels=torch.tensor([number[item.label] for item in kept]),
        train_count=len(kept) - splits.count("test"),
        class_names=tuple(classes),
        concept_names=(),
        concepts=torch.zeros(len(kept), 0),
        caveat=note,
        validation_count=splits.count("validation"),
        skipped=tuple(skipped),
    )
    return labels.added(data, kept, table.complete) if table else data


def _parts_of(path: str) -> tuple[str, ...]:
    return tuple(map(tidy, PurePosixPath(path.replace("\\", "/")).parts))


class Labels:
    """What the table says of each image and class."""

    def __init__(self, items: Sequence[Item], faults: Faults) -> None:
        self.faults, self.classes = faults, sorted({item.label for item in items})
        self.names: dict[str, str] = {}  # each concept's first spelling, by its lower case
        self.said: dict[Path | str, dict[str, tuple[bool, str]]] = defaultdict(dict)
        self.points: dict[tuple[Path, str], dict[tuple[float, float], None]] = defaultdict(dict)
        self._by_name: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            for name in {item.file.name, item.file.stem}:
                self._by_name[tidy(name).casefold()].append(item)

    def fill(self, table: ConceptTable, title: str) -> None:
        for row in table.rows:
            try:
                label = self._class(row.label) if row.label or not row.image else ""
                item = self._image(row.image, label) if row.image else None
            except InputError as error:
                self.faults.add(row.where, str(error), "name")
                continue
            self.said.setdefault(item.file if item else label, {})
            for mark in row.marks:
                self._note(row, mark, item, label)
        places = [x for points in self.points.values() for point in points for x in point]
        if places and max(places) <= 1:
            self.faults.add(title, "every x and y is 1 or less. Give pixels, not shares of a side.")
        if len(self.names) > MOST_CONCEPTS:
            self.faults.add(title, f"has over {MOST_CONCEPTS:,} concepts. Keep fewer.")
        if self.said and not any(has for each in self.said.values() for has, _ in each.values()):
            self.faults.add(title, "marks no concept as present. Mark some with 1 or yes.")

    def _class(self, name: str) -> str:
        if name in self.classes:
            return name
        if len(alike := [c for c in self.classes if c.casefold() == name.casefold()]) == 1:
            return alike[0]
        if not name:
            raise InputError("names no image and no class. Fill it in, or remove the row.")
        close = difflib.get_close_matches(name, self.classes, 1, 0)
        raise InputError(f"there is no class {name!r}. The nearest folder is {close}.")

    def _image(self, path: str, label: str) -> Item:
        """The one whose path ends as `path` does, or the other way round."""
        asked = _parts_of(path) or ("",)
        lower = [part.casefold() for part in asked[:-1]]

        def fits(item: Item) -> bool:
            own = _parts_of(item.file.parent.as_posix().casefold())
            return all(a == b for a, b in zip(own[::-1], lower[::-1], strict=False))

        found = [item for item in self._by_name.get(asked[-1].casefold(), ()) if fits(item)]
        if not found:
            raise InputError(
                f"there is no image {path!r} in the folder. Correct or remove the row."
            )
        if label and not (found := [item for item in found if item.label == label]):
            raise InputError(f"{path!r} is not in the class {label!r}. Correct one of them.")
        exact = [item for item in found if tidy(item.file.name) == asked[-1]]
        if len(exact) != 1 and len(found) > 1:
            files = " or ".join(str(item.file) for item in found[:2])
            raise InputError(f"{path!r} may be {files}. Give its path from the folder.")
        return (exact or found)[0]

    def _note(self, row: Row, mark: Mark, item: Item | None, label: str) -> None:
        name = self.names.setdefault(mark.concept.casefold(), mark.concept)
        if mark.present is None:
            return
        said = self.said[item.file if item else label]
        present, where = said.setdefault(name, (mark.present, row.where))
        if present != mark.present:
            self.faults.add(row.where, f"contradicts {where} about {name!r}. Keep one.", "twice")
        if not mark.point or (item and not item.digest):
            return
        if not item:
            self.faults.add(row.where, "a class has no x and y. Name an image, or remove them.")
        elif not all(0 <= x <= side for x, side in zip(mark.point, item.size, strict=True)):
            x, y, (width, height) = *mark.point, item.size
            what = f"({x:g}, {y:g}) is outside {item.file}, which is {width} x {height} px upright."
            self.faults.add(row.where, f"{what} Count pixels from its top left.", "outside")
        else:
            self.points[item.file, name][mark.point] = None
            if len(self.points[item.file, name]) > MOST_POINTS:
                self.faults.add(row.where, f"{name!r} has over {MOST_POINTS} points. Keep fewer.")

    def added(self, data: ImageSet, items: Sequence[Item], complete: bool) -> ImageSet:
        """`data` with these labels. An image's own rows overrule its class's."""
        names = sorted(self.names.values(), key=str.casefold)
        column = {name: at for at, name in enumerate(names)}
        has = np.full((len(items), len(names)), np.nan, np.float32)
        for row, item in zip(has, items, strict=True):
            sources = [self.said[key] for key in (item.label, item.file) if key in self.said]
            row[:] = 0 if complete and sources else np.nan
            for name, (present, _) in (pair for source in sources for pair in source.items()):
                row[column[name]] = present
        located = sorted({name for _, name in self.points}, key=str.casefold)
        # Located concepts are global too: only those read the summary, which knows the class best.
        whole, marks = names, torch.from_numpy(has)
        # Attention sums to 1, so an image with none of the concepts needs somewhere to put it.
        if NO_CONCEPT not in whole and ((none := marks.sum(1) == 0).any() or len(whole) == 1):
            rest = torch.where(none, 1, torch.where(marks.nansum(1) > 0, 0, torch.nan))
            whole, marks = [*whole, NO_CONCEPT], torch.cat([marks, rest[:, None]], 1)
        absent = has[:, [column[name] for name in located]] == 0
        parts = self._parts(items, located, absent) if located else None
        return replace(data, concept_names=tuple(whole), concepts=marks, parts=parts)

    def _parts(self, items: Sequence[Item], names: list[str], absent: np.ndarray) -> Parts:
        """A part for each point that a concept may have, and a concept for the background."""
        found = [[[*self.points.get((item.file, name), ())] for item in items] for name in names]
        parts = [(c, n) for c, each in enumerate(found) for n in range(max(map(len, each)))]
        points = np.full((len(items), len(parts), 2), np.nan, np.float32)
        present = np.pad(np.where(absent, 0, np.nan), ((0, 0), (0, 1)), constant_values=np.nan)
        for part, (concept, n) in enumerate(parts):
            for image, (item, own) in enumerate(zip(items, found[concept], strict=True)):
                if n < len(own):  # a point on the far edge belongs to the last pixel
                    points[image, part] = np.minimum(own[n], np.array(item.size) - 0.5)
                    present[image, concept] = 1
        describes = torch.eye(len(names) + 1)[:, [concept for concept, _ in parts]]
        return Parts(
            (*names, NO_CONCEPT),
            torch.from_numpy(present).float(),
            describes,
            torch.from_numpy(points),
            tuple(names[concept] for concept, _ in parts),
        )
