"""Turns a photo of any kind into upright sRGB pixels."""

import io
import math
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageCms
from torch import Tensor

from cctapp.images.bit_depth import eight_bits
from cctapp.images.decoding import array_of, deep_values, exif_value, has_pages, opened
from cctlib.data import Levels, is_pixels
from cctlib.errors import InputError
from cctlib.progress import warn

Photo = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
# By EXIF orientation: those whose rows are the columns, and the axes that are then reversed.
TRANSPOSED = (5, 6, 7, 8)
REVERSED: dict[object, list[int]] = {2: [1], 3: [0, 1], 4: [0], 6: [1], 7: [0, 1], 8: [0]}


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height, once the image is turned as its EXIF data says."""
    turned = exif_value(image, "Orientation") in TRANSPOSED
    # Pillow gives a TIFF's size as upright already.
    return (image.height, image.width) if turned and image.format != "TIFF" else image.size


def on_white(image: Image.Image, profile: bytes | None = None) -> Image.Image:
    """Convert any mode of 8 bits to RGB on white, and to sRGB if it has a colour `profile`."""
    colours = image.convert("RGB")
    if profile:
        with suppress(OSError, ImageCms.PyCMSError):  # a viewer ignores a bad profile too
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if not ImageCms.getProfileDescription(source).startswith("sRGB"):
                stored = image if image.mode in ("L", "CMYK") else colours
                srgb = ImageCms.createProfile("sRGB")
                colours = (
                    ImageCms.profileToProfile(stored, source, srgb, outputMode="RGB") or colours
                )
    if not image.has_transparency_data:
        return colours
    white = Image.new("RGB", image.size, "white")
    return Image.composite(colours, white, image.convert("RGBA").getchannel("A"))


def pixels(image: Image.Image, levels: Levels | None = None, managed: bool = False) -> Tensor:
    """Convert any mode to uint8 (3, height, width). `managed` applies its colour profile."""
    profile = image.info.get("icc_profile") if managed else None
    values = deep_values(image)
    if values is not None:
        shallow = Image.fromarray(eight_bits(values, levels))
        if image.mode == "RGBA":
            shallow.putalpha(image.getchannel("A"))
        image = shallow
    return torch.from_numpy(array_of(image, partial(on_white, profile=profile))).permute(2, 0, 1)


def upright(image: Image.Image, levels: Levels | None = None) -> Tensor:
    """Turn the photo upright. `ImageOps.exif_transpose` would fail on any odd EXIF field."""
    rows = pixels(image, levels, managed=True).permute(1, 2, 0)
    turn = exif_value(image, "Orientation")  # only now, as Pillow turns a TIFF when it loads it
    if turn in TRANSPOSED:
        rows = rows.transpose(0, 1)
    if turn in REVERSED:
        rows = rows.flip(REVERSED[turn])
    return rows.contiguous().permute(2, 0, 1)


def read_photo(photo: Photo, levels: Levels | None = None) -> Tensor:
    """Read a photo as a model does: uint8 (3, height, width), upright and in sRGB.

    Give a file's path, a PIL image or an array. For over 8 bits, give the model's `levels` too.
    """
    if isinstance(photo, str | os.PathLike):
        with opened(Path(photo).expanduser()) as image:
            if has_pages(image):
                warn(f"{photo} has several pages or frames. Only the first is used.")
            return upright(image, levels)
    if isinstance(photo, Image.Image):
        return _from_pillow(photo, levels)
    if isinstance(photo, np.ndarray) and photo.size and photo.dtype.kind in "uif":
        values = photo[..., 0] if photo.shape[2:] == (1,) else photo
        if values.ndim == 2 or values.shape[2:] in ((3,), (4,)):
            shallow = values if values.dtype == np.uint8 else eight_bits(values, levels)
            return pixels(Image.fromarray(shallow))
    if not isinstance(photo, Tensor) or not is_pixels(photo):
        raise InputError(
            "A photo is a file's path, a PIL image, an array (height, width) or (height, width, "
            "3), or a uint8 tensor (1 or 3, height, width)."
        )
    return photo.cpu()


def _from_pillow(image: Image.Image, levels: Levels | None) -> Tensor:
    """Once Pillow has loaded 16-bit colours, it has only their top 8 bits. The file has all."""
    file = getattr(image, "filename", "")
    if image.format in ("PNG", "TIFF") and os.path.isfile(file):
        with opened(Path(file)) as stored:
            unchanged = stored.tobytes() == image.tobytes()
        if unchanged:
            return read_photo(file, levels)
    found = upright(image, levels)
    white = (levels or {}).get("integers", (0, math.inf))[1]
    if image.mode.startswith("RGB") and 256 < white <= 2**14 and 0 < found.max() < white / 256:
        raise InputError(
            "Pillow has kept only the top 8 of this image's 16 bits, so it is nearly black. Pass "
            "its path, or an array."
        )
    return found
