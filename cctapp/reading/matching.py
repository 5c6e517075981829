"""Finds the image that a table's row is about."""

import os
from collections import defaultdict
from functools import cache
from itertools import chain
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote, urlsplit

import pandas as pd

from cctapp.reading.faults import Faults
from cctapp.reading.words import split_of, tidy, whole

Parts = tuple[str, ...]


class NoMatchError(Exception):
    """A row does not name just one image. Its arguments are the cause and the remedy."""


def parts_of(path: str) -> Parts:
    path = unquote(urlsplit(path).path) if "://" in path and "[" not in path else path
    names = (tidy(name).casefold() for name in path.replace("\\", "/").split("/"))
    return tuple(name for name in names if name not in ("", "."))


class Finder:
    """Looks names up in a manifest."""

    def __init__(self, manifest: pd.DataFrame) -> None:
        self.paths = manifest.path.to_dict()
        self.labels = manifest["class"].to_dict()
        self.splits = manifest.split.to_dict()
        self.classes = sorted({*self.labels.values()} - {""})
        self._spellings = {name.casefold(): name for name in self.classes}
        self._whole: dict[Parts, list[int]] = defaultdict(list)
        self._ending: dict[Parts, list[int]] = defaultdict(list)
        for image, path in self.paths.items():
            for parts in {parts_of(path), parts_of(os.path.splitext(path)[0])}:
                self._whole[parts].append(image)
                for start in range(1, len(parts)):
                    self._ending[parts[start:]].append(image)

    def images(self, path: str) -> list[int]:
        """Return the images whose path ends as `path` does, or the other way round."""
        for asked in parts_of(path), parts_of(unquote(whole(path))):
            shorter = (self._whole.get(asked[start:], ()) for start in range(len(asked)))
            found = [*chain(*shorter, self._ending.get(asked, ()))]
            if found:
                break
        return found

    def label(self, name: str) -> str:
        """Return the class's own spelling, or the empty string if there is no such class."""
        return self._spellings.get(name.casefold()) or self._spellings.get(whole(name), "")

    def names(self, cell: str) -> bool:
        return bool(self.images(cell) or self.label(tidy(cell)))

    def image_of(self, names: Parts, label: str, split: str) -> int:
        """Return the one image that has all these `names`, in the folder `label` if that is set."""
        first, *others = names
        found = self.images(first)
        if not found:
            what = f"there is no image {first!r} in the folder."
            raise NoMatchError(what, "Correct or remove the row.")
        for name in others:
            found = [x for x in found if x in self.images(name)]
            if not found:
                what = f"{first!r} and {name!r} are not one image."
                raise NoMatchError(what, "Correct one, or choose with --image-column.")
        found = [x for x in found if label in ("", self.labels[x])]
        if not found:
            raise NoMatchError(f"{first!r} is not in the class {label!r}.", "Correct one of them.")
        # Of namesakes, prefer one with a class, then one in the split, then the exact spelling.
        exact = PureWindowsPath(first).name
        found = [x for x in found if self.labels[x]] or found
        found = [x for x in found if self.splits[x] == split] or found
        found = [x for x in found if tidy(Path(self.paths[x]).name) == exact] or found
        if len(found) > 1:
            what = f"{first!r} may be {self.paths[found[0]]} or {self.paths[found[1]]}."
            raise NoMatchError(what, "Give its path from the folder.")
        return found[0]


def matched(rows: pd.DataFrame, finder: Finder, root: Path, faults: Faults) -> pd.DataFrame:
    """Return the rows about this folder, each with its `image`, which is -1 in a class's row.

    `rows` has the `names` of its image, the `folder` of its class, and its `split`.
    """
    own = split_of(root.name, alone=True)
    image_of = cache(finder.image_of)  # a long table names an image many times
    images = {}
    elsewhere = []
    for where, names, label, split in rows[["names", "folder", "split"]].itertuples():
        try:
            images[where] = image_of(names, label, split) if names else -1
        except NoMatchError as error:
            splits = {split_of(x, alone=True) for x in (*parts_of(names[0])[:-1], split)} - {""}
            if own and splits and own not in splits:
                elsewhere.append(where)
            else:
                what, remedy = error.args
                faults.add(where, f"{what} {remedy}", kind=remedy)
    rows = rows.loc[[*images]].assign(image=[*images.values()])
    outside = _namesakes(rows[rows.image >= 0], finder, root, faults)
    faults.notice("Passed over, as rows about another folder or split", [*elsewhere, *outside])
    if elsewhere + outside and len(rows) == len(outside):
        faults.add(
            root, "no row of the table is about this folder. Check that they belong together."
        )
    return rows.drop(outside)


def _namesakes(rows: pd.DataFrame, finder: Finder, root: Path, faults: Faults) -> list[str]:
    """Return the rows about a file outside the folder, as test/1.jpg is to train/1.jpg."""
    fronts = {  # what each row's path has in front of its image's
        where: max(map(parts_of, names), key=len)[: -len(parts_of(finder.paths[image]))]
        for where, names, image in rows[["names", "image"]].itertuples()
    }
    # How many folders at the end of each front are also at the end of the root's path.
    home = parts_of(str(root))[::-1]
    agrees = {x: len(os.path.commonprefix([x[::-1], home])) for x in {*fronts.values()}}
    best = max(agrees, key=agrees.__getitem__, default=())
    own = split_of(root.name, alone=True)
    claimed = {*rows.image[rows.split == own]} if own else set()
    outside = []
    first: dict[int, Parts] = {}
    for where, image, split in rows[["image", "split"]].itertuples():
        front = fronts[where]
        sibling = len(front) == len(best) and agrees[front] < agrees[best]
        named = split if image in claimed else ""
        if front:
            named = split_of(front[-1], alone=True)
        if sibling or (own and named not in ("", own)):
            outside.append(where)
        elif front and first.setdefault(image, front)[-1] != front[-1]:
            what = f"this and an earlier row would both be {finder.paths[image]}."
            faults.add(where, f"{what} Pass the folder that holds both.", "namesake")
    return outside
