"""Divides a data set's images into training, validation and test."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cctlib.data.base import ImageSet
from cctlib.errors import InputError
from cctlib.spec import DataSpec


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
    pool = ids[ids < data.train_count]
    test = ids[ids >= data.train_count]
    held = torch.zeros(len(pool), dtype=torch.bool)
    if spec.validation_per_class:
        for label in data.labels[pool].unique():
            members = (data.labels[pool] == label).nonzero()[:, 0]
            count = min(spec.validation_per_class, len(members) // 5)
            held[members[len(members) - count :]] = True
    elif spec.validation:
        held[-spec.validation :] = True
    train = pool[~held]
    validation = pool[held]
    if not len(validation) or len(train) < (spec.train_size or 1):
        raise InputError(
            f"{data.name} has {len(pool):,} training images; holding out {len(validation):,} "
            f"leaves {len(train):,}, and {spec.train_size or 1:,} or more are needed, with at "
            "least one held out. Change train_size or the validation size."
        )
    if spec.train_size:  # with one seed, each smaller draw lies inside the larger ones
        order = np.random.default_rng(seed).permutation(len(train))
        train = train[order[: spec.train_size]]
    return Splits(train, validation, test)


def sample(ids: Tensor, count: int) -> Tensor:
    """Draw `count` of the ids at random, in their order. Every call draws the same ones."""
    drawn = np.random.RandomState(0).permutation(len(ids))[:count]
    return ids[np.sort(drawn)]


def oversample(ids: Tensor, labels: Tensor) -> Tensor:
    """Repeat each class's ids until it has about as many as the commonest class."""
    counts = labels[ids].bincount()
    repeats = counts.max() / counts[labels[ids]]
    return ids.repeat_interleave(repeats.round().long())


def unlabelled(data: ImageSet, train: Tensor, spec: DataSpec, seed: int = 0) -> Tensor | None:
    """Flag the training images whose concept labels `spec.labelled` withholds, if any.

    With one seed, the images that a smaller share keeps are among those of a larger one.
    """
    if spec.labelled == 1:
        return None
    hidden = torch.zeros(len(data), dtype=torch.bool)
    kept = max(1, round(spec.labelled * len(train)))
    order = np.random.default_rng([seed, 3]).permutation(len(train))
    hidden[train[order[kept:]]] = True
    return hidden


def donors(data: ImageSet, train: Tensor, spec: DataSpec, seed: int = 0) -> Tensor | None:
    """Return the image whose concept labels each image takes, if the spec shuffles them."""
    if not spec.shuffle_concepts:
        return None
    source = torch.arange(len(data))
    source[train] = train[np.random.default_rng([seed, 4]).permutation(len(train))]
    return source
