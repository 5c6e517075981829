"""Paints a removed part out of a photo, up to its true edge."""

import torch.nn.functional as F
from torch import Tensor

from cctlib.models.foreground import grown
from cctlib.models.regions import resized

BINS = 20  # of a colour histogram, along each of red, green and blue


def painted_out(images: Tensor, removed: Tensor) -> Tensor:
    """Make the `removed` patches (batch, rows, columns) of normalised RGB images grey.

    Patches are coarse, so those nearby hold a rim of the same thing, by which a classifier could
    still answer. There a pixel goes too, if its colour is commoner just outside the kept patches
    than well inside them.
    """
    size = images.shape[2:]
    removed = removed[:, None]
    outside = removed & grown(~removed, 2)
    deep = ~grown(removed, 2)
    # A thin object may have no deep patches, so the shallower ones count a little.
    inside = 20.0 * deep + 10.0 * ~grown(removed, 1) + ~removed

    bins = _colour_bins(images)
    alike = _frequency(bins, outside.float()) > _frequency(bins, inside)
    rim = F.avg_pool2d(alike.float(), 5, 1, 2) > 0.3  # no specks, and a little past the edge
    gone = resized(removed, size) | (rim & ~resized(deep, size))
    return images * ~gone


def _colour_bins(images: Tensor) -> Tensor:
    """Return each pixel's place in a colour histogram: (batch, 1, height, width)."""
    lowest = images.amin((1, 2, 3), keepdim=True)
    spread = images.amax((1, 2, 3), keepdim=True) - lowest
    levels = ((images - lowest) / spread.clamp(min=1e-6) * (BINS - 1)).round().long()
    red, green, blue = levels.split(1, dim=1)
    return (red * BINS + green) * BINS + blue


def _frequency(bins: Tensor, patch_weights: Tensor) -> Tensor:
    """Return how common each pixel's colour is among the patches, by a smoothed histogram."""
    weights = F.interpolate(patch_weights, bins.shape[2:], mode="nearest-exact").flatten(1)
    shares = F.normalize(weights, p=1)
    empty = shares.new_zeros(shares.shape[0], BINS**3)
    histogram = empty.scatter_add(1, bins.flatten(1), shares).view(-1, 1, BINS, BINS, BINS)
    for _ in range(2):
        histogram = F.avg_pool3d(histogram, 3, 1, 1)
    return histogram.flatten(1).gather(1, bins.flatten(1)).view_as(bins)
