"""A published data set's images, each of which is read from its file when it is asked for."""

import hashlib
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from cctapp.images.decoding import opened
from cctapp.images.pixels import pixels
from cctlib.data import Images
from cctlib.errors import InputError


class ImageFiles(Images):
    """The annotations ignore EXIF rotation, and so do we."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        self.root = root
        # One block of bytes: a list of strings would be copied into every loader process.
        self._names = np.array([os.fsencode(name) for name in names])

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Tensor:
        with opened(self.file(index)) as image:
            return pixels(image)

    def name(self, index: int) -> str:
        return os.fsdecode(self._names[index])

    def file(self, index: int) -> Path:
        return self.root / self.name(index)

    def key(self, index: int) -> str:
        """Name an image by its length and date, as ImageNet's pixels take an hour to read."""
        stat = self._stat(index)
        return f"{self._names[index]!r} {stat.st_size} {stat.st_mtime_ns}"

    def size(self, index: int) -> tuple[int, int]:
        """Return the height and width, from the header alone."""
        with opened(self.file(index)) as image:
            return image.height, image.width

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest of the files' names and lengths, which hold in any copy."""
        lines = (b"%s %d\n" % (name, self._stat(n).st_size) for n, name in enumerate(self._names))
        return hashlib.sha256(b"".join(lines)).digest()

    def _stat(self, index: int) -> os.stat_result:
        try:
            return self.file(index).stat()
        except FileNotFoundError as error:
            raise InputError(
                f"{error.filename} is listed in the data set, and is missing. Unpack the archive "
                "again."
            ) from None
