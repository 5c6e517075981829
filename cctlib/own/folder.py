"""Opens and checks each image of a user's folder, and divides them into splits."""

import hashlib
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cctlib.data.decoding import array_of, deep_values, has_pages, opened
from cctlib.data.levels import extent_of
from cctlib.data.photos import on_white, upright_size
from cctlib.errors import InputError
from cctlib.own.faults import Faults
from cctlib.own.listing import Item, images_in, listed, tidy

__all__ = ["SPLITS", "Item", "divided", "images_in", "scan", "tidy"]

SPLITS = ("train", "validation", "test")
# The draws, from 0 to 1, that put an image in a split which the folder does not give.
HELD_OUT = {"test": (0.0, 0.2), "validation": (0.2, 0.3)}


def scan(
    root: Path, faults: Faults, skip_bad: bool, items: list[Item] | None = None
) -> tuple[list[Item], list[str]]:
    """Every image, and a line on each that is skipped. What is wrong goes to `faults`."""
    items = listed(root, faults) if items is None else items
    if not _has_classes(root, items, faults):
        return [], []
    bad = {item.file: ("loose", "is in no class. Give it one.") for item in items if not item.label}
    items = [item for item in items if item.label]
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        warnings.filterwarnings("ignore", module="PIL")  # of odd EXIF data, and of large images
        for n, result in enumerate(pool.map(partial(_inspected, root), items[:])):
            if isinstance(result, str):
                bad[items[n].file] = ("unreadable", result)
                continue
            items[n], paged = result
            if paged:
                faults.notice("Only the first page or frame is used of", items[n].file)
    bad |= dict(_crossing_copies(items))
    if not skip_bad:
        for file, (kind, what) in bad.items():
            faults.add(file, f"{what} Or skip such images with --skip-bad (skip_bad=True).", kind)
    else:
        items = [item._replace(digest=b"") if item.file in bad else item for item in items]
    _check_counts(items, faults)
    return items, [tidy(f"{file}: {what}") for file, (_, what) in bad.items()]


def _has_classes(root: Path, items: list[Item], faults: Faults) -> bool:
    labels = sorted({item.label for item in items} - {""})
    if len(labels) > 1:
        return True
    found = f"only the class {labels[0]!r}" if labels else "no class"
    where = " in its splits" if any(item.split != "train" for item in items) else ""
    faults.add(
        root,
        f"has {found}{where}. Give two or more: a subfolder each, or a column of the table, named "
        "with --class-column.",
    )
    return False


def _inspected(root: Path, item: Item) -> tuple[Item, bool] | str:
    """The image with its facts, and whether it has more pages; or why it cannot be used."""
    try:
        with opened(root / item.file) as image:
            values = deep_values(image)
            item = item._replace(size=upright_size(image))
            if values is None:
                image.draft(
                    None, (256, 256)
                )  # a JPEG shows its damage at an eighth of the size too
                values = array_of(image, on_white)
            else:
                item = item._replace(extent=extent_of(values))
            digest = hashlib.sha256(str(values.shape).encode())
            digest.update(values.data)
            return item._replace(digest=digest.digest()), has_pages(image)
    except InputError as error:
        return str(error).replace(str(root / item.file), "this file")


def _crossing_copies(items: list[Item]) -> Iterator[tuple[Path, tuple[str, str]]]:
    """Of copies in two classes, all; of those in two splits, all but the test set's."""
    copies: dict[bytes, list[Item]] = defaultdict(list)
    for item in items:
        if item.digest:
            copies[item.digest].append(item)
    for same in copies.values():
        kept = max(same, key=lambda item: SPLITS.index(item.split))
        stray = next((item for item in same if item.label != kept.label), None)
        for item in same:
            if stray:
                twin = stray if item.label == kept.label else kept
                what = f"is the same image as {twin.file}, in another class. Remove one."
                yield item.file, ("classes", what)
            elif item.split != kept.split:
                what = f"is the same image as {kept.file}, in another split. Remove one."
                yield item.file, ("splits", what)


def _check_counts(items: list[Item], faults: Faults) -> None:
    least = 2 if any(item.digest and item.split != "train" for item in items) else 3
    usable = {(item.label, item.digest) for item in items if item.digest and item.split == "train"}
    counts = Counter(label for label, _ in usable)
    for label in sorted({item.label for item in items}):
        if counts[label] < least:
            what = f"has {counts[label]} different readable images to train on, and needs {least}."
            faults.add(f"class {label!r}", f"{what} Add some, or check its spelling.", "few")


def divided(items: Sequence[Item]) -> tuple[list[Item], str]:
    """The images in the order train, validation, test; and a note on how they were divided."""
    given = {item.split for item in items}
    notes = []
    if given == {"train", "validation"}:
        items = [i._replace(split="test") if i.split == "validation" else i for i in items]
        given = {"train", "test"}
        notes.append("No test set is given, so the validation images are the test set.")
    missing = {split: draws for split, draws in HELD_OUT.items() if split not in given}
    for split, (low, high) in missing.items():
        notes.append(f"About {high - low:.0%} of each class is held out as the {split} set.")
    drawn = _drawn([item for item in items if item.split == "train"], missing)
    items = [item._replace(split=drawn.get(item.digest, item.split)) for item in items]
    return sorted(items, key=lambda item: SPLITS.index(item.split)), " ".join(notes)


def _drawn(items: list[Item], missing: dict[str, tuple[float, float]]) -> dict[bytes, str]:
    """An image's own digest is its draw, so its copies go with it, and other images move it only
    where a class would have nothing to train or test on, or no image would validate."""
    drawn = {}
    pools: dict[str, set[bytes]] = defaultdict(set)
    for item in items:
        pools[item.label].add(item.digest)
        draw = int.from_bytes(item.digest[:4]) / 2**32
        splits = (split for split, (low, high) in missing.items() if low <= draw < high)
        drawn[item.digest] = next(splits, "train")
    spare = set(drawn)
    for pool in pools.values():
        drawn[max(pool)] = "train"
        spare.discard(max(pool))
        if "test" in missing:
            drawn[min(pool)] = "test"
            spare.discard(min(pool))
    if "validation" in missing and "validation" not in drawn.values():
        drawn[min(spare, key=lambda digest: (drawn[digest] == "test", digest))] = "validation"
    return drawn
