"""Serves batches, from images or from cached features."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cctlib.data.base import ImageSet
from cctlib.data.transforms import Preprocessing, Transform
from cctlib.models.backbones import Tokens
from cctlib.spec import Augmentation, TrainSpec


class Batch(NamedTuple):
    inputs: Tensor | Tokens
    labels: Tensor
    targets: dict[str, Tensor]

    def part(self, rows: slice, device: torch.device) -> "Batch":
        def take(tensor: Tensor) -> Tensor:
            return tensor[rows].to(device)

        inputs = self.inputs
        return Batch(
            Tokens(*map(take, inputs)) if isinstance(inputs, Tokens) else take(inputs),
            take(self.labels),
            {name: take(targets) for name, targets in self.targets.items()},
        )


class Order(NamedTuple):
    """The images of one batch, and the seed of their augmentation."""

    ids: Tensor
    seed: int = 0


@dataclass(frozen=True)
class Batches(Dataset[Batch]):
    data: ImageSet
    preprocessing: Preprocessing
    grid: tuple[int, int]  # the patch grid that the head sees
    supervised: tuple[str, ...]  # the streams that get targets
    needs_patches: bool
    augment: Augmentation = "none"
    features: np.ndarray | None = None  # a `FeatureCache`, in place of the images

    def __getitem__(self, order: Order) -> Batch:
        ids, data = order.ids, self.data
        transform = Transform(self.preprocessing, self.augment)
        inputs: Tensor | Tokens
        targets = {"global": data.concepts[ids]} if "global" in self.supervised else {}
        # Seeded by the batch, so that workers and resumption do not change the augmentation.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(order.seed)
            if data.parts and "spatial" in self.supervised:
                pairs = map(transform.with_parts, data.images[ids], data.parts.points[ids])
                inputs, points = map(torch.stack, zip(*pairs, strict=True))
                targets["spatial"] = data.parts.targets(ids, points, self.grid)
            elif self.augment != "none":
                inputs = torch.stack([transform(image) for image in data.images[ids]])
            elif self.features is None:
                inputs = transform(data.images[ids])
        if self.features is not None:
            tokens = self.features[ids.numpy(), : None if self.needs_patches else 1]
            rows = torch.from_numpy(tokens).float()
            grid = self.grid if self.needs_patches else (0, 0)
            inputs = Tokens(rows[:, 0], rows[:, 1:].unflatten(1, grid))
        return Batch(inputs, data.labels[ids], targets)

    def serve(self, orders: Sequence[Order], device: torch.device) -> Iterator[Batch]:
        """The batches, still on the CPU. Workers prepare images while a GPU computes."""
        if device.type != "cuda" or self.features is not None:
            return map(self.__getitem__, orders)
        workers = min(8, os.cpu_count() or 1)
        return iter(DataLoader(self, None, sampler=orders, num_workers=workers, pin_memory=True))

    def in_order(self, ids: Tensor, size: int, device: torch.device) -> Iterator[Batch]:
        for batch in self.serve([Order(part) for part in ids.split(size)], device):
            yield batch.part(slice(None), device)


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
