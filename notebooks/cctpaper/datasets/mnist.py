"""Odd or even, with the digit as the concept: MNIST, and scikit-learn's 8 x 8 digits."""

import gzip
from pathlib import Path

import numpy as np
import torch

from cctlib.data import ImageSet

NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
LAYOUTS = (tuple(f"{name}.gz" for name in NAMES), NAMES)


def read(files: list[Path]) -> ImageSet:
    train, train_digits, test, test_digits = map(_read_idx, files)
    if (len(train), len(test)) != (len(train_digits), len(test_digits)):
        raise ValueError("the numbers of images and labels differ")
    images, digits = np.concatenate([train, test]), np.concatenate([train_digits, test_digits])
    return _odd_or_even("mnist", images, digits, len(train))


def digits() -> ImageSet:
    """Return scikit-learn's 1,797 UCI digits, with a fixed draw of 397 as the test set."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    order = np.random.RandomState(0).permutation(len(bunch.target))
    images = (bunch.images[order] * 255 / 16).round().astype(np.uint8)
    return _odd_or_even("digits", images, bunch.target[order], 1400)


def _odd_or_even(name: str, images: np.ndarray, digits: np.ndarray, train_count: int) -> ImageSet:
    return ImageSet(
        name,
        images=torch.from_numpy(images)[:, None],
        labels=torch.from_numpy(digits).long() % 2,
        train_count=train_count,
        class_names=("even", "odd"),
        concept_names=tuple("0123456789"),
        concepts=torch.eye(10)[torch.tensor(digits).long()],
    )


def _read_idx(file: Path) -> np.ndarray:
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{file.name} is not an IDX file")
    axes = content[3]
    shape = np.frombuffer(content, ">u4", axes, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)
