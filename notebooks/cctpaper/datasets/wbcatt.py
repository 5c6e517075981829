"""WBCAtt (Tsutsui, Pang and Wen 2023): the white blood cells of PBC, with 11 attributes each."""

from pathlib import Path

import pandas as pd
import torch

from cctlib.data import ImageSet
from cctpaper.datasets.files import ImageFiles

TABLES = tuple(f"pbc_attr_v1_{split}.csv" for split in ("train", "val", "test"))
LAYOUTS = ((*TABLES, "PBC_dataset_normal_DIB"),)
BY_HAND = (
    "Put there the three tables in submission/ of github.com/apple2373/wbcatt, and the folder "
    "PBC_dataset_normal_DIB from data.mendeley.com/datasets/snkd93bnjr/1"
)
PUBLISHED_SIDE = 350  # the published images have about 360 px a side


def read(files: list[Path]) -> ImageSet:
    """Read the tables. The published validation images become the last training images."""
    tables = [pd.read_csv(file, dtype=str, keep_default_na=False) for file in files[:3]]
    cells = pd.concat(tables, ignore_index=True)
    if not (cells.fillna("") != "").all(axis=None):
        raise ValueError("a table has an empty cell, or columns that the others lack")
    labels, classes = pd.factorize(cells["label"], sort=True)
    attributes = cells.drop(columns=["img_name", "label", "path"])
    attributes.columns = attributes.columns.str.replace("_", " ")
    marks = pd.get_dummies(attributes, prefix_sep=": ")
    images = ImageFiles(files[0].parent, cells["path"])
    side = max(images.size(0))
    reduced = f"A reduced copy of WBCAtt: {side} px a side (about 360 as published)."
    return ImageSet(
        "wbcatt",
        images=images,
        labels=torch.tensor(labels),
        train_count=len(tables[0]) + len(tables[1]),
        class_names=tuple(classes),
        concept_names=tuple(marks.columns),
        concepts=torch.tensor(marks.to_numpy()).float(),
        caveat=reduced if side < PUBLISHED_SIDE else "",
    )
