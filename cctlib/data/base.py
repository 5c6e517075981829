"""What every data set looks like to the rest of the library, and how it is split."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cctlib.errors import InputError
from cctlib.spec import DataSpec


@dataclass(frozen=True, eq=False)
class Parts:
    """Spatial concepts: which ones each image has, and where."""

    names: tuple[str, ...]
    present: Tensor  # (images, concepts), 0 or 1
    describes: Tensor  # (concepts, parts), 1 where the concept is about that part
    points: Tensor  # (images, parts, 2), x and y in pixels; NaN if hidden

    def targets(self, ids: Tensor, points: Tensor, grid: tuple[int, int]) -> Tensor:
        """Mark each present concept on its parts' patches: (batch, patches, concepts).

        `points` (batch, parts, 2) are shares of the transformed image's side.
        """
        rows, columns = grid
        x, y = points.unbind(-1)
        cell = (y * rows).floor() * columns + (x * columns).floor()  # NaN matches no patch
        holds = cell[:, None] == torch.arange(rows * columns)[:, None]  # (batch, patches, parts)
        return (holds.float() @ self.describes.T).clamp(max=1) * self.present[ids, None]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A whole data set: its published training images, then its test images.

    An image's id is its position here.
    """

    name: str
    images: Tensor  # (images, channels, height, width), uint8
    labels: Tensor  # (images,)
    train_count: int
    class_names: tuple[str, ...]
    concept_names: tuple[str, ...]  # the global concepts
    concepts: Tensor  # (images, concepts), 0 or 1; a row of NaN is not annotated
    parts: Parts | None = None
    caveat: str = ""  # how this copy differs from the published data

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, label or annotation, and with the order of the images."""
        tensors = [self.images, self.labels, self.concepts, torch.tensor([self.train_count])]
        if self.parts:
            tensors += [self.parts.present, self.parts.describes, self.parts.points]
        sha = hashlib.sha256()
        for tensor in tensors:
            sha.update(tensor.contiguous().numpy().data)
        return sha.hexdigest()[:16]

    def image_digest(self, index: int) -> str:
        """Names an image by its pixels, which holds in a copy whose rows are in another order."""
        return hashlib.sha256(self.images[index].numpy().tobytes()).hexdigest()[:16]

    @cached_property
    def class_of_concept(self) -> Tensor | None:
        """Each global concept's class, if every one occurs in a single class of training images."""
        marks = self.concepts[: self.train_count].nan_to_num()
        counts = marks.T @ torch.eye(len(self.class_names))[self.labels[: self.train_count]]
        nested = len(counts) and ((counts > 0).sum(1) == 1).all()
        return counts.argmax(1) if nested else None

    def describe(self) -> str:
        channels, height, width = self.images.shape[1:]
        spatial = len(self.parts.names) if self.parts else 0
        return (
            f"{self.name}: {self.train_count:,} training and {len(self) - self.train_count:,} test "
            f"images of {width} x {height} px, {'grey' if channels == 1 else 'colour'}\n"
            f"{len(self.class_names)} classes, {len(self.concept_names)} global and {spatial} "
            f"spatial concepts\nfingerprint {self.fingerprint}\n{self.caveat}"
        ).strip()


class Splits(NamedTuple):
    """Image ids."""

    train: Tensor
    validation: Tensor
    test: Tensor


def split(data: ImageSet, spec: DataSpec, seed: int = 0) -> Splits:
    """Hold the last training images out for validation. Only `train_size` uses the seed."""
    if spec.classes and spec.classes > len(data.class_names):
        raise InputError(
            f"{data.name} has {len(data.class_names)} classes, not {spec.classes}. Ask for fewer."
        )
    ids = torch.arange(len(data))[data.labels < (spec.classes or len(data.class_names))]
    pool, test = ids[ids < data.train_count], ids[ids >= data.train_count]
    held = torch.zeros(len(pool), dtype=torch.bool)
    if spec.validation_per_class:
        for label in data.labels[pool].unique():
            members = (data.labels[pool] == label).nonzero()[:, 0]
            count = min(spec.validation_per_class, len(members) // 5)
            held[members[len(members) - count :]] = True
    elif spec.validation:
        held[-spec.validation :] = True
    train, validation = pool[~held], pool[held]
    if not len(validation) or len(train) < (spec.train_size or 1):
        raise InputError(
            f"{data.name} has {len(pool):,} training images; holding out {len(validation):,} "
            f"leaves {len(train):,}, and {spec.train_size or 1:,} or more are needed, with at "
            "least one held out. Change train_size or the validation size."
        )
    if spec.train_size:  # with one seed, each smaller draw lies inside the larger ones
        train = train[np.random.default_rng(seed).permutation(len(train))[: spec.train_size]]
    return Splits(train, validation, test)


def one_hot(labels: np.ndarray, count: int) -> Tensor:
    return torch.eye(count)[torch.tensor(labels).long()]
