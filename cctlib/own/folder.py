"""A user's folder of images: a subfolder a class, with or without train, val and test above."""

import hashlib
import os
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cctlib.data.photos import opened, upright_size
from cctlib.errors import InputError
from cctlib.own.faults import Faults

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif"}
SUFFIXES |= {".tiff", ".ppm", ".pgm"}
# Photos that cannot be read. They are reported, where any other file is passed over.
SUFFIXES |= {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
# As in train, Training, train_set or seg_test.
SPLIT = re.compile(r"(?<![a-z])(train|test|val)(ing|id|idation|set)?(?![a-z])", re.IGNORECASE)
HELD_OUT = {"test": 0.2, "validation": 0.1}


class Item(NamedTuple):
    file: Path  # from the folder
    label: str
    split: str
    size: tuple[int, int] = (0, 0)  # width and height when upright
    digest: bytes = b""  # of the pixels; empty if the image is left out


def tidy(name: str) -> str:
    """One spelling: macOS stores accents apart from their letters, and people add spaces."""
    readable = name.encode(errors="surrogateescape").decode(errors="replace")
    return " ".join(unicodedata.normalize("NFC", readable).split())


def _entries(folder: Path) -> list[Path]:
    shown = (p for p in folder.iterdir() if not p.name.startswith(".") and p.name != "__MACOSX")
    return sorted(shown, key=lambda path: (tidy(path.stem).casefold(), path.name))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def images_in(folder: Path, above: Sequence[Path] = ()) -> Iterator[Path]:
    """At any depth, in the order of their names."""
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}. Check the path.")
    for path in _entries(folder) if folder.resolve() not in above else ():  # a link may loop
        if path.is_dir():
            yield from images_in(path, [*above, folder.resolve()])
        elif _is_image(path):
            yield path


def _split_of(folder: Path) -> str:
    found = SPLIT.search(folder.name)
    return found[1].lower().replace("val", "validation") if found else ""


def _split_folders(root: Path, faults: Faults) -> dict[Path, str]:
    folders = [path for path in _entries(root) if path.is_dir()]
    named = {path: split for path in folders if (split := _split_of(path))}
    inner = {path: [each for each in _entries(path) if each.is_dir()] for path in folders}
    # A class may be called "train" too, but then it holds images.
    trains = [path for path, split in named.items() if split == "train" and inner[path]]
    if not trains or (len(named) == 1 and any(map(_is_image, _entries(trains[0]))) and folders[1:]):
        if len(named) == len(folders) > 1:
            faults.add(root, "has splits with no classes in them. Give each a subfolder a class.")
        elif folders and all({"train"} < set(map(_split_of, each)) for each in inner.values()):
            faults.add(root, "has its splits inside the classes. Put train and test on top.")
        return {root: "train"}
    for path in folders:
        if path not in named and any(images_in(path)):
            faults.add(path.name, "lies beside train. Name it val or test, or move it away.")
    return named


def _inspected(root: Path, item: Item) -> Item | str:
    try:
        with opened(root / item.file) as image:
            size = upright_size(image)
            image.draft(None, (256, 256))  # a JPEG shows its damage at an eighth of the size too
            return item._replace(size=size, digest=hashlib.sha256(image.tobytes()).digest())
    except InputError as error:
        return str(error).replace(str(root / item.file), "this file")


def scan(root: Path, faults: Faults, skip_bad: bool) -> tuple[list[Item], list[str]]:
    """Every image, and a line on each that is skipped. What is wrong goes to `faults`."""
    if not any(images_in(root)):
        raise InputError(f"There are no images in {root}. Put them in a subfolder for each class.")
    items, bad, folders = [], [], _split_folders(root, faults)
    for folder in dict.fromkeys([root, *folders]):
        loose = (path.relative_to(root) for path in _entries(folder) if _is_image(path))
        bad += [(path, "is in no class. Move it into a class's folder.") for path in loose]
    for folder, split in folders.items():
        for path in (path for path in _entries(folder) if path.is_dir()):
            files = [file.relative_to(root) for file in images_in(path)]
            items += [Item(file, tidy(path.name), split) for file in files]
            if not files:
                faults.add(path.relative_to(root), "this class has no images. Fill or remove it.")
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        warnings.simplefilter(
            "ignore", Image.DecompressionBombWarning
        )  # `opened` has its own limit
        results = list(pool.map(lambda item: _inspected(root, item), items))
    bad += [(item.file, r) for item, r in zip(items, results, strict=True) if isinstance(r, str)]
    items = [item if isinstance(r, str) else r for item, r in zip(items, results, strict=True)]
    for file, what in () if skip_bad else bad:
        faults.add(file, f"{what} Or skip such images with --skip-bad.", "image")
    _check_copies([item for item in items if item.digest], faults)
    _check_classes(root, items, faults)
    return items, [tidy(f"{file}: {what}") for file, what in bad]


def _check_copies(items: list[Item], faults: Faults) -> None:
    first: dict[bytes, Item] = {}
    for item in items:
        twin = first.setdefault(item.digest, item)
        if (twin.label, twin.split) != (item.label, item.split):
            other = "class" if twin.label != item.label else "split"
            what = f"is the same image as {twin.file}, in another {other}. Remove one."
            faults.add(item.file, what, "copy")


def _check_classes(root: Path, items: list[Item], faults: Faults) -> None:
    labels = sorted({item.label for item in items})
    if len(labels) < 2:
        found = f"only the class {labels[0]!r}" if labels else "no class"
        faults.add(root, f"has {found}. Give two or more, a subfolder each.")
    least = 2 if any(item.split != "train" for item in items) else 3
    usable = {(item.label, item.digest) for item in items if item.digest and item.split == "train"}
    counts = Counter(label for label, _ in usable)
    for label in (label for label in labels if counts[label] < least):
        what = f"has {counts[label]} different readable images to train on, and needs {least}."
        faults.add(f"class {label!r}", f"{what} Add some, or check the folder's spelling.")


def divided(items: Sequence[Item]) -> tuple[list[Item], str]:
    """The images in the order train, validation, test; and a note on how they were divided.

    A missing split is a fixed draw from each class, and an image's copies go with it.
    """
    given, notes = {item.split for item in items}, []
    if given == {"train", "validation"}:
        items = [i._replace(split="test") if i.split == "validation" else i for i in items]
        given = {"train", "test"}
        notes.append("There is no test folder, so the validation folder is the test set.")
    missing = [split for split in HELD_OUT if split not in given]
    pools: dict[str, dict[bytes, None]] = defaultdict(dict)
    for item in (item for item in items if item.split == "train"):
        pools[item.label][item.digest] = None
    moved: dict[bytes, str] = {}
    for pool in map(list, pools.values()):
        drawn = (pool[n] for n in np.random.RandomState(0).permutation(len(pool)))
        for split in missing:
            moved |= {next(drawn): split for _ in range(max(1, round(HELD_OUT[split] * len(pool))))}
    notes += [f"{HELD_OUT[s]:.0%} of each class is held out as the {s} set." for s in missing]
    items = [item._replace(split=moved.get(item.digest, item.split)) for item in items]
    order = ["train", "validation", "test"]
    return sorted(items, key=lambda item: order.index(item.split)), " ".join(notes)
