"""A user's data set, which can say what was read, what was passed over, and what looks wrong."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from cctapp.images.bit_depth import levels_for
from cctapp.images.photos import Photos
from cctapp.images.pixels import Photo
from cctapp.metadata import MetadataLeak, metadata_leak
from cctapp.reading.faults import LISTED, some
from cctapp.reading.words import split_of, tidy
from cctapp.splits import SPLITS
from cctlib.data import NO_CONCEPT, ImageSet, Splits
from cctlib.errors import InputError
from cctlib.progress import warn

OWN = "folder"  # its name in specs
NAMED = 40  # classes or concepts in one line
ALIKE = 0.1  # two classes whose shares of a concept differ by less are not told apart by it


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Folder(ImageSet):
    images: Photos
    facts: pd.DataFrame  # the manifest's first columns, and what `inspected` found
    kinds: dict[str, str] = field(default_factory=dict)  # of each concept
    fates: dict[str, str] = field(default_factory=dict)  # what each column was read as
    passed: dict[str, str] = field(default_factory=dict)  # the columns not read, and why
    notices: dict[str, list[str]] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()

    @property
    def manifest(self) -> pd.DataFrame:
        """A row for each image: its path, class, split and group, and then its concepts."""
        marks = pd.DataFrame(self.concepts.numpy(), columns=self.concept_names)
        return pd.concat([self.facts[["path", "class", "split", "group"]], marks], axis=1)

    @cached_property
    def groups(self) -> Tensor:
        return torch.tensor(self.facts.group.to_numpy())

    @cached_property
    def given(self) -> Splits:
        return Splits(*(torch.tensor(self.facts.index[self.facts.split == x]) for x in SPLITS))

    @cached_property
    def shared(self) -> Tensor:
        """The test images whose group has a training image too."""
        train, _, test = self.given
        return test[torch.isin(self.groups[test], self.groups[train])]

    @cached_property
    def splits(self) -> Splits:
        """Without the `shared` test images, unless there are no others."""
        train, _, test = self.given
        if not len(test):  # an estimator holds nothing out, so a few images only watch it train
            return Splits(train, train[:: max(1, len(train) // 32)], train[:1])
        apart = test[~torch.isin(test, self.shared)]
        return self.given._replace(test=apart if len(apart) else test)

    @cached_property
    def leak(self) -> MetadataLeak | None:
        """How the files' metadata gives the class away, if it does."""
        return metadata_leak(self.facts, self.labels.numpy())

    @property
    def contents(self) -> pd.Series:
        """What a model keeps of each image that it was trained on."""
        return self.facts.digest.str[-16:]

    @property
    def labelled(self) -> Tensor:
        """Whether anything is known of each image's concepts."""
        return ~self.concepts.isnan().all(1)

    @property
    def pointed(self) -> tuple[str, ...]:
        return self.located.names if self.located else ()

    def without(self, names: Sequence[str]) -> Self:
        """Return the same data, less some concepts."""
        if not names:
            return self
        kept = [n for n, name in enumerate(self.concept_names) if name not in names]
        parts = self.parts.without(names) if self.parts else None
        left = tuple(self.concept_names[n] for n in kept)
        parts = parts if parts and set(parts.names) - {NO_CONCEPT} else None
        return replace(self, concept_names=left, concepts=self.concepts[:, kept], parts=parts)

    def read_as(self, model: Any) -> Self:
        """Read the photos with the black and white levels that the model was trained on."""
        return replace(self, images=replace(self.images, levels=self.images.levels | model.levels))

    def unseen_by(self, model: Any) -> tuple[Self, Tensor]:
        data = self.read_as(model).without(model.origin.get("dropped", ()))
        test = self.splits.test
        if not model.trained_on:
            warn("This model does not record its training images, so some may be in the test set.")
        seen = torch.tensor(self.contents.isin(model.trained_on).to_numpy())
        new = test[~torch.isin(self.groups[test], self.groups[seen])]
        new = new if len(new) else test[~seen[test]]
        if len(new) < 2:
            raise InputError("The audit needs test images that it has not seen. Give other photos.")
        if len(new) < len(test):
            count = f"{len(test) - len(new):,} of the {len(test):,} test images"
            warn(f"The model was trained on {count}, or on their subjects. They are left out.")
        return data, new

    def describe(self, examples: int = LISTED) -> str:
        """Describe the folder. A line about files or rows has their count, and some `examples`."""
        counts = pd.crosstab(self.facts["class"], self.facts.split)
        counts = counts.reindex(columns=SPLITS, fill_value=0)
        each = [f"{name} {_by_split(row)}" for name, row in counts.iterrows()]
        lines = [
            f"Images: {len(self):,}, of which {_by_split(counts.sum())} for "
            f"training/validation/test. {self.caveat}",
            f"Classes ({len(each):,}): {some(each, NAMED)}",
            *self._concepts(),
        ]
        if self.leak:
            evidence = self.leak.evidence().format(self.class_names[self.leak.label])
            lines.insert(0, f"Warning: {self.leak.headline()}. {evidence}")
        if self.passed:
            columns = ", ".join(f"{name} ({why})" for name, why in self.passed.items())
            lines.append(f"Columns passed over: {columns}.")
        for what, about in self.notices.items():
            lines.append(f"{what} ({len(about):,}): {some(about, examples)}" if about else what)
        if self.skipped:
            lines += [f"Skipped ({len(self.skipped):,}):", *self.skipped[:examples]]
        if len(self.shared):
            lines.append(
                f"Test images that share a group with training images: {len(self.shared):,}."
            )
        untested = [*counts.index[counts.test == 0]]
        if untested:
            lines.append(f"No test image is of {some(untested)}.")
        return "\n".join(map(tidy, [*lines, *self._doubts()]))

    def __repr__(self) -> str:
        return self.describe()

    def _concepts(self) -> Iterator[str]:
        if not self.concept_names:
            yield "Concepts: none are given, so the model finds its own."
            return
        kinds = {
            name: "with points" if name in self.pointed else x for name, x in self.kinds.items()
        }
        for kind in dict.fromkeys(kinds.values()):
            names = [name for name in kinds if kinds[name] == kind]
            yield f"Concepts, {kind} ({len(names):,}): {some(names, NAMED)}"
        counts = [int(self.labelled[ids].sum()) for ids in self.given]
        yield f"Images with concept labels: {sum(counts):,}, or {_by_split(counts)} by split."

    def _doubts(self) -> Iterator[str]:
        if not self.concept_names:
            return
        if not self.labelled[self.given.train].any():
            yield "No training image has a concept label, so the concepts cannot be learned."
        if not self.labelled[self.given.test].any():
            yield "No test image has a concept label, so the concepts get no score."
        marks = self._marks
        yes, no = marks.eq(1).any(), marks.eq(0).any()
        never = [*marks.columns[~yes]]
        if never:
            yield f"No cell says yes to {some(never)}."
        ticks = [*marks.columns[yes & ~no]]
        if ticks:
            yield (
                f"No cell says no to {some(ticks)}, and such a concept gets no score. A blank is a "
                "gap: if it means no, write 0."
            )
        flags = [name for name in marks if split_of(name) or name.casefold() == "split"]
        if flags:
            yield f"Read as concepts, though named like splits: {some(flags)}. See --ignore."
        doubles = [*_misspelt(self.concept_names)]
        if doubles:
            yield f"Read as different concepts, though spelt almost alike: {some(doubles)}."
        shares = marks[self.labelled.numpy()].fillna(0).groupby(self.facts["class"]).mean()
        rows = torch.tensor(shares.to_numpy("f4"))
        alike = (torch.cdist(rows, rows, p=torch.inf) < ALIKE).tril(-1).nonzero().tolist()
        twins = [f"{shares.index[first]} from {shares.index[n]}" for n, first in alike]
        if twins:
            yield f"No concept tells {some(twins)}."
        telling = self.giveaways()
        if telling:
            yield (
                f"These concepts give the class away: {some(telling, NAMED)}. If one is an "
                "outcome, and not something that the image shows, --ignore it."
            )

    @property
    def _marks(self) -> pd.DataFrame:
        return self.manifest.iloc[:, 4:].drop(columns=NO_CONCEPT, errors="ignore")

    def giveaways(self) -> list[str]:
        """List the concepts that are labelled image by image, yet mark one class's images alone."""
        shares = self._marks.groupby(self.facts["class"]).mean()
        always, never = shares > 0.98, shares < 0.02
        pure = (always | never).all() & always.any() & never.any()
        alone = always.sum().eq(1) | never.sum().eq(1)
        return [*shares.columns[pure & alone]] if not pure.all() or len(pure) == 1 else []


def _by_split(counts: Any) -> str:
    return "/".join(f"{count:,}" for count in counts)


def _misspelt(names: Sequence[str]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold()
        plain = plain.translate(str.maketrans("", "", "._ "))
        if first.setdefault(plain, name) != name:
            yield f"{first[plain]!r} and {name!r}"


def folder_of(facts: pd.DataFrame, photos: list[Photo], marks: pd.DataFrame, **more: Any) -> Folder:
    """Build a folder from a manifest in the order of its splits, with its images' facts."""
    facts = facts.reset_index(drop=True).drop(columns="thumbnail")
    deep = facts.dropna(subset="extent")
    levels = levels_for(deep.extent)
    notices = more.setdefault("notices", {})
    for path, (kind, low, high) in zip(deep.path, deep.extent, strict=True):
        black, white = levels[kind]
        read = f"Read as {kind} from {black:g} (black) to {white:g} (white)"
        notices.setdefault(read, []).append(path)
        if high - low < (white - black) / 32:
            faint = "Nearly of one grey in that range, so perhaps saved otherwise"
            notices.setdefault(faint, []).append(path)
    labels, classes = pd.factorize(facts["class"], sort=True)
    sizes = [*zip(facts.height, facts.width, strict=True)]
    return Folder(
        OWN,
        images=Photos(photos, [*facts.path], [*facts.stamp], sizes, levels),
        labels=torch.tensor(labels),
        train_count=int(facts.split.ne("test").sum()),
        class_names=tuple(classes),
        concept_names=tuple(marks),
        concepts=torch.tensor(marks.to_numpy("f4")),
        facts=facts,
        **more,
    )
