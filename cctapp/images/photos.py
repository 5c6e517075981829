"""A user's photos, as files or in memory, each known by its content."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cctapp.images.decoding import opened
from cctapp.images.pixels import Photo, read_photo, upright
from cctapp.reading.listing import images_in
from cctlib.data import Images, Levels, is_pixels
from cctlib.errors import InputError


@dataclass(frozen=True, eq=False)
class Photos(Images):
    sources: Sequence[Photo]
    names: Sequence[str]
    stamps: Sequence[str]  # the digest of each file's bytes, when it was first read
    sizes: Sequence[tuple[int, int]]
    levels: Levels

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> Tensor:
        source = self.sources[index]
        if not isinstance(source, str | os.PathLike):
            return read_photo(source, self.levels).expand(3, -1, -1)
        content = Path(source).read_bytes()
        if hashlib.sha256(content).hexdigest() != self.stamps[index]:
            raise InputError(f"{source} has changed since it was read. Run the command again.")
        with opened(io.BytesIO(content), source) as image:
            return upright(image, self.levels)

    def name(self, index: int) -> str:
        return self.names[index]

    def file(self, index: int) -> Path:
        return Path(self.sources[index])  # type: ignore[arg-type]

    def key(self, index: int) -> str:
        return f"{self.stamps[index]} {self.levels}"

    def size(self, index: int) -> tuple[int, int]:
        return self.sizes[index]


def photos_in(given: Iterable[Any]) -> list[Photo]:
    """List each photo that is given, each folder's images, and the photos in each batch."""
    photos: list[Photo] = []
    for each in given:
        if isinstance(each, str | os.PathLike):
            folder = Path(each).expanduser()
            photos += map(str, images_in(folder) if folder.is_dir() else [each])
        elif isinstance(each, Iterable) and not _is_array(each):
            photos += photos_in(each)
        else:
            photos.append(each)
    return photos


def _is_array(value: object) -> bool:
    """Tell whether these are one photo's numbers, and not several photos'."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "uif":
        return is_pixels(value)
    return value.ndim < 3 or value.shape[2:] in ((1,), (3,), (4,))
