"""The isolated model's regions, and how each is cut out so that the backbone sees it alone.

A region is a mask of CELLS x CELLS over the whole photo.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.data.transforms import span
from cctlib.models.foreground import foreground
from cctlib.models.regions import ACROSS, split_object

CELLS = 56
OVERLAP = 0.2  # how far each piece is grown, as a share of the object's size
MARGIN = 0.04  # how far a piece may reach beyond the object, likewise
WINDOW = 18  # cells a side
NARROWEST = 0.7  # a crop's short side, as a share of its long side


def pieces(patches: Tensor, saliency: Tensor) -> tuple[Tensor, Tensor]:
    """Divide the object, and grow each piece so that it has some context.

    From tokens (batch, rows, columns, dim) to masks (batch, pieces, CELLS, CELLS): first those
    that are encoded, which overlap, and then their cores, which do not.
    """
    found = foreground(patches, saliency).float()[:, None]
    inside = F.interpolate(found, (CELLS, CELLS), mode="bilinear") > 0.3
    size = inside.flatten(2).float().sum(-1, keepdim=True).clamp(min=1).sqrt()
    cores = split_object(patches, inside)
    reach = _spread(inside.float(), MARGIN * size + 0.5)
    return _spread(cores, OVERLAP * size) & reach, cores > 0


def windows(device: torch.device) -> Tensor:
    """Return overlapping squares that cover the photo: (windows, CELLS, CELLS)."""
    starts = torch.linspace(0, CELLS - WINDOW, ACROSS, device=device).round()[:, None]
    cells = torch.arange(CELLS, device=device)
    bands = (cells >= starts) & (cells < starts + WINDOW)
    return (bands[:, None, :, None] & bands[:, None]).flatten(0, 1)


def has_object(masks: Tensor) -> bool:
    """Tell whether some photos' `pieces` keep clear of the edges. On a surface they do not."""
    found = masks.any(1).float()
    edges = torch.cat([found[:, [0, -1]], found[:, :, [0, -1]].mT], 1)
    return bool(edges.mean() < 0.85 * found.mean())


def in_pixels(masks: Tensor, size: tuple[int, int]) -> Tensor:
    """Return the pixels that are encoded, and so those that a picture outlines."""
    return F.interpolate(masks.float(), size, mode="bilinear") > 0.5


def cut_out(images: Tensor, masks: Tensor, size: int) -> Tensor:
    """Return each region's own pixels, enlarged: (batch, regions, channels, size, size).

    `images` are normalised, so whatever lies outside a region becomes the mean colour.
    """
    side = images.shape[-1]
    own = images[:, None] * in_pixels(masks, (side, side))[:, :, None]
    top, bottom = span(masks.any(-1))
    left, right = span(masks.any(-2))
    least = (NARROWEST * torch.maximum(bottom - top, right - left)).clamp(min=1)
    rows, columns = (
        _resampling((start + end) / 2, torch.maximum(end - start, least), side, size)[:, :, None]
        for start, end in ((top, bottom), (left, right))
    )
    return rows @ own @ columns.mT


def _resampling(middle: Tensor, length: Tensor, side: int, size: int) -> Tensor:
    """Return the matrix (..., size, side) of an antialiased crop, given in cells."""
    middle, length = (each[..., None, None] * side / CELLS for each in (middle, length))
    targets = (torch.arange(size, device=middle.device)[:, None] + 0.5) / size - 0.5
    gaps = torch.arange(side, device=middle.device) + 0.5 - (middle + length * targets)
    reach = (length / size).clamp(min=1)
    weights = (1 - gaps.abs() / reach).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True).clamp(min=reach / 2)


def _spread(masks: Tensor, radius: Tensor) -> Tensor:
    """Grow masks by about `radius` (batch, 1, 1) cells, and with round corners."""
    steps = torch.arange(CELLS, device=masks.device)
    blur = (-((steps[:, None] - steps) / radius).square() / 2).exp()[:, None]
    blur = blur / blur.sum(-1, keepdim=True)
    return blur @ masks @ blur.mT > 0.12
