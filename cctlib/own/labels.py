"""What a table's rows say of each image and class, as a data set's concepts and points."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from cctlib.data.base import NO_CONCEPT, ImageSet, Parts
from cctlib.own.concept_table import ConceptTable
from cctlib.own.faults import Fault, Faults, some
from cctlib.own.listing import Item
from cctlib.own.matching import Finder, Mark, Row
from cctlib.own.meanings import MOST_CONCEPTS

MOST_POINTS = 16  # of one concept on one image
Data = TypeVar("Data", bound=ImageSet)


class Labels:
    def __init__(self, items: Sequence[Item], faults: Faults) -> None:
        self.faults = faults
        self.names: dict[str, str] = {}  # each concept's first spelling, by its lower case
        self.said: dict[Path | str, dict[str, tuple[bool, str]]] = defaultdict(dict)
        self.points: dict[tuple[Path, str], dict[tuple[float, float], None]] = defaultdict(dict)
        self._items = {item.file: item for item in items}
        self._finder = Finder(items)

    def fill(self, table: ConceptTable, title: str) -> None:
        for name in table.kinds:
            self.names.setdefault(name.casefold(), name)
        for row in self._finder.matched(table.rows, self.faults):
            if row.file and row.file not in self._items:  # it was passed over
                continue
            try:
                key = row.file or self._finder.class_of(row)
            except Fault as fault:
                self.faults.add(row.where, str(fault), fault.kind)
                continue
            self.said.setdefault(key, {})
            for mark in row.marks:
                self._note(row, mark, key)
        self._check_units(title)
        if len(self.names) > MOST_CONCEPTS:
            self.faults.add(title, f"has over {MOST_CONCEPTS:,} concepts. Keep fewer.")
        if self.said and not any(has for each in self.said.values() for has, _ in each.values()):
            what = "marks no concept as present. Mark some with 1 or yes."
            if table.passed:
                passed = some([f"{name} ({why})" for name, why in table.passed.items()], 12)
                what += f" It passed over {passed}; --categorical takes a column as it is."
            self.faults.add(title, what)

    def _check_units(self, title: str) -> None:
        if not self.points:
            return
        largest = max(x for points in self.points.values() for point in points for x in point)
        if largest <= 1:
            self.faults.add(title, "every x and y is 1 or less. Give pixels, not shares of a side.")
        elif largest <= 100 and all(max(self._items[file].size) >= 200 for file, _ in self.points):
            self.faults.notice(
                "Every x and y is 100 or less, on far larger images. They are read as pixels; if "
                "they are percent, convert them."
            )

    def _note(self, row: Row, mark: Mark, key: Path | str) -> None:
        name = self.names.setdefault(mark.concept.casefold(), mark.concept)
        if mark.present is None:
            return
        present, where = self.said[key].setdefault(name, (mark.present, row.where))
        if present != mark.present:
            self.faults.add(row.where, f"contradicts {where} about {name!r}. Keep one.", "twice")
        if not mark.point:
            return
        if isinstance(key, str):
            self.faults.add(row.where, "a class has no x and y. Name an image, or remove them.")
        elif self._items[key].digest:
            self._place(row, name, mark.point, self._items[key])

    def _place(self, row: Row, name: str, point: tuple[float, float], item: Item) -> None:
        x, y = point
        width, height = item.size
        if not (0 <= x <= width and 0 <= y <= height):
            what = f"({x:g}, {y:g}) is outside {item.file}, which is {width} x {height} px upright."
            self.faults.add(row.where, f"{what} Count pixels from its top left.", "outside")
            return
        self.points[item.file, name][point] = None
        if len(self.points[item.file, name]) > MOST_POINTS:
            what = f"{name!r} has over {MOST_POINTS} points. Keep fewer."
            self.faults.add(row.where, what, "many points")

    def added(self, data: Data, items: Sequence[Item], complete: bool) -> Data:
        """`data` with these labels. An image's own rows overrule its class's."""
        names = sorted(self.names.values(), key=str.casefold)
        column = {name: at for at, name in enumerate(names)}
        has = np.full((len(items), len(names)), np.nan, np.float32)
        said = {
            key: ([column[name] for name in each], [present for present, _ in each.values()])
            for key, each in self.said.items()
        }
        for row, item in zip(has, items, strict=True):
            sources = [said[key] for key in (item.label, item.file) if key in said]
            row[:] = 0 if complete and sources else np.nan
            for columns, values in sources:
                row[columns] = values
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
