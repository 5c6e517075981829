"""CUB-200-2011 (Wah et al. 2011), read from the published archive. Nothing is written there."""

import csv
import os
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import torch

from cctlib.data import ImageSet, Parts
from cctlib.errors import MissingDataError
from cctlib.files import cache_dir, file_digest, write_bytes
from cctlib.spec import AttributeRule
from cctpaper.datasets import cub_concepts
from cctpaper.datasets.files import ImageFiles

TABLES = (
    "images.txt",
    "classes.txt",
    "image_class_labels.txt",
    "train_test_split.txt",
    "bounding_boxes.txt",
    "parts/parts.txt",
    "parts/part_locs.txt",
)
LAYOUTS = (tuple(f"CUB_200_2011/{name}" for name in TABLES), TABLES)
BY_IMAGE = "attributes/image_attribute_labels.txt"
BY_CLASS = "attributes/class_attribute_labels_continuous.txt"
NAMES = ("../attributes.txt", "attributes.txt", "attributes/attributes.txt")
PUBLISHED_SIDE = 400  # the published boxes reach 500 px


def read(files: list[Path], rule: AttributeRule | None = None, by_image: bool = False) -> ImageSet:
    """Read the archive. Concepts come from each image's own labels, or else from the class table.

    Labels that cover only some images are used if `by_image` asks for them. The other images are
    then unlabelled (NaN).
    """
    root = files[0].parent
    paths, classes, parts = (_names(root / TABLES[number]) for number in (0, 1, 5))
    labels, in_train, boxes = (_numbers(root / name, len(paths)) for name in TABLES[2:5])
    labels, in_train = labels[:, 0].astype(int) - 1, in_train[:, 0] == 1
    if not 0 <= labels.min() <= labels.max() < len(classes):
        raise ValueError(f"{TABLES[2]} names a class that {TABLES[1]} does not")
    located = _numbers(root / TABLES[6], len(paths), len(parts)).reshape(len(paths), len(parts), 3)
    points = np.where(located[..., 2:] == 1, located[..., :2], np.nan)

    attributes = [cub_concepts.readable(name) for name in _names(_first(root, NAMES))]
    has = np.full((len(paths), len(attributes)), np.nan)
    if (root / BY_IMAGE).is_file():
        has = _image_attributes(root / BY_IMAGE, *has.shape)
    elif by_image:
        raise MissingDataError(
            f"This run needs each image's own attributes, and {root} has no {BY_IMAGE}. Set "
            "CCT_DATA to a copy of CUB that has it, as the published archive does."
        )
    by_image = by_image or not np.isnan(has).any()
    if by_image:
        # Of training images, so that the test set has no say in which concepts there are.
        shares = 100 * pd.DataFrame(has[in_train]).groupby(labels[in_train]).mean().to_numpy()
    else:
        shares = np.loadtxt(_first(root, (BY_CLASS,))).reshape(len(classes), len(attributes))
        has = (shares >= (rule.share if rule else cub_concepts.CLASS_SHARE))[labels]
    described = {n: cub_concepts.parts_of(attributes[n]) for n in cub_concepts.choose(shares, rule)}
    whole = [n for n, about in described.items() if not about]
    spatial = [n for n, about in described.items() if about]

    order = np.argsort(~in_train, kind="stable")
    marks = torch.from_numpy(has[order]).float()
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, :2] + boxes[:, 2:])]).clip(0)
    return ImageSet(
        "cub",
        images=ImageFiles(root / "images", (paths[n] for n in order)),
        labels=torch.from_numpy(labels[order]),
        train_count=int(in_train.sum()),
        class_names=tuple(name.partition(".")[2].replace("_", " ") for name in classes),
        concept_names=tuple(attributes[n] for n in whole),
        concepts=marks[:, whole],
        parts=Parts(
            names=tuple(attributes[n] for n in spatial),
            present=marks[:, spatial],
            describes=torch.tensor([[part in described[n] for part in parts] for n in spatial])
            .float()
            .reshape(len(spatial), len(parts)),
            points=torch.from_numpy(points[order]).float(),
            part_names=tuple(parts),
        ),
        boxes=torch.from_numpy(corners[order]).long(),
        concept_labels="image" if by_image else "class",
        caveat=_caveat(boxes[:, 2:].max(), marks),
    )


def also_reads(files: list[Path]) -> list[Path]:
    return [files[0].parent / name for name in (BY_IMAGE, BY_CLASS, *NAMES)]


def _caveat(side: float, marks: torch.Tensor) -> str:
    notes = []
    if side < PUBLISHED_SIDE:
        notes.append(
            f"A reduced copy of CUB: no bird is over {side:.0f} px a side (500 as published)."
        )
    unlabelled = int(marks[:, 0].isnan().sum())
    if unlabelled:
        notes.append(f"{unlabelled:,} of its images have no attribute labels.")
    return " ".join(notes)


def _first(root: Path, names: tuple[str, ...]) -> Path:
    for name in names:
        # `root` may be a link, and then .. is either beside the link or beside its target.
        for file in (root / name, Path(os.path.normpath(root / name))):
            if file.is_file():
                return file
    raise MissingDataError(
        f"CUB in {root} needs one of {', '.join(names)}. Unpack the whole archive again."
    )


def _names(file: Path) -> list[str]:
    """Read rows of an id and a text, and return the texts in the order of the ids."""
    rows = (line.split(maxsplit=1) for line in file.read_text("utf-8-sig").splitlines())
    named = {int(row[0]): row[1].strip() for row in rows if row}
    if sorted(named) != list(range(1, len(named) + 1)) or not named:
        raise ValueError(f"the ids in {file.name} do not run from 1 without a gap")
    return [named[number] for number in sorted(named)]


def _numbers(
    file: Path, *counts: int, columns: int | None = None, gaps: bool = False
) -> np.ndarray:
    """Return the numbers after the ids, from a table with a row for each combination of ids.

    With `gaps`, an image may have no rows at all, and its numbers are NaN.
    """
    table = pd.read_csv(
        file,
        sep=r"\s+",
        header=None,
        dtype=np.float32,
        quoting=csv.QUOTE_NONE,
        usecols=range(columns) if columns else None,  # lets a row have more fields than the rest
    ).to_numpy()
    ids, values = np.hsplit(table, [len(counts)])
    if np.isfinite(table).all() and ((ids >= 1) & (ids <= counts)).all():
        rows = np.ravel_multi_index(tuple(ids.T.astype(int) - 1), counts)
        seen = np.bincount(rows, minlength=np.prod(counts)).reshape(counts[0], -1)
        required = seen[seen.any(1)] if gaps else seen
        if (required == 1).all():
            numbers = np.full((seen.size, values.shape[1]), np.nan, np.float32)
            numbers[rows] = values
            return numbers
    raise ValueError(f"{file.name} should have {np.prod(counts):,} whole rows, each id once")


def _image_attributes(file: Path, images: int, attributes: int) -> np.ndarray:
    """Return 0, 1 or NaN for each image and attribute. The 3.7 million rows are parsed once."""
    kept = (
        cache_dir() / "tables" / f"cub-{images}x{attributes}-{file_digest(file)[:16]}.safetensors"
    )
    try:
        return safetensors.numpy.load_file(kept)["has"]
    except (OSError, safetensors.SafetensorError):
        has = _numbers(file, images, attributes, columns=3, gaps=True).reshape(images, attributes)
        write_bytes(kept, safetensors.numpy.save({"has": has}))
        return has
