"""Finds the image that a table's row is about."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pandas as pd

from cctapp.reading.faults import Faults
from cctapp.reading.words import split_of, tidy, whole
from cctlib.errors import InputError

Parts = tuple[str, ...]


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
        self._spellings |= {name: name for name in self.classes}
        self._whole: dict[Parts, list[int]] = defaultdict(list)
        self._ending: dict[Parts, list[int]] = defaultdict(list)
        for image, path in self.paths.items():
            for parts in {parts_of(path), parts_of(os.path.splitext(path)[0])}:
                self._whole[parts].append(image)
                for start in range(1, len(parts)):
                    self._ending[parts[start:]].append(image)

    def images(self, path: str) -> list[int]:
        """Those whose path ends as `path` does, or the other way round."""
        for asked in parts_of(path), parts_of(unquote(whole(path))):
            shorter = (self._whole.get(asked[start:], ()) for start in range(len(asked)))
            if found := [x for each in shorter for x in each] + self._ending.get(asked, []):
                break
        return found

    def label(self, name: str) -> str:
        """The class's own spelling; empty if there is no such class."""
        spellings = (name, whole(name), name.casefold())
        return next((self._spellings[x] for x in spellings if x in self._spellings), "")

    def names(self, cell: str) -> bool:
        return bool(self.images(cell) or self.label(tidy(cell)))

    def image_of(self, names: Parts, label: str, split: str) -> int:
        """The one image that has all these `names`, and is in the folder `label` if that is set."""
        found = self.images(names[0])
        if not found:
            raise InputError(
                f"there is no image {names[0]!r} in the folder. Correct or remove the row."
            )
        for name in names[1:]:
            if not (found := [x for x in found if x in self.images(name)]):
                what = f"{names[0]!r} and {name!r} are not one image."
                raise InputError(f"{what} Correct one, or choose with --image-column.")
        if label and not (found := [x for x in found if self.labels[x] == label]):
            raise InputError(f"{names[0]!r} is not in the class {label!r}. Correct one of them.")
        written = "/" + names[0].replace("\\", "/")
        found = [x for x in found if self.labels[x]] or found
        found = [x for x in found if self.splits[x] == split] or found
        found = [
            x for x in found if written.endswith(f"/{tidy(Path(self.paths[x]).name)}")
        ] or found
        if len(found) > 1:
            what = f"{names[0]!r} may be {self.paths[found[0]]} or {self.paths[found[1]]}."
            raise InputError(f"{what} Give its path from the folder.")
        return found[0]


def matched(rows: pd.DataFrame, finder: Finder, root: Path, faults: Faults) -> pd.DataFrame:
    """The rows that are about this folder, each with its `image`; that is -1 in a class's row.

    `rows` has the `names` of its image, the `folder` of its class, and its `split`.
    """
    own = split_of(root.name, alone=True)
    image_of = cache(finder.image_of)  # a long table names an image many times
    images = {}
    elsewhere = []
    for where, names, label, split in rows[["names", "folder", "split"]].itertuples():
        try:
            images[where] = image_of(names, label, split) if names else -1
        except InputError as error:
            splits = {split_of(x, alone=True) for x in (*parts_of(names[0])[:-1], split)} - {""}
            if own and splits and own not in splits:
                elsewhere.append(where)
            else:
                faults.add(where, str(error), str(error).rpartition(". ")[2])
    rows = rows.loc[[*images]].assign(image=[*images.values()])
    outside = _namesakes(rows[rows.image >= 0], finder, root, faults)
    faults.notice("Passed over, as rows about another folder or split", [*elsewhere, *outside])
    if elsewhere + outside and len(rows) == len(outside):
        faults.add(
            root, "no row of the table is about this folder. Check that they belong together."
        )
    return rows.drop(outside)


def _namesakes(rows: pd.DataFrame, finder: Finder, root: Path, faults: Faults) -> list[str]:
    """Rows about a file outside the folder, as test/cat/1.jpg is to train/cat/1.jpg."""
    fronts = {  # what each row's path has in front of its image's
        where: max(map(parts_of, names), key=len)[: -len(parts_of(finder.paths[image]))]
        for where, names, image in rows[["names", "image"]].itertuples()
    }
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
        named = split_of(front[-1], alone=True) if front else split * (image in claimed)
        if sibling or (own and named not in ("", own)):
            outside.append(where)
        elif front and first.setdefault(image, front)[-1] != front[-1]:
            what = f"this and an earlier row would both be {finder.paths[image]}."
            faults.add(where, f"{what} Pass the folder that holds both.", "namesake")
    return outside
