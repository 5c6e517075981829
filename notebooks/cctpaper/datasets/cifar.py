"""CIFAR-100 (Krizhevsky 2009): the super-class is the class, and the fine class the concept."""

import codecs
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cctlib.data import ImageSet

LAYOUTS = (
    tuple(
        f"cifar-100-binary/{name}"
        for name in ("train.bin", "test.bin", "coarse_label_names.txt", "fine_label_names.txt")
    ),
    tuple(f"cifar-100-python/{name}" for name in ("train", "test", "meta")),
)
ROW = 2 + 3 * 32 * 32  # the two labels, then the red, green and blue planes
FIRST_LABELS = [19, 29, 0, 11, 1]  # the fine classes that open the published training set
REORDERED = (
    "This copy of CIFAR-100 is not in the published row order, which moves the validation split."
)


def read(files: list[Path]) -> ImageSet:
    """Read the files of either layout."""
    if files[0].suffix == ".bin":
        train, test = (np.fromfile(file, np.uint8).reshape(-1, ROW) for file in files[:2])
        coarse, fine = (file.read_text(encoding="utf-8-sig").split() for file in files[2:])
    else:
        *batches, meta = map(_unpickle, files)
        train, test = (
            np.column_stack([np.uint8(b["coarse_labels"]), np.uint8(b["fine_labels"]), b["data"]])
            for b in batches
        )
        coarse, fine = meta["coarse_label_names"], meta["fine_label_names"]
    rows = np.concatenate([train, test])
    if not len(train) or not len(test):
        raise ValueError("a file is empty")
    if rows[:, 0].max() >= len(coarse) or rows[:, 1].max() >= len(fine):
        raise ValueError("a label has no name")
    return ImageSet(
        "cifar100",
        images=torch.from_numpy(rows[:, 2:].reshape(-1, 3, 32, 32).copy()),
        labels=torch.from_numpy(rows[:, 0]).long(),
        train_count=len(train),
        class_names=tuple(name.replace("_", " ") for name in coarse),
        concept_names=tuple(name.replace("_", " ") for name in fine),
        concepts=torch.eye(len(fine))[torch.tensor(rows[:, 1]).long()],
        caveat=_caveat(train, test),
    )


def _caveat(train: np.ndarray, test: np.ndarray) -> str:
    if (len(train), len(test)) != (50_000, 10_000):
        return f"This copy of CIFAR-100 has {len(train):,} + {len(test):,} images, not all 60,000."
    if train[:5, 1].tolist() != FIRST_LABELS:
        return REORDERED
    return ""


class _ArraysOnly(pickle.Unpickler):
    """The Python layout is a pickle. This one can build arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("_codecs", "encode"): codecs.encode,
        }
        found = allowed.get((module.replace("._core", ".core"), name))
        if found:
            return found
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which no CIFAR file does")


def _unpickle(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        return _ArraysOnly(stream, encoding="latin1").load()
