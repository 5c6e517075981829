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

MOST_WORKERS = 16  # unless CCT_WORKERS asks for more


class Pixels(NamedTuple):
    """Images as they travel: uint8, and small. The device does the rest."""

    images: Tensor
    transform: Transform
    framed: bool  # whether the transform's geometry is done
    warps: Tensor | None = None

    def to_input(self, rows: slice, device: torch.device) -> Tensor:
        """Move these images to the device, and resize, augment and normalise them there."""
        images = _moved(self.images, rows, device)
        if self.warps is not None:
            size = self.transform.preprocessing.size
            images = warps.apply(images, _moved(self.warps, rows, device), size)
        elif not self.framed:
            images = self.transform.framed(images)
        return self.transform.normalise(images)


class Batch(NamedTuple):
    inputs: Any  # a Tensor or Tokens; or Pixels, until `to` has moved them
    labels: Tensor
    targets: dict[str, Tensor]

    def to(self, device: torch.device, rows: slice = slice(None)) -> "Batch":
        """Return the batch, or some of its rows, on the device and ready for the model."""
        inputs: Tensor | Tokens
        if isinstance(self.inputs, Pixels):
            inputs = self.inputs.to_input(rows, device)
        elif isinstance(self.inputs, Tokens):
            inputs = self.inputs.map(lambda each: _moved(each, rows, device))
        else:
            inputs = _moved(self.inputs, rows, device)
        targets = {name: _moved(each, rows, device) for name, each in self.targets.items()}
        return Batch(inputs, _moved(self.labels, rows, device), targets)


def _moved(tensor: Tensor, rows: slice, device: torch.device) -> Tensor:
    return tensor[rows].to(device, non_blocking=device.type == "cuda")


class BatchIndices(NamedTuple):
    """The images of one batch, and the seed of their augmentation."""

    ids: Tensor
    seed: int = 0
    is_filler: bool = False

    def shard(self, rank: int, world_size: int) -> "BatchIndices":
        """Return one process's images; or a filler, if there are more processes than images."""
        if rank >= len(self.ids):
            return BatchIndices(self.ids[:1], self.seed + rank, is_filler=True)
        return BatchIndices(self.ids[rank::world_size], self.seed + rank)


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

    def load_on_cpu(self, indices: BatchIndices) -> Batch:
        """Read a batch's inputs and targets. `Batch.to` does the rest of the work on the device."""
        ids = indices.ids
        data = self.data
        parts = data.located if "spatial" in self.supervised else None
        inputs: Pixels | Tokens
        if self.features is None:
            # Seeded by the batch, so that workers and resumption do not change the augmentation.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(indices.seed)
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

    __getitem__ = load_on_cpu  # for the DataLoader

    def points(self, ids: Tensor) -> Tensor:
        """Return where the unaugmented images' parts are, as shares of the side."""
        return _unaugmented_points(self.data, self.preprocessing)[ids]

    def concepts(self, ids: Tensor) -> Tensor:
        """Return the global targets that these images are served with."""
        marks = self.data.concepts[ids if self.donors is None else self.donors[ids]]
        if self.unlabelled is not None:
            marks[self.unlabelled[ids]] = torch.nan
        return marks

    def _pixels(self, ids: Tensor, with_parts: bool) -> tuple[Pixels, Tensor | None]:
        """Return the images as they travel, and where their parts then are."""
        data = self.data
        transform = Transform(self.preprocessing, self.augment)
        points = None
        framed = with_parts or not self._whole_on_device
        if with_parts:
            pairs = [transform.with_parts(data.image(n), data.points(n)) for n in ids.tolist()]
            images = torch.stack([image for image, _ in pairs])
            points = torch.stack([parts for _, parts in pairs])
        elif framed:
            images = torch.stack([transform.framed(data.image(n)) for n in ids.tolist()])
        else:
            images = data.images[ids]  # type: ignore[index]
        if self.augment == "none" or (framed and self.augment not in WARPED):
            return Pixels(images, transform, framed), points
        drawn = warps.draw(self.augment, images, self.preprocessing.size)
        moved = None if points is None else warps.follow(points, drawn)
        return Pixels(images, transform, framed, drawn), moved

    @property
    def _whole_on_device(self) -> bool:
        """Images of one size need no work on the host. A warp only enlarges, and bilinearly."""
        images = self.data.images
        wanted = self.preprocessing
        if not isinstance(images, Tensor) or self.data.crop or wanted.trim:
            return False
        enlarged = max(images.shape[2:]) <= wanted.size and wanted.interpolation == "bilinear"
        return self.augment == "none" or (self.augment == "resized-crop" and enlarged)

    def serve(self, batches: Sequence[BatchIndices], device: torch.device) -> Iterator[Batch]:
        """Yield the batches on the CPU. Workers, if any, load them and outlive the epoch."""
        count = workers(device, busy=self.features is None and not self._whole_on_device)
        if not count and device.type != "cuda":
            return map(self.load_on_cpu, batches)
        if (count, device) not in self._loaders:
            self._loaders[count, device] = DataLoader(
                replace(self),  # a copy that holds no loader
                batch_size=None,
                sampler=[],
                num_workers=count,
                persistent_workers=count > 0,
                multiprocessing_context="fork" if count else None,
                pin_memory=device.type == "cuda",
                generator=torch.Generator(),  # or starting it would move the training's dropout
            )
        loader = self._loaders[count, device]
        loader.sampler[:] = batches  # type: ignore[index]
        return iter(loader)

    @cached_property
    def _loaders(self) -> dict[tuple[int, torch.device], DataLoader[Batch]]:
        return {}

    def in_order(self, ids: Tensor, size: int, device: torch.device) -> Iterator[Batch]:
        """Yield the images in batches of this size, on the device."""
        indices = [BatchIndices(chunk) for chunk in ids.split(size) if len(chunk)]
        for batch in self.serve(indices, device):
            yield batch.to(device)


def workers(device: torch.device, busy: bool = True) -> int:
    """Return `CCT_WORKERS`; else the spare cores, if a GPU trains and the host is `busy`.

    Workers that are not forked would run the user's script again, so only Linux has any.
    """
    if sys.platform != "linux":
        return 0
    named = os.environ.get("CCT_WORKERS")
    if named:
        if not named.strip().isdecimal():
            raise InputError(f"CCT_WORKERS must be a whole number, 0 or more, not {named!r}.")
        return int(named)
    if device.type != "cuda" or not busy:
        return 0
    processes = int(os.getenv("LOCAL_WORLD_SIZE", 1))
    spare_cores = len(os.sched_getaffinity(0)) // processes - 1
    return max(1, min(MOST_WORKERS, spare_cores))


@lru_cache(maxsize=4)
def _unaugmented_points(data: ImageSet, preprocessing: Preprocessing) -> Tensor:
    transform = Transform(preprocessing)

    def placed(index: int) -> Tensor:
        if preprocessing.trim:  # only the pixels say where the borders end
            return transform.with_parts(data.image(index), data.points(index))[1]
        return transform.parts_alone(data.size(index), data.points(index))

    return torch.stack([placed(index) for index in range(len(data))])


def steps_per_epoch(images: int, train: TrainSpec) -> int:
    return train.epoch_steps or math.ceil(images / train.batch)


def epoch_indices(ids: Tensor, train: TrainSpec, seed: int, epoch: int) -> list[BatchIndices]:
    """Return an epoch's batches: one shuffled pass, or a fixed number of steps.

    The epochs are consecutive stretches of one endless run of shuffled passes.
    """
    length = train.epoch_steps * train.batch if train.epoch_steps else len(ids)
    first_pass, offset = divmod(epoch * length, len(ids))
    pass_count = math.ceil((offset + length) / len(ids))
    passes = [
        np.random.default_rng([seed, number, 1]).permutation(len(ids))
        for number in range(first_pass, first_pass + pass_count)
    ]
    order = np.concatenate(passes)[offset : offset + length]
    random = np.random.default_rng([seed, epoch, 2])
    batches = ids[order].split(train.batch)
    return [BatchIndices(batch, int(random.integers(2**62))) for batch in batches]
