"""Retouched copies of a folder's photos, in which a mark no longer says anything of the class.

To paint a mark out is not enough, as the patch of paint is a new mark. So each training photo comes
three times: without the mark, with it, and with a patch of paint in another photo's place.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cctapp.dataset import Folder
from cctapp.origin import Suspect
from cctapp.shortcuts.retouch import mask_of, pasted, wiped
from cctapp.shortcuts.suspects import Marked, framed, marked, photos_of, tokens_of
from cctlib.data import Images
from cctlib.errors import InputError
from cctlib.files import digest
from cctlib.training import Job

Copy = tuple[int, Callable[[], Tensor]]  # the photo's id, and what draws its copy


class WithCopies(Images):
    """A folder's photos and then the copies, which are drawn when asked for and never stored."""

    def __init__(self, photos: Any, copies: list[Copy], stamp: str, side: int) -> None:
        self.photos = photos
        self.copies = copies
        self.stamp = stamp
        self.side = side

    def __len__(self) -> int:
        return len(self.photos) + len(self.copies)

    def _copy(self, index: int) -> Any:
        return self.copies[index - len(self.photos)] if index >= len(self.photos) else None

    def __getitem__(self, index: int) -> Tensor:
        copy = self._copy(index)
        return copy[1]() if copy else self.photos[index]

    def name(self, index: int) -> str:
        copy = self._copy(index)
        return self.photos.name(copy[0] if copy else index)

    def key(self, index: int) -> str:
        copy = self._copy(index)
        if copy:
            return f"{self.photos.key(copy[0])} {copy[1].func.__name__} {self.stamp}"
        return self.photos.key(index)

    def size(self, index: int) -> tuple[int, int]:
        return (self.side, self.side) if self._copy(index) else self.photos.size(index)


class Retoucher:
    """`job` serves the folder as it is."""

    def __init__(self, job: Job, suspects: Sequence[Suspect], classes: Sequence[str]) -> None:
        if job.preprocessing.crop or job.preprocessing.central < 1:
            raise InputError("To remove a suspect, train with backbone.stretch, as is the default.")
        self.job = job
        self.detectors: list[Any] = [each.detector for each in suspects]
        self.labels = [classes.index(each.class_name) for each in suspects]
        self.marks = [
            [*marked(job, detector, photos_of(job, label))]
            for detector, label in zip(self.detectors, self.labels, strict=True)
        ]
        self._packed = cache(self._find)

    def _find(self, index: int) -> np.ndarray:
        image = framed(self.job, index)
        patches = tokens_of(self.job, torch.tensor([index])).patches[0]
        return np.packbits(torch.stack([mask_of(x, image, patches) for x in self.detectors]).any(0))

    def clean(self, index: int) -> Tensor:
        """Return the photo with every mark painted out."""
        image = framed(self.job, index)
        mask = np.unpackbits(self._packed(index), count=image[0].numel()).astype(bool)
        return wiped(image, torch.from_numpy(mask).view_as(image[0]))

    def _borrowed(self, index: int, purpose: str, kind: int | None = None) -> Marked:
        random = Random(self.job.data.image_key(index) + purpose)  # whatever the other photos are
        return random.choice(
            random.choice([*filter(None, self.marks)]) if kind is None else self.marks[kind]
        )

    def stamped(self, index: int) -> Tensor:
        return pasted(framed(self.job, index), *self._borrowed(index, "stamped")[1:])

    def painted(self, index: int) -> Tensor:
        return wiped(self.clean(index), self._borrowed(index, "painted").mask)

    def moved(self, index: int) -> Tensor:
        """Paint each mark out, and paste it on the photos of the other classes."""
        image = self.clean(index)
        for kind, label in enumerate(self.labels):
            if label != self.job.data.labels[index] and self.marks[kind]:
                image = pasted(image, *self._borrowed(index, "moved", kind)[1:])
        return image

    def for_training(self, data: Folder) -> tuple[Folder, Tensor]:
        """Add two copies of each training photo. Return the folder, and the clean copies' ids."""
        train = data.splits.train
        has = torch.tensor([self._packed(index).any() for index in train.tolist()])
        draws = [self.clean if flag else self.stamped for flag in has] + [self.painted] * len(train)
        copies = [(n, partial(draw, n)) for n, draw in zip(train.tolist() * 2, draws, strict=True)]
        clean = train.where(~has, len(data) + torch.arange(len(train)))
        return self.with_copies(data, copies), clean

    def with_copies(self, data: Folder, copies: Sequence[Copy]) -> Folder:
        """Add the copies to the folder, each with its photo's labels, split and group."""
        ids = [*range(len(data)), *(index for index, _ in copies)]
        side = self.job.preprocessing.size
        pixels = hashlib.sha256()
        for each in (x for marks in self.marks for x in marks):
            pixels.update(each.image[:, each.mask].contiguous().numpy().tobytes())
        stamp = digest([[x.model_dump() for x in self.detectors], self.labels, pixels.hexdigest()])
        images: Any = WithCopies(data.images, [*copies], stamp, side)
        parts = data.parts
        if parts:
            sizes = torch.tensor([(images.size(n), data.size(i)) for n, i in enumerate(ids)])
            points = parts.points[ids] * (sizes[:, 0] / sizes[:, 1]).flip(1)[:, None]
            parts = replace(parts, present=parts.present[ids], points=points)
        facts = data.facts.iloc[ids].reset_index(drop=True)
        labels: dict[str, Any] = {"labels": data.labels[ids], "concepts": data.concepts[ids]}
        return replace(data, images=images, facts=facts, parts=parts, **labels)
