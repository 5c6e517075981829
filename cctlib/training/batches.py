"""Serves batches, from images or from cached features."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import cctlib.data.warps as warps
from cctlib.data.base import ImageSet
from cctlib.data.transforms import WARPED, Preprocessing, Transform
from cctlib.errors import InputError
from cctlib.models.backbones import Tokens
from cctlib.spec import Augmentation, TrainSpec
from cctlib.training.features import FeatureCache

CPU = torch.device("cpu")
MOST_WORKERS = 16  # unless CCT_WORKERS asks for more


class Pixels(NamedTuple):
    """Images as they travel: uint8, and small. The device does the rest."""

    images: Tensor
    transform: Transform
    framed: bool  # whether the transform's geometry is done
    warps: Tensor | None = None

    def finished(self, rows: slice, device: torch.device) -> Tensor:
        images = _moved(self.images, rows, device)
        if self.warps is not None:
            size = self.transform.preprocessing.size
            images = warps.apply(images, _moved(self.warps, rows, device), size)
        elif not self.framed:
            images = self.transform.framed(images)
        return self.transform.normalise(images)


class Batch(NamedTuple):
    inputs: Any  # a Tensor or Tokens; or Pixels, until `part` has finished them
    labels: Tensor
    targets: dict[str, Tensor]

    def part(self, rows: slice, device: torch.device) -> "Batch":
        """Some of the images, on the device and ready for the model."""
        inputs: Tensor | Tokens
        if isinstance(self.inputs, Pixels):
            inputs = self.inputs.finished(rows, device)
        elif isinstance(self.inputs, Tokens):
            inputs = self.inputs.map(lambda each: _moved(each, rows, device))
        else:
            inputs = _moved(self.inputs, rows, device)
        targets = {name: _moved(each, rows, device) for name, each in self.targets.items()}
        return Batch(inputs, _moved(self.labels, rows, device), targets)


def _moved(tensor: Tensor, rows: slice, device: torch.device) -> Tensor:
    return tensor[rows].to(device, non_blocking=device.type == "cuda")


class Order(NamedTuple):
    """The images of one batch, and the seed of their augmentation."""

    ids: Tensor
    seed: int = 0

    def share(self, rank: int, ranks: int) -> "Order":
        """One process's images; a stand-in if there are more processes than images."""
        own = self.ids[rank::ranks]
        return Order(own if len(own) else self.ids[:1], self.seed + rank)


@dataclass(frozen=True)
class Batches(Dataset[Batch]):
    data: ImageSet
    preprocessing: Preprocessing
    grid: tuple[int, int]  # the patch grid that the head sees
    supervised: tuple[str, ...]  # the streams that get targets
    needs_patches: bool
    augment: Augmentation = "none"
    features: FeatureCache | None = None  # in place of the images
    unlabelled: Tensor | None = None  # flags the images whose concept labels are withheld
    donors: Tensor | None = None  # for each image, the one whose concept labels it takes

    def __getitem__(self, order: Order) -> Batch:
        return self.unfinished(order).part(slice(None), CPU)

    def unfinished(self, order: Order) -> Batch:
        """The host's share of the work. `Batch.part` does the rest."""
        ids, data = order.ids, self.data
        parts = data.located if "spatial" in self.supervised else None
        inputs: Pixels | Tokens
        if self.features is None:
            # Seeded by the batch, so that workers and resumption do not change the augmentation.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(order.seed)
                inputs, points = self._pixels(ids, parts is not None)
        else:
            inputs = self.features.read(ids, self.needs_patches)
            points = self.points(ids) if parts else None
        targets = {"global": self.concepts(ids)} if "global" in self.supervised else {}
        if parts and points is not None:
            source = ids if self.donors is None else self.donors[ids]
            targets["spatial"] = parts.targets(source, points, self.grid)
            if self.unlabelled is not None:
                targets["spatial"][self.unlabelled[ids]] = torch.nan
        return Batch(inputs, data.labels[ids], targets)

    def points(self, ids: Tensor) -> Tensor:
        """Where the unaugmented images' parts are, as shares of the side."""
        return _unaugmented_points(self.data, self.preprocessing)[ids]

    def concepts(self, ids: Tensor) -> Tensor:
        """The global targets that these images are served with."""
        marks = self.data.concepts[ids if self.donors is None else self.donors[ids]]
        if self.unlabelled is not None:
            marks[self.unlabelled[ids]] = torch.nan
        return marks

    def _pixels(self, ids: Tensor, with_parts: bool) -> tuple[Pixels, Tensor | None]:
        data, size = self.data, self.preprocessing.size
        transform = Transform(self.preprocessing, self.augment)
        points = None
        framed = with_parts or not self._whole_on_device
        if with_parts:
            pairs = [transform.with_parts(data.image(n), data.points(n)) for n in ids.tolist()]
            images, points = map(torch.stack, zip(*pairs, strict=True))
        elif framed:
            images = torch.stack([transform.framed(data.image(n)) for n in ids.tolist()])
        else:
            images = data.images[ids]  # type: ignore[index]
        if self.augment == "none" or (framed and self.augment not in WARPED):
            return Pixels(images, transform, framed), points
        drawn = warps.draw(self.augment, images, size)
        moved = None if points is None else warps.follow(points, drawn)
        return Pixels(images, transform, framed, drawn), moved

    @property
    def _whole_on_device(self) -> bool:
        """Images of one size need no work on the host. A warp only enlarges, and bilinearly."""
        images, wanted = self.data.images, self.preprocessing
        if not isinstance(images, Tensor) or self.data.crop or wanted.trim:
            return False
        enlarged = max(images.shape[2:]) <= wanted.size and wanted.interpolation == "bilinear"
        return self.augment == "none" or (self.augment == "resized-crop" and enlarged)

    def serve(self, orders: Sequence[Order], device: torch.device) -> Iterator[Batch]:
        """Unfinished batches on the CPU. Workers, if any, prepare them and outlive the epoch."""
        count = workers(device, self.features is None and not self._whole_on_device)
        if not count and device.type != "cuda":
            return map(self.unfinished, orders)
        if (count, device) not in self._loaders:
            self._loaders[count, device] = DataLoader(
                _Unfinished(replace(self)),
                batch_size=None,
                sampler=[],
                num_workers=count,
                persistent_workers=count > 0,
                multiprocessing_context="fork" if count else None,
                pin_memory=device.type == "cuda",
                generator=torch.Generator(),  # or starting it would move the training's dropout
            )
        loader = self._loaders[count, device]
        loader.sampler[:] = orders  # type: ignore[index]
        return iter(loader)

    @cached_property
    def _loaders(self) -> dict[tuple[int, torch.device], DataLoader[Batch]]:
        return {}

    def in_order(self, ids: Tensor, size: int, device: torch.device) -> Iterator[Batch]:
        for batch in self.serve([Order(part) for part in ids.split(size) if len(part)], device):
            yield batch.part(slice(None), device)


@dataclass(frozen=True)
class _Unfinished(Dataset[Batch]):
    batches: Batches

    def __getitem__(self, order: Order) -> Batch:
        return self.batches.unfinished(order)


def workers(device: torch.device, busy: bool = True) -> int:
    """`CCT_WORKERS`; else this process's spare cores, if a GPU trains and the host is `busy`.

    Workers that are not forked would run the user's script again, so only Linux has any.
    """
    if sys.platform != "linux":
        return 0
    if named := os.environ.get("CCT_WORKERS"):
        if not named.strip().isdecimal():
            raise InputError(f"CCT_WORKERS must be a whole number, 0 or more, not {named!r}.")
        return int(named)
    if device.type != "cuda" or not busy:
        return 0
    cores = len(os.sched_getaffinity(0))
    return max(1, min(MOST_WORKERS, cores // int(os.getenv("LOCAL_WORLD_SIZE", 1)) - 1))


@lru_cache(maxsize=4)
def _unaugmented_points(data: ImageSet, preprocessing: Preprocessing) -> Tensor:
    transform = Transform(preprocessing)

    def placed(index: int) -> Tensor:
        if preprocessing.trim:  # only the pixels say where the borders end
            return transform.with_parts(data.image(index), data.points(index))[1]
        return transform.parts_alone(data.size(index), data.points(index))

    return torch.stack([*map(placed, range(len(data)))])


def steps_per_epoch(images: int, train: TrainSpec) -> int:
    return train.epoch_steps or math.ceil(images / train.batch)


def shuffled(ids: Tensor, train: TrainSpec, seed: int, epoch: int) -> list[Order]:
    """An epoch's stretch of an endless run of shuffled passes: one pass, or a fixed length."""
    length = train.epoch_steps * train.batch if train.epoch_steps else len(ids)
    first, offset = divmod(epoch * length, len(ids))
    numbers = range(first, first + math.ceil((offset + length) / len(ids)))
    passes = [np.random.default_rng([seed, n, 1]).permutation(len(ids)) for n in numbers]
    batches = ids[np.concatenate(passes)[offset : offset + length]].split(train.batch)
    random = np.random.default_rng([seed, epoch, 2])
    return [Order(batch, int(random.integers(2**62))) for batch in batches]
