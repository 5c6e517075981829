"""A user's data set, which can say what was read, what was passed over, and what looks wrong."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from cctlib.data.base import NO_CONCEPT, ImageSet
from cctlib.data.levels import Levels
from cctlib.own.faults import LISTED, Faults, Notices, some
from cctlib.own.listing import Item, split_of, tidy

NAMED = 40  # classes or concepts in one line
ALIKE = 0.1  # two classes whose shares of a concept differ by less are not told apart by it


@dataclass(frozen=True, eq=False, repr=False)
class Folder(ImageSet):
    kinds: dict[str, str] = field(default_factory=dict)  # of each concept
    passed: dict[str, str] = field(default_factory=dict)  # the columns not read, and why
    notices: Notices = field(default_factory=dict)

    def describe(self, examples: int = LISTED) -> str:
        """A few lines. Each that is about files or rows has their count, and so many `examples`."""
        lines = [*self._classes(), *self._concepts()]
        if self.passed:
            columns = ", ".join(f"{name} ({why})" for name, why in self.passed.items())
            lines.append(f"Columns passed over: {columns}.")
        for what, about in self.notices.items():
            lines.append(f"{what} ({len(about):,}): {some(about, examples)}" if about else what)
        if self.skipped:
            lines.append(f"Skipped ({len(self.skipped):,}):")
            lines += self.skipped[:LISTED]
            if len(self.skipped) > LISTED:
                lines.append(f"and {len(self.skipped) - LISTED:,} more, which the report lists")
        return "\n".join(map(tidy, [*lines, *self._doubts()]))

    def __repr__(self) -> str:
        return self.describe()

    @property
    def labelled(self) -> Tensor:
        """Whether anything is known of each image's concepts."""
        return ~self.concepts.isnan().all(1)

    def _by_split(self, chosen: Tensor) -> str:
        parts = chosen.tensor_split([self.train_count - self.validation_count, self.train_count])
        return "/".join(f"{int(part.sum()):,}" for part in parts)

    def _classes(self) -> Iterator[str]:
        counts = f"{self._by_split(torch.ones(len(self)))} for training/validation/test"
        yield f"Images: {len(self):,}, of which {counts}. {self.caveat}"
        each = [
            f"{name} {self._by_split(self.labels == n)}" for n, name in enumerate(self.class_names)
        ]
        yield f"Classes ({len(each):,}): {some(each, NAMED)}"

    def _concepts(self) -> Iterator[str]:
        if not self.concept_names:
            yield "Concepts: none are given, so the model finds its own."
            return
        located = self.parts.names if self.parts else ()
        kinds = {name: "with points" if name in located else x for name, x in self.kinds.items()}
        for kind in dict.fromkeys(kinds.values()):
            names = [name for name in kinds if kinds[name] == kind]
            yield f"Concepts, {kind} ({len(names):,}): {some(names, NAMED)}"
        count = int(self.labelled.sum())
        yield f"Images with concept labels: {count:,}, or {self._by_split(self.labelled)} by split."

    def _doubts(self) -> Iterator[str]:
        tested = set(self.labels[self.train_count :].tolist())
        if untested := [name for n, name in enumerate(self.class_names) if n not in tested]:
            yield f"No test image is of {some(untested)}."
        if not self.concept_names:
            return
        if not self.labelled[: self.train_count - self.validation_count].any():
            yield "No training image has a concept label, so the concepts cannot be learned."
        if not self.labelled[self.train_count :].any():
            yield "No test image has a concept label, so the concepts get no score."
        columns = dict(zip(self.concept_names, self.concepts.T, strict=True))
        columns.pop(NO_CONCEPT, None)
        if never := [name for name, marks in columns.items() if not (marks == 1).any()]:
            yield f"No cell says yes to {some(never)}."
        ticks = [name for name, x in columns.items() if (x == 1).any() and not (x == 0).any()]
        if ticks:
            yield (
                f"No cell says no to {some(ticks)}, and such a concept gets no score. A blank is a "
                "gap: if it means no, write 0."
            )
        if flags := [name for name in columns if split_of(name) or name.casefold() == "split"]:
            yield f"Read as concepts, though named like splits: {some(flags)}. See --ignore."
        if doubles := list(_misspelt(self.concept_names)):
            yield f"Read as different concepts, though spelt almost alike: {some(doubles)}."
        if twins := list(self._twins()):
            yield f"No concept tells {some(twins)}."

    def _twins(self) -> Iterator[str]:
        """Each class whose labelled images have the concepts as often as an earlier class's."""
        labels = self.labels[self.labelled]
        present, places, counts = labels.unique(return_inverse=True, return_counts=True)
        sums = torch.zeros(len(present), len(self.concept_names))
        shares = (
            sums.index_add(0, places, self.concepts[self.labelled].nan_to_num()) / counts[:, None]
        )
        alike = (torch.cdist(shares, shares, p=torch.inf) < ALIKE).tril(-1)
        names = [self.class_names[n] for n in present.tolist()]
        for name, row in zip(names, alike, strict=True):
            if row.any():
                yield f"{names[int(row.byte().argmax())]} from {name}"


def _misspelt(names: Sequence[str]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name in names:
        plain = (
            unicodedata.normalize("NFKC", name).casefold().translate(str.maketrans("", "", "._ "))
        )
        if first.setdefault(plain, name) != name:
            yield f"{first[plain]!r} and {name!r}"


def note_levels(items: Sequence[Item], levels: Levels, faults: Faults) -> None:
    for kind, (black, white) in levels.items():
        deep = {i.file: i.extent for i in items if i.extent and i.extent.kind == kind}
        faults.notice(f"Read as {kind} from {black:g} (black) to {white:g} (white)", *deep)
        for file, extent in deep.items():
            if extent.high - extent.low < (white - black) / 32:
                faults.notice("Nearly of one grey in that range, so perhaps saved otherwise", file)
