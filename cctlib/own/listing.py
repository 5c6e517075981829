"""Which files of a user's folder are its images, and what their places say of class and split."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cctlib.data.levels import Extent
from cctlib.errors import InputError
from cctlib.own.faults import Faults, some

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"}
SUFFIXES |= {".jp2", ".j2k", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
# Photos that cannot be read. They are faults, where any other file is passed over.
SUFFIXES |= {".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
EXPLAINED = ".explained.png"  # ends the name of a figure from `cctlib explain`
SYSTEM = {"__MACOSX", "@eaDir", "@__thumb", "@Recycle", "#recycle", "$RECYCLE.BIN"}
# As in train, Training, trainval, TestData or seg_test.
SPLIT = re.compile(
    r"(?<![a-z])(train|test|val)(ing|id|idation|idate|val)?[ _-]?(data|images)?(set)?(?![a-z])"
)
# As in 7_mask.png, thumb-7.jpg or masks/7.png.
WORDS = r"(masks?|seg|segmentations?|gt|thumbs?|thumbnails?)"
DERIVED = re.compile(rf"[ _.-]{WORDS}([ _-]?\d)?$|^{WORDS}[ _.-]|^_?{WORDS}$")


class Item(NamedTuple):
    file: Path  # from the folder
    label: str  # empty if it has no class
    split: str
    size: tuple[int, int] = (0, 0)  # width and height when upright
    digest: bytes = b""  # of the pixels; empty if the image is left out
    extent: Extent | None = None  # of its values, if they have over 8 bits


@lru_cache(maxsize=4096)  # most of a table's cells are the same few words
def tidy(name: str) -> str:
    """One spelling: macOS stores accents apart from their letters, and people add spaces."""
    readable = name.encode(errors="surrogateescape").decode(errors="replace")
    return " ".join(unicodedata.normalize("NFC", readable).split())


def split_of(name: str, whole: bool = False) -> str:
    """The split that a name speaks of, if any. `whole`: and it says nothing else."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    found = SPLIT.fullmatch(words) if whole else SPLIT.search(words)
    return found[1].replace("val", "validation") if found else ""


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in SYSTEM


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not _is_hidden(path)


def _files_in(folder: Path, above: Sequence[Path] = ()) -> Iterator[Path]:
    """At any depth, in the order of their names. A hidden folder counts as one file."""
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}. Check the path.")
    if folder.resolve() in above:  # a link may loop
        return
    for path in sorted(folder.iterdir(), key=lambda path: (tidy(path.stem).casefold(), path.name)):
        if path.is_dir() and not _is_hidden(path):
            yield from _files_in(path, [*above, folder.resolve()])
        else:
            yield path


def images_in(folder: Path, above: Sequence[Path] = ()) -> Iterator[Path]:
    """At any depth, in the order of their names."""
    return filter(_is_image, _files_in(folder, above))


def photos_in(paths: Sequence[str | Path]) -> list[str]:
    """Each file as it was typed, and each folder's images, less the figures of `explain`."""
    files = []
    for path in paths:
        if not (folder := Path(path).expanduser()).is_dir():
            files.append(str(path))
            continue
        found = [str(file) for file in images_in(folder) if not file.name.endswith(EXPLAINED)]
        if not found:
            raise InputError(f"There are no images in {folder}. Check the path.")
        files += found
    return files


def listed(root: Path, faults: Faults, tables: Sequence[Path] = ()) -> list[Item]:
    """The images, none of them opened yet. With no split folders, all are of the split train."""
    images, others = [], []
    for path in _files_in(root):
        file = path.relative_to(root)
        if _is_image(file):
            images.append(file)
        elif _is_hidden(file):
            faults.notice("Passed over, as hidden or a system's own", file)
        elif path not in tables:
            others.append(tidy(str(file)))
            faults.notice("Passed over, as not images by their endings", file)
    if not images:
        found = f" It has {some(others)}." if others else ""
        raise InputError(
            f"There are no images in {root}.{found} Put JPEG, PNG, TIFF or the like in a subfolder "
            "for each class."
        )
    files = _originals(images, faults)
    tree: Tree = {}
    for file in files:
        branch = tree
        for name in file.parts:
            branch = branch.setdefault(name, {})
    homes = _homes(tree, faults)

    items = []
    for file in files:
        home = next((parent for parent in file.parents if parent in homes), None)
        below = file.parts[len(home.parts) :] if home else ()
        label = tidy(below[0]) if len(below) > 1 else ""
        items.append(Item(file, label, homes[home] if home else "train"))
    if len({item.label for item in items} - {""}) > 1:
        _check_filled(root, list(homes), images, faults)
    return items


def _originals(images: list[Path], faults: Faults) -> list[Path]:
    """Less each mask or thumbnail, by its name, of an image that is there too."""
    places = [tuple(name.casefold() for name in file.with_suffix("").parts) for file in images]
    known = set(places)
    kept = []
    for file, place in zip(images, places, strict=True):
        *folders, stem = place
        homes = [folders]
        for n, folder in enumerate(folders):
            if re.fullmatch(f"_?{WORDS}", folder):
                homes += [[*folders[:n], *other, *folders[n + 1 :]] for other in ([], ["images"])]
        sources = {(*home, name) for home in homes for name in (stem, DERIVED.sub("", stem))}
        sources.remove(place)
        if sources & known:
            faults.notice("Passed over, as masks or thumbnails of other images", file)
            continue
        if sources:
            faults.notice("Read as images, though named like masks or thumbnails", file)
        kept.append(file)
    return kept


# A folder's entries by name. An image is an empty one.
Tree = dict[str, "Tree"]


def _folders(tree: Tree) -> Tree:
    return {name: branch for name, branch in tree.items() if branch}


def _wrapper(tree: Tree) -> str:
    """The name of the one folder in it, if that only holds the folders that matter."""
    name = next(iter(tree))
    return name if len(tree) == 1 and _folders(tree[name]) else ""


def _homes(tree: Tree, faults: Faults) -> dict[Path, str]:
    """The folders that hold the classes, and the split of each."""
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
    """Those that are splits; or none, if they are classes, one of which may be called train."""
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
        for name in others:
            faults.add(
                name,
                f"lies beside {some(list(named))}. If these are splits, name them train, val and "
                "test, or move this one away. If they are classes, move them all into a new "
                "folder named train.",
                "beside",
            )
        if several and "train" not in named.values():
            faults.add(some(list(named)), "no split is for training. Name one of them train.")
        return named
    if inner and all({"train"} < set(map(split_of, names)) for names in inner.values()):
        what = "have their splits inside the classes. Put train and test on top."
        faults.add(some(list(folders)), what)
    elif len(inner) > 1 and len(shared := set.intersection(*inner.values())) > 1:
        faults.notice(
            f"Every class holds the folders {some(sorted(shared))}. If those are the classes, name "
            "the folders above them train, val and test."
        )
    return {}


def _check_filled(root: Path, homes: list[Path], images: list[Path], faults: Faults) -> None:
    filled = {folder for file in images for folder in file.parents}
    for path in sorted(path for home in homes for path in (root / home).iterdir()):
        folder = path.relative_to(root)
        if folder not in filled and path.is_dir() and not _is_hidden(path):
            faults.add(folder, "this class has no images. Fill or remove it.")
