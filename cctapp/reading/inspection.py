"""Opens each image once, for all that the reader needs to know of it."""

import hashlib
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from cctapp.images.bit_depth import Extent, extent_of
from cctapp.images.decoding import array_of, deep_values, exif_value, has_pages, opened
from cctapp.images.pixels import Photo, on_white, read_photo, upright_size
from cctlib.errors import InputError
from cctlib.files import file_digest

THUMBNAIL = 64  # pixels a side
TINT = 6  # levels by which the channels of a grey photo may differ


class Facts(NamedTuple):
    error: str = ""  # why it cannot be used
    digest: str = ""  # of its pixels
    stamp: str = ""  # of its file's bytes
    width: int = 0  # this and the next when upright
    height: int = 0
    format: str = ""  # this and the next three are empty for a photo that is not a file
    mode: str = ""  # Pillow's, such as RGB or L
    camera: str = ""  # its model, from the EXIF data
    quantisation: float = 0  # a JPEG's mean step, which grows as its quality falls
    extent: Extent | None = None  # of its values, if they have over 8 bits
    paged: bool = False
    grey: bool = False
    flat: bool = False  # it has hardly more than two shades, as a mask has
    thumbnail: np.ndarray | None = None  # grey


def inspected(photos: list[Photo]) -> pd.DataFrame:
    """Return a row of `Facts` for each photo."""
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        warnings.filterwarnings("ignore", module="PIL")  # of odd EXIF data, and of large images
        return pd.DataFrame(pool.map(_facts, photos), columns=Facts._fields)


def _facts(photo: Photo) -> Facts:
    if not isinstance(photo, str | os.PathLike):
        extent = None
        if isinstance(photo, np.ndarray | Image.Image) and np.asarray(photo).itemsize > 1:
            extent = extent_of(np.asarray(photo))
        values = np.asarray(photo) if extent else read_photo(photo).permute(1, 2, 0).numpy()
        facts = _of_values(np.ascontiguousarray(values), extent)
        return facts._replace(stamp=facts.digest, width=values.shape[1], height=len(values))
    try:
        with opened(Path(photo)) as image:
            stamp = file_digest(Path(photo))
            deep = deep_values(image)
            width, height = upright_size(image)
            if deep is None:
                image.draft(None, (256, 256))  # a JPEG shows its damage when shrunk too
                facts = _of_values(array_of(image, on_white), None)
            else:
                facts = _of_values(deep, extent_of(deep))
            return facts._replace(
                stamp=stamp,
                width=width,
                height=height,
                format=image.format or "",
                mode=image.mode,
                camera=str(exif_value(image, "Model") or ""),
                quantisation=float(np.mean(getattr(image, "quantization", {}).get(0, 0))),
                paged=has_pages(image),
            )
    except InputError as error:
        return Facts(str(error).replace(str(photo), "this file"))


def _of_values(values: np.ndarray, extent: Extent | None) -> Facts:
    digest = hashlib.sha256(str(values.shape).encode())
    digest.update(values.data)
    step = max(1, min(values.shape[:2]) // 256)
    colours = np.nan_to_num(np.atleast_3d(values[::step, ::step]).astype("f4"), posinf=0, neginf=0)
    shades = colours.mean(2)
    shades = (shades - shades.min()) / (np.ptp(shades) or 1)
    counts = np.bincount((16 * shades).round().astype(int).ravel())
    small = Image.fromarray(255 * shades).resize((THUMBNAIL,) * 2, Image.Resampling.BILINEAR)
    return Facts(
        digest=digest.hexdigest(),
        extent=extent,
        grey=bool((np.ptp(colours, axis=2) > TINT).mean() < 0.01),
        flat=bool(np.sort(counts)[-4:].sum() > 0.98 * shades.size and _crisp(shades)),
        thumbnail=np.asarray(small).astype(np.uint8),
    )


def _crisp(shades: np.ndarray) -> bool:
    """Tell whether nearly every pixel is just like its neighbour, which is not so in a photo."""
    return shades.size < 2 or bool((np.abs(np.diff(shades.ravel())) < 0.004).mean() > 0.85)


def masks_among(manifest: pd.DataFrame) -> pd.Series:
    """Flag each flat image that is named after a photo: 7_lesion.png, or 7.png beside 7.jpg."""
    stems = manifest.path.map(lambda path: os.path.splitext(path)[0].casefold())
    photos = {*stems[~manifest.flat]}

    def named_after_one(stem: str) -> bool:
        folder, name = os.path.split(stem)
        cuts = [match.start() for match in re.finditer(r"[ _.-]", name)]
        shorter = [name, *(name[:at] for at in cuts), *(name[at + 1 :] for at in cuts)]
        return any(os.path.join(folder, each) in photos for each in shorter)

    return manifest.flat & stems.map(named_after_one)
