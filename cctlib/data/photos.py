"""Images that stay on disk until one is asked for."""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cctlib.data.decoding import array_of, deep_values, has_pages, opened, orientation
from cctlib.data.levels import Levels, eight_bits
from cctlib.errors import InputError
from cctlib.files import file_digest
from cctlib.progress import warn

Photo = str | os.PathLike[str] | Image.Image | Tensor
# By EXIF orientation: those whose rows are the columns, and the axes that are then reversed.
TRANSPOSED = (5, 6, 7, 8)
REVERSED: dict[object, list[int]] = {2: [1], 3: [0, 1], 4: [0], 6: [1], 7: [0, 1], 8: [0]}


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height, once the image is turned as its EXIF data says."""
    turned = orientation(image) in TRANSPOSED
    # Pillow gives a TIFF's size as upright already.
    return (image.height, image.width) if turned and image.format != "TIFF" else image.size


def on_white(image: Image.Image) -> Image.Image:
    """RGB, from any mode of 8 bits."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def pixels(image: Image.Image, levels: Levels | None = None) -> Tensor:
    """uint8 (3, height, width), from any mode. What is transparent becomes white."""
    if (values := deep_values(image)) is not None:
        shallow = Image.fromarray(eight_bits(values, levels))
        if image.mode == "RGBA":
            shallow.putalpha(image.getchannel("A"))
        image = shallow
    return torch.from_numpy(array_of(image, on_white)).permute(2, 0, 1)


def _upright(image: Image.Image, levels: Levels | None) -> Tensor:
    """`ImageOps.exif_transpose` would rewrite all the EXIF data, and fail on any odd field."""
    rows = pixels(image, levels).permute(1, 2, 0)
    turn = orientation(image)  # only now, as Pillow turns a TIFF when it loads it
    if turn in TRANSPOSED:
        rows = rows.transpose(0, 1)
    if turn in REVERSED:
        rows = rows.flip(REVERSED[turn])
    return rows.contiguous().permute(2, 0, 1)


def is_pixels(image: object) -> bool:
    return (
        isinstance(image, Tensor)
        and image.dtype == torch.uint8
        and image.ndim == 3
        and len(image) in (1, 3)
        and image.numel() > 0
    )


def as_pixels(photo: Photo, levels: Levels | None = None) -> Tensor:
    """A user's photo, turned upright as its EXIF data says. `levels` are a model's."""
    if isinstance(photo, str | os.PathLike):
        with opened(Path(photo).expanduser()) as image:
            if has_pages(image):
                warn(f"{photo} has several pages or frames. Only the first is used.")
            return _upright(image, levels)
    if isinstance(photo, Image.Image):
        return _upright(photo, levels)
    if not is_pixels(photo):
        raise InputError(
            "A photo is a file's path, a PIL image, or a uint8 tensor (1 or 3, height, width). "
            "Wrap a NumPy array in PIL.Image.fromarray."
        )
    return photo.cpu()


def corners(box: Sequence[float], height: int, width: int) -> tuple[int, int, int, int]:
    """x, y, width, height -> left, top, right, bottom, cut to the image."""
    try:
        x, y, wide, high = map(float, box)
        left, top = max(math.floor(x), 0), max(math.floor(y), 0)
        right, bottom = min(math.ceil(x + wide), width), min(math.ceil(y + high), height)
        if min(wide, high, right - left, bottom - top) > 0:
            return left, top, right, bottom
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"The box {box!r} covers none of the {width} x {height} px photo. Give x, y, width and "
        "height in pixels."
    )


class ImageFiles:
    """Files under `root`. Published annotations ignore EXIF rotation; a user's are `upright`.

    A user's also have `levels`, and `contents`: for each, a short digest of its pixels.
    """

    def __init__(
        self,
        root: Path,
        names: Iterable[str],
        upright: bool = False,
        levels: Levels | None = None,
        contents: Iterable[str] = (),
    ) -> None:
        self.root = root
        self.upright = upright
        self.levels = levels or {}
        self.contents = tuple(contents)
        # One block of bytes: a list of strings would be copied into every loader process.
        self._names = np.array([os.fsencode(name) for name in names])

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Tensor:
        with opened(self.file(index)) as image:
            return _upright(image, self.levels) if self.upright else pixels(image)

    def under(self, levels: Levels) -> "ImageFiles":
        """The same files, as a model with these levels sees them."""
        names = map(os.fsdecode, self._names)
        return ImageFiles(self.root, names, self.upright, self.levels | levels, self.contents)

    def file(self, index: int) -> Path:
        return self.root / os.fsdecode(self._names[index])

    def size(self, index: int) -> tuple[int, int]:
        """Height and width, from the header alone."""
        with opened(self.file(index)) as image:
            width, height = upright_size(image) if self.upright else image.size
        return height, width

    @cached_property
    def file_digests(self) -> list[str]:
        """Of each file's bytes."""
        return [file_digest(self.file(index))[:32] for index in range(len(self))]

    @cached_property
    def digests(self) -> tuple[bytes, bytes]:
        """Of the names and lengths, which hold in any copy; and of those and the times of writing.

        Neither reads the pixels, as ImageNet's take an hour to read.
        """
        portable = hashlib.sha256(repr(self.levels).encode() if self.levels else b"")
        local = portable.copy()
        for index, name in enumerate(self._names):
            try:
                stat = self.file(index).stat()
            except FileNotFoundError as error:
                raise InputError(
                    f"{error.filename} is listed in the data set, and is missing. Unpack the "
                    "archive again."
                ) from None
            portable.update(b"%s %d\n" % (name, stat.st_size))
            local.update(b"%s %d %d\n" % (name, stat.st_size, stat.st_mtime_ns))
        return portable.digest(), local.digest()
