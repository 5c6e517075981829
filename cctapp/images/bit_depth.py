"""The one rule by which values of more than 8 bits become 8.

One range, from black to white, serves all of a folder's images of whole numbers, and one serves
its images of floats. So a darker image stays darker. A model keeps its folder's ranges.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cctlib.data import Levels
from cctlib.progress import warn

STRAY = 0.001  # the share of an image's values at each end, such as hot pixels, that is let clip
SAMPLE = 2048  # rows and columns, at most, that are looked at to find an image's extent


class Extent(NamedTuple):
    kind: str
    low: float
    high: float


def _kind(values: np.ndarray) -> str:
    return "floats" if values.dtype.kind == "f" else "integers"


def extent_of(values: np.ndarray) -> Extent:
    sample = values[:: math.ceil(len(values) / SAMPLE), :: math.ceil(values.shape[1] / SAMPLE)]
    finite = sample[np.isfinite(sample)]
    if not finite.size:
        return Extent(_kind(values), 0, 0)
    low = np.quantile(finite, STRAY, method="higher")
    high = np.quantile(finite, 1 - STRAY, method="lower")
    return Extent(_kind(values), *sorted([float(low), float(high)]))


def levels_for(extents: Iterable[Extent]) -> Levels:
    """Black is 0, and white is the first power of two that the values fit under.

    Values that go below 0, or would fill under an eighth of that, run from least to greatest.
    """
    ends: dict[str, list[float]] = defaultdict(list)
    for kind, low, high in extents:
        ends[kind] += [low, high]
    levels: Levels = {}
    for kind, values in sorted(ends.items()):
        low = min(values)
        high = max(values)
        white = 2.0 ** math.ceil(math.log2(high)) if high > 0 else 1.0
        if kind == "integers":
            white = max(white, 256.0)
        stretched = low < high and (low < 0 or high - low < white / 8)
        levels[kind] = (low, high) if stretched else (0.0, white)
    return levels


def eight_bits(values: np.ndarray, levels: Levels | None = None) -> np.ndarray:
    """Scale to 8 bits, by the image's own range if `levels` has none for it. NaN is black."""
    extent = extent_of(values)
    black, white = (levels_for([extent]) | (levels or {}))[extent.kind]
    if extent.high > white + (white - black) or extent.low < black - (white - black):
        warn(
            f"An image's values run from {extent.low:g} to {extent.high:g}, and are clipped to the "
            f"model's, {black:g} to {white:g}. Save it as the training images were saved."
        )
    result = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), 256):  # a whole copy in floats may not fit in memory
        shares = (values[top : top + 256].astype(float) - black) / (white - black)
        result[top : top + 256] = np.nan_to_num((256 * shares).clip(0, 255))
    return result
