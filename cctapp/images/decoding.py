"""Opens an image file, and takes its numbers out of Pillow without copying the whole of it."""

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from cctlib.errors import InputError

MOST_PIXELS = 100_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "JPEG2000", "BMP", "GIF", "TIFF", "PPM")
STRIP = 2**22  # pixels that are converted at a time
LARGE = 30_000_000  # pixels; threads take turns with such images, to spare memory
_TURN = threading.RLock()
# What Pillow and its plugins raise on a damaged file.
DAMAGE = (OSError, SyntaxError, ValueError, EOFError, TypeError, RuntimeError, struct.error)
# Pillow's names for packings. It keeps the high bytes of 16-bit colour; the other order, the low.
OTHER_ORDER = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB")
}
# libtiff gives these in this machine's byte order, and Pillow takes them for the file's.
NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


@cache
def _formats() -> list[str]:
    """Set Pillow up on first use, and list the formats that it can read."""
    Image.init()
    with suppress(ImportError):  # the paper's data sets need neither plugin
        import pillow_avif  # noqa: F401
        import pillow_heif

        pillow_heif.register_heif_opener()
    if Image.MAX_IMAGE_PIXELS:  # above which it warns
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
    # Pillow can unpack NumPy's default floats, but does not list them among the kinds of TIFF.
    TiffImagePlugin.OPEN_INFO.setdefault((b"II", 1, (3,), 1, (64,), ()), ("F", "F;64F"))
    return [each for each in FORMATS if each in Image.OPEN]


@contextmanager
def opened(file: Path | BinaryIO, name: object = None) -> Iterator[Image.Image]:
    """Open an image, reading only its header. Damage becomes an `InputError`."""
    name = name or file
    try:
        with Image.open(file, formats=_formats()) as image:
            count = image.width * image.height
            if count > MOST_PIXELS:
                raise Image.DecompressionBombError
            with _TURN if count > LARGE else nullcontext():
                yield image
    except FileNotFoundError:
        raise InputError(f"There is no image at {name}. Check the path.") from None
    except Image.DecompressionBombError:
        limit = f"{MOST_PIXELS // 10**6} megapixels"
        raise InputError(f"Cannot use {name}, which is over {limit}. Shrink it.") from None
    except MemoryError:
        raise InputError(f"There is not enough memory to read {name}. Shrink it.") from None
    except UnidentifiedImageError:
        raise InputError(
            f"Cannot read {name} as an image: it is damaged, or of a kind that is not read, such "
            "as camera raw or a TIFF of colour floats. Replace it, or convert it to PNG."
        ) from None
    except DAMAGE as error:
        reason = str(error).strip()
        raise InputError(f"Cannot read {name} as an image ({reason}). Replace it.") from error


def exif_value(image: Image.Image, tag: str) -> object:
    """Return an EXIF tag's value. As in a photo viewer, data that makes no sense is ignored."""
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        return image.getexif().get(ExifTags.Base[tag])
    return None


def has_pages(image: Image.Image) -> bool:
    """Tell whether there are several pages. A JPEG's preview or depth map is no page."""
    return image.format != "MPO" and getattr(image, "is_animated", False)


def array_of(
    image: Image.Image, convert: Callable[[Image.Image], Image.Image] = lambda strip: strip
) -> np.ndarray:
    """Return `np.array(convert(image))`, made a strip at a time."""
    image.load()
    width, height = image.size
    step = max(1, STRIP // width)
    for top in range(0, height, step):
        strip = np.asarray(convert(image.crop((0, top, width, min(top + step, height)))))
        if top == 0:
            whole = np.empty((height, *strip.shape[1:]), strip.dtype)
        whole[top : top + step] = strip
    return whole


def deep_values(image: Image.Image) -> np.ndarray | None:
    """Return the values of an image that is not yet loaded, if they have over 8 bits."""
    packings = {_packing(tile) for tile in getattr(image, "tile", [])}
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, ())
    if image.mode.startswith(("I", "F")):
        if getattr(image, "use_load_libtiff", False):
            _repack(image, NATIVE)
        values = array_of(image)
        # Pillow inverts a TIFF whose zero is white, but only if it has 8 bits or fewer.
        negative = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        return 2 ** bits[0] - 1 - values if negative and values.dtype.kind == "u" else values
    if "R" in packings and 16 in bits:  # Pillow would give noise
        raise ValueError("its 16-bit colours are in separate planes, not pixel by pixel")
    if not packings & OTHER_ORDER.keys():
        return None
    values = _low_bytes(image).astype(np.uint16)
    values += array_of(image)[..., :3] * np.uint16(256)
    return values


def _packing(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _repack(image: Any, packings: dict[str, str]) -> None:
    for n, tile in enumerate(image.tile):
        new = packings.get(_packing(tile))
        if new:
            args = (new, *tile.args[1:]) if isinstance(tile.args, tuple) else new
            image.tile[n] = tile._replace(args=args)


def _low_bytes(image: Any) -> np.ndarray:
    with Image.open(image.fp, formats=[image.format]) as again:
        again.seek(image.tell())
        _repack(again, OTHER_ORDER)
        return array_of(again)[..., :3]
