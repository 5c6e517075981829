"""Which files of a user's folder are its images, and what their places say of class and split."""

import filecmp
from collections.abc import Iterator, Sequence
from itertools import compress, filterfalse
from pathlib import Path

import pandas as pd

from cctapp.reading.faults import Faults, some
from cctapp.reading.words import UNLABELLED, key_of, split_of, tidy
from cctlib.errors import InputError

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"}
SUFFIXES |= {".jp2", ".j2k", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
# Photos that cannot be read. They are faults, where any other file is passed over.
SUFFIXES |= {".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
TABLES = {".csv", ".tsv", ".xlsx"}
EXPLAINED = ".explained.png"  # ends the name of a figure from `cctlib explain`
SYSTEM = {"__MACOSX", "@eaDir", "@__thumb", "@Recycle", "#recycle", "$RECYCLE.BIN"}
# As in 7_mask.png, thumb-7.jpg or masks/7.png.
WORDS = r"(masks?|seg|segmentations?|gt|thumbs?|thumbnails?)"
DERIVED = rf"[ _.-]{WORDS}([ _-]?\d)?$|(?<=/){WORDS}[ _.-](?!.*/)|/_?{WORDS}(?=/)"
MASKS = "Passed over, as masks or thumbnails of other images"
Tree = dict[str, "Tree"]  # a folder's entries by name; an image is an empty one


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in SYSTEM


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not _is_hidden(path)


def _files_in(folder: Path, above: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield the files at any depth, by their names. A hidden folder counts as one file."""
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}. Check the path, or unpack the archive.")
    if folder.resolve() in above:  # a link may loop
        return
    for path in sorted(folder.iterdir(), key=lambda path: (tidy(path.stem).casefold(), path.name)):
        if path.is_dir() and not _is_hidden(path):
            yield from _files_in(path, [*above, folder.resolve()])
        elif not path.name.endswith(EXPLAINED):
            yield path


def images_in(folder: Path) -> list[Path]:
    found = [*filter(_is_image, _files_in(folder))]
    if not found:
        raise InputError(f"There are no images in {folder}. Check the path.")
    return found


def listed(root: Path, faults: Faults, given: Sequence[Path]) -> tuple[pd.DataFrame, list[Path]]:
    """Return each image's `path`, `class` and `split`, and the tables that were not `given`."""
    files = [path.relative_to(root) for path in _files_in(root) if path not in given]
    images = [*filter(_is_image, files)]
    others = [root / file for file in files if not _is_image(file) and not _is_hidden(file)]
    tables = [file for file in others if file.suffix.lower() in TABLES]
    strays = (file.relative_to(root) for file in others if file not in tables)
    hidden = (file for file in files if _is_hidden(file))
    faults.notice("Passed over, as hidden or a system's own", hidden)
    faults.notice("Passed over, as not images by their endings", strays)
    if not images:
        raise InputError(
            f"There are no images in {root}. Unpack any archive, and put JPEG, PNG, TIFF or the "
            "like in a subfolder for each class."
        )
    filled = {folder for file in images for folder in file.parents}
    images = _originals(_without_nested_copies(root, images, faults), faults)
    tree: Tree = {}
    for file in images:
        branch = tree
        for name in file.parts:
            branch = branch.setdefault(name, {})
    homes = _homes(tree, faults)

    rows = []
    for file in images:
        home = next((parent for parent in file.parents if parent in homes), None)
        below = file.parts[len(home.parts) :] if home else file.parts[-2:]
        rows.append(
            (str(file), tidy(below[0]) if below[1:] else "", homes[home] if home else "train")
        )
    manifest = pd.DataFrame(rows, columns=["path", "class", "split"], dtype=object)
    manifest["class"] = one_spelling(manifest["class"], faults)
    if len({*manifest["class"]} - {""}) > 1:
        inside = {home / x.name for home in homes for x in (root / home).glob("*/")}
        empty = filterfalse(_is_hidden, sorted(inside - filled))
        faults.each(empty, "this class has no images. Fill or remove it.")
    return manifest, tables


def one_spelling(labels: pd.Series, faults: Faults) -> pd.Series:
    """Merge class names that differ only in letter case, as Windows and macOS do with folders."""
    merged = labels.groupby(labels.map(str.casefold)).transform("min")
    changes = labels + " as " + merged
    what = "Read as one class, as they differ only in letter case; rename one to keep them apart"
    faults.notice(what, changes[labels != merged].unique())
    return merged


def _without_nested_copies(root: Path, images: list[Path], faults: Faults) -> list[Path]:
    """Leave out any folder that only repeats, path by path, the folder that it lies in."""
    known = set(images)
    repeats: dict[Path, bool] = {}
    for file in images:
        for folder in file.parents[:-1]:
            if repeats.get(folder, True):
                twin = folder.parent / file.relative_to(folder)
                repeats[folder] = twin in known and filecmp.cmp(root / file, root / twin, False)
    copies = {folder for folder, repeated in repeats.items() if repeated}
    faults.notice("Passed over, as a copy of the folder that it lies in", sorted(copies))
    return [file for file in images if copies.isdisjoint(file.parents)]


def _originals(images: list[Path], faults: Faults) -> list[Path]:
    """Leave out each image that is named as a mask or a thumbnail of another one."""
    places = pd.Series([f"/{file.with_suffix('').as_posix()}".casefold() for file in images])
    marks = places.str.count(DERIVED)
    sources = places.str.replace(rf"{DERIVED}|/(images|photos)(?=/)", "", regex=True)
    derived = marks > marks.groupby(sources).transform("min")
    faults.notice(MASKS, compress(images, derived))
    return [*compress(images, ~derived)]


def _folders(tree: Tree) -> Tree:
    return {name: x for name, x in tree.items() if x and not UNLABELLED.fullmatch(key_of(name))}


def _wrapper(tree: Tree) -> str:
    """Return the name of the one folder in a tree, if it only holds the folders that matter."""
    name = next(iter(tree))
    return name if len(tree) == 1 and _folders(tree[name]) else ""


def _homes(tree: Tree, faults: Faults) -> dict[Path, str]:
    """Return the folders that hold the classes, and the split of each."""
    top = Path()
    while name := _wrapper(tree):
        if split_of(name) == "train" and len({*map(split_of, _folders(tree[name]))} - {""}) < 2:
            break
        top /= name
        tree = tree[name]
    folders = _folders(tree)
    splits = _splits(folders, faults)
    homes = {top / name: split for name, split in splits.items()} or {top: "train"}
    if splits and all(_wrapper(folders[name]) for name in splits):  # as in train/images/cat
        homes = {home / _wrapper(folders[home.name]): split for home, split in homes.items()}
    if homes != {Path(): "train"}:
        faults.notice(f"The classes are the folders in {some([f'{home}/' for home in homes], 9)}.")
    return homes


def _splits(folders: Tree, faults: Faults) -> dict[str, str]:
    """Return the folders that are splits. A class, too, may be called train."""
    named = {name: split_of(name) for name in folders if split_of(name)}
    inner = {name: set(_folders(branch)) for name, branch in folders.items()}
    others = [name for name in folders if name not in named]
    several = len(set(named.values())) > 1
    # Splits hold the same folders. So may the classes valid and invalid.
    mirrored = any(
        len(inner[name] & inner[other]) > 1
        for name in named
        for other in folders
        if other != name and (named[name] != "validation" or other in named)
    )
    trains = [name for name in named if named[name] == "train" and inner[name]]
    if not others:
        are_splits = several or mirrored or len(named) == 1
    else:
        # As in train/cat, train/dog, and a heap of images to predict.
        sorted_only = any(len(folders[name]) == len(inner[name]) > 1 for name in trains)
        heap = sorted_only and len(others) == 1 and not inner[others[0]]
        are_splits = mirrored or heap or (several and bool(trains))
    if are_splits:
        names = some(list(named))
        for name in others:
            faults.add(
                name,
                f"lies beside {names}. If these are splits, name them train, val and "
                "test, or move this one away. If they are classes, move them all into a new "
                "folder named train.",
                "beside",
            )
        if several and "train" not in named.values():
            faults.add(names, "no split is for training. Name one of them train.")
        return named
    if inner and all({"train"} < set(map(split_of, each)) for each in inner.values()):
        what = "have their splits inside the classes. Put train and test on top."
        faults.add(some(list(folders)), what)
    elif len(inner) > 1:
        shared = sorted(set.intersection(*inner.values()))
        if len(shared) > 1:
            faults.notice(
                f"Every class holds the folders {some(shared)}. If those are the classes, name "
                "the folders above them train, val and test."
            )
    return {}
