"""ImageNet (Deng et al. 2009), from `train/<wnid>/` and `val/`, which may be sorted or flat."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import scipy.io
import torch
from timm.data import ImageNetInfo

from cctlib.data import ImageSet
from cctlib.errors import InputError, MissingDataError
from cctpaper.datasets.files import ImageFiles

LAYOUTS = (("train", "val"), ("ILSVRC/Data/CLS-LOC/train", "ILSVRC/Data/CLS-LOC/val"))
GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
LABEL_FILES = (  # of a flat val/
    "LOC_val_solution.csv",
    "imagenet_2012_validation_synset_labels.txt",
    "val.txt",
    GROUND_TRUTH,
)
FIELD = re.compile(r'[^\s,;"]+')
WNID = re.compile(r"n\d{8}")
FEWEST_PUBLISHED = 732  # training images in a class


def read(folders: list[Path]) -> ImageSet:
    """Read the folders. Classes and images are in the order of their WordNet ids (wnids)."""
    train, val = folders
    wnids = sorted(filter(WNID.fullmatch, os.listdir(train)))
    empty = [train / wnid for wnid in wnids if not _images(train / wnid)] if wnids else [train]
    if empty:
        raise MissingDataError(
            f"{empty[0]} holds no images. Unpack each class into a "
            "folder named after its wnid, such as train/n01440764/."
        )
    held = _validation(val)
    lacking = [wnid for wnid in wnids if wnid not in held]
    if lacking:
        raise MissingDataError(
            f"{val} has no image of {len(lacking)} classes in {train}, such as {lacking[0]}. "
            "Unpack the whole validation archive."
        )
    counts: list[int] = []

    def listed() -> Iterator[str]:
        for folder in folders:
            for wnid in wnids:
                names = held[wnid] if folder == val else _images(train / wnid, f"{wnid}/")
                counts.append(len(names))
                yield from (f"{folder.name}/{name}" for name in names)

    images = ImageFiles(train.parent, listed())
    return ImageSet(
        "imagenet",
        images=images,
        labels=torch.arange(len(wnids)).repeat(2).repeat_interleave(torch.tensor(counts)),
        train_count=sum(counts[: len(wnids)]),
        class_names=_class_names(wnids),
        concept_names=(),
        concepts=torch.zeros(len(images), 0),
        caveat=_caveat(counts[: len(wnids)], counts[len(wnids) :], held[wnids[0]][0]),
    )


def also_reads(folders: list[Path]) -> list[Path]:
    """Return the paths that change when an image is added, removed or labelled anew."""
    classes = [entry for folder in folders for entry in sorted(folder.glob("n*/"))]
    return [*classes, *filter(None, [_label_file(folders[1])])]


def _images(folder: Path, prefix: str = "") -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    kinds = (".jpeg", ".jpg", ".png")
    return sorted(prefix + n for n in names if n.lower().endswith(kinds) and n[0] != ".")


def _validation(val: Path) -> dict[str, list[str]]:
    """Return each wnid's files, relative to `val`."""
    found = {w: _images(val / w, f"{w}/") for w in filter(WNID.fullmatch, os.listdir(val))}
    flat = _images(val)
    if flat:
        for name, wnid in zip(flat, _flat_labels(val, flat), strict=True):
            found.setdefault(wnid, []).append(name)
    return {wnid: names for wnid, names in found.items() if names}


def _label_file(val: Path) -> Path | None:
    near = [val, val.parent, val.parent / "ILSVRC2012_devkit_t12/data"]
    if val.parent.name == "CLS-LOC":  # Kaggle keeps its labels above ILSVRC/
        near += val.parents[3:4]
    files = (folder / name for name in LABEL_FILES for folder in near)
    return next(filter(Path.is_file, files), None)


def _flat_labels(val: Path, names: list[str]) -> list[str]:
    file = _label_file(val)
    if not file:
        raise MissingDataError(
            f"{val} is flat, and no label file is in it or beside it. Put one of these there: "
            f"{', '.join(LABEL_FILES)} (the last with the development kit's meta.mat)."
        )
    lines = file.read_text("utf-8-sig").splitlines()
    rows = [*filter(None, map(FIELD.findall, lines))]
    if all(len(row) == 1 for row in rows):  # a row for each image, by the number in its name
        rows = [[f"ILSVRC2012_val_{n:08}", row[0]] for n, row in enumerate(rows, 1)]
    labels = {Path(row[0]).stem: row[1] for row in rows if len(row) > 1}
    wnids = _numbered(file)
    found = [labels.get(Path(name).stem, "") for name in names]
    found = [label if WNID.fullmatch(label) else wnids.get(label, "") for label in found]
    if "" in found:
        raise InputError(
            f"{file} gives no class for {names[found.index('')]}. Use the label file that was "
            "published with these images."
        )
    return found


def _numbered(file: Path) -> dict[str, str]:
    """Return the wnid of each class number. The development kit's order is not the usual one."""
    if file.name != GROUND_TRUTH:
        return {str(n): wnid for n, wnid in enumerate(ImageNetInfo().label_names())}
    meta = file.with_name("meta.mat")
    if not meta.is_file():
        raise MissingDataError(
            f"The numbers in {file} need the development kit's meta.mat. Put it beside that file."
        )
    synsets = scipy.io.loadmat(meta, squeeze_me=True)["synsets"]
    return {str(int(row["ILSVRC2012_ID"])): str(row["WNID"]) for row in synsets}


def _class_names(wnids: list[str]) -> tuple[str, ...]:
    known = ImageNetInfo().label_descriptions(as_dict=True)
    assert isinstance(known, dict)
    names = [known.get(wnid, wnid).partition(",")[0] for wnid in wnids]
    uses = Counter(names)  # there are two cranes
    pairs = zip(names, wnids, strict=True)
    return tuple(name if uses[name] == 1 else f"{name} ({wnid})" for name, wnid in pairs)


def _caveat(train: list[int], test: list[int], a_test_file: str) -> str:
    words = []
    if max(train) < FEWEST_PUBLISHED:
        words.append(f"A sample of ImageNet: at most {max(train)} + {max(test)} images a class.")
    if WNID.match(Path(a_test_file).name):  # only training files are named after their class
        words.append(
            "Its test images come from the published training set, which pretrained backbones "
            "have seen, so accuracy is optimistic and not comparable with the paper's."
        )
    return " ".join(words)
