"""The feature cache of a user's folder, in which each image has a file of its own."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cctlib.data.photos import ImageFiles
from cctlib.files import cache_dir, digest, write_bytes
from cctlib.progress import bar
from cctlib.training.features import FeatureCache


@dataclass(frozen=True)
class Rows:
    """Is indexed as `FeatureCache`'s array is: by images, and then by their first tokens."""

    files: list[Path]
    shape: tuple[int, int, int]

    def __getitem__(self, index: Any) -> np.ndarray:
        ids, tokens = index if isinstance(index, tuple) else (index, slice(None))
        _, length, dim = self.shape
        count = (tokens.stop or length) * dim
        rows = [np.fromfile(self.files[n], np.float16, count).reshape(-1, dim) for n in ids]
        return np.stack(rows)


class ImageCache(FeatureCache):
    """A file is named by its image's bytes, and holds the tokens and then their checksum."""

    @property
    def _images(self) -> ImageFiles:
        assert isinstance(self.data.images, ImageFiles)
        return self.data.images

    @property
    def folder(self) -> Path:
        key = self._key | {"data": self._images.levels, "pool": self.pool}
        return cache_dir() / "features" / f"images-{digest(key)}"

    @cached_property
    def files(self) -> list[Path]:
        folder = self.folder
        return [folder / f"{name}.f16" for name in self._images.file_digests]

    def missing(self, ids: Tensor | None = None) -> list[int]:
        """The images that are still to be computed, or are damaged."""
        wanted = range(len(self.data)) if ids is None else ids.tolist()
        return [n for n in wanted if not self._holds(n)]

    def untouched(self, ids: Tensor) -> int:
        return sum(not self.files[n].exists() for n in ids.tolist())

    def open(self, ids: Tensor | None = None) -> Any:
        missing = self.missing(ids)
        waiting = iter(missing)
        with bar("features", len(missing), "image") as shown:
            for tokens in self.compute(missing):
                for row in self._rows(tokens):
                    content = row.numpy().tobytes()
                    write_bytes(self.files[next(waiting)], content + _checksum(content))
                    shown.update()
        return Rows(self.files, self.shape)

    def _holds(self, start: int) -> bool:
        content = self.files[start].read_bytes() if self.files[start].exists() else b""
        return content[self._row_bytes :] == _checksum(content[: self._row_bytes])


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
