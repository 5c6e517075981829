"""Images that stay on disk until one is asked for."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from cctlib.errors import InputError

Photo = str | os.PathLike[str] | Image.Image | Tensor
MOST_PIXELS = 100_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
TOO_LARGE = f"is over {MOST_PIXELS // 10**6} megapixels. Shrink it."


@contextmanager
def opened(file: Path | BinaryIO, name: object = None) -> Iterator[Image.Image]:
    """An image of which only the header is read so far. Damage becomes an `InputError`."""
    name = name or file
    Image.init()
    try:
        with Image.open(file, formats=[each for each in FORMATS if each in Image.OPEN]) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except FileNotFoundError:
        raise InputError(f"There is no image at {name}. Check the path.") from None
    except Image.DecompressionBombError:
        raise InputError(f"Cannot use {name}, which {TOO_LARGE}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "it is damaged, or not JPEG, PNG, WebP or the like" if unknown else error
        raise InputError(f"Cannot read {name} as an image ({reason}). Replace it.") from error


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height, once the image is turned as its EXIF data says."""
    turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    # Pillow gives a TIFF's size as upright already.
    return (image.height, image.width) if turned and image.format != "TIFF" else image.size


def pixels(image: Image.Image) -> Tensor:
    """uint8 (3, height, width), from any mode. What is transparent becomes white."""
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return pil_to_tensor(image.convert("RGB"))


def is_pixels(image: object) -> bool:
    return (
        isinstance(image, Tensor)
        and image.dtype == torch.uint8
        and image.ndim == 3
        and len(image) in (1, 3)
        and image.numel() > 0
    )


def as_pixels(photo: Photo) -> Tensor:
    """A user's photo, turned upright as its EXIF data says."""
    if isinstance(photo, str | os.PathLike):
        with opened(Path(photo).expanduser()) as image:
            return as_pixels(image)
    if isinstance(photo, Image.Image):
        return pixels(ImageOps.exif_transpose(photo))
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
    """Files under `root`. Published annotations ignore EXIF rotation; a user's are `upright`."""

    def __init__(self, root: Path, names: Iterable[str], upright: bool = False) -> None:
        self.root, self.upright = root, upright
        # One block of bytes: a list of strings would be copied into every loader process.
        self._names = np.array([os.fsencode(name) for name in names])

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Tensor:
        with opened(self.file(index)) as image:
            return as_pixels(image) if self.upright else pixels(image)

    def file(self, index: int) -> Path:
        return self.root / os.fsdecode(self._names[index])

    def size(self, index: int) -> tuple[int, int]:
        """Height and width, from the header alone."""
        with opened(self.file(index)) as image:
            width, height = upright_size(image) if self.upright else image.size
        return height, width

    @cached_property
    def digests(self) -> tuple[bytes, bytes]:
        """Of the names and lengths, which hold in any copy; and of those and the times of writing.

        Neither reads the pixels, as ImageNet's take an hour to read.
        """
        portable, local = hashlib.sha256(), hashlib.sha256()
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
