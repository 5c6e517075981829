"""Finds a photo's regions, and cuts each out so that the backbone sees it alone.

Nothing here is learned, and all of it is batched tensor operations, so it runs on a GPU and
exports to ONNX. A region is a mask of CELLS x CELLS over the whole photo.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.data.transforms import span
from cctlib.models.foreground import directions, foreground

CELLS = 56
PIECES = 3  # that an object is divided into
OVERLAP = 0.2  # how far each piece is grown, as a share of the object's size
MARGIN = 0.04  # how far a piece may reach beyond the object, likewise
COMPACT = 1.0  # the weight of a cell's place, against its look, in choosing its piece
ACROSS = 4  # windows
WINDOW = 18  # cells a side
NARROWEST = 0.7  # a crop's short side, as a share of its long side


def pieces(patches: Tensor, saliency: Tensor) -> tuple[Tensor, Tensor]:
    """Divide the object by k-means on its cells' looks and places.

    From tokens (batch, rows, columns, dim) to masks (batch, PIECES, CELLS, CELLS): first those
    that are encoded, which overlap, and then their cores, which do not.
    """
    inside = _finer(foreground(patches, saliency).float()[:, None]) > 0.3
    weights = inside.flatten(2).float()  # (batch, 1, cells)
    area = weights.sum(-1, keepdim=True).clamp(min=1)
    steps = torch.arange(CELLS, device=patches.device).float()
    places = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1).flatten(0, 1)
    scaled = COMPACT * places / area.sqrt()

    # The first centres lie along the object's longest axis.
    offsets = (places - weights @ places / area) * weights.mT
    axis = offsets.new_tensor([[1.0], [0.9]])
    for _ in range(8):
        axis = F.normalize(offsets.mT @ (offsets @ axis), dim=-2)
    along = (offsets @ axis).mT
    along = along / (along.square().sum(-1, keepdim=True) / area).sqrt().clamp(min=1e-6)
    starts = torch.linspace(-1.2, 1.2, PIECES, device=patches.device)[:, None]
    distances = (along - starts).abs()
    for _ in range(4):
        members = (distances == distances.amin(1, keepdim=True)) * weights
        shares = members / members.sum(-1, keepdim=True).clamp(min=1)
        look = looks_of(patches, shares.unflatten(2, (CELLS, CELLS)))
        place = shares @ scaled
        matches = (look @ directions(patches.flatten(1, 2)).mT).unflatten(2, patches.shape[1:3])
        distances = torch.cat([look, place], -1).square().sum(-1, keepdim=True)
        distances = distances - 2 * (_finer(matches).flatten(2) + place @ scaled.mT)
    cores = members.unflatten(2, (CELLS, CELLS))
    reach = _spread(inside.float(), MARGIN * area.sqrt() + 0.5)
    return _spread(cores, OVERLAP * area.sqrt()) & reach, cores > 0


def looks_of(patches: Tensor, masks: Tensor) -> Tensor:
    """The mean direction of each region's patches, which says what kind of part it is."""
    rows, columns = (
        F.interpolate(torch.eye(side, device=masks.device)[None], CELLS, mode="linear")[0]
        for side in patches.shape[1:3]
    )
    weights = (rows @ masks.float() @ columns.T).flatten(2)
    return F.normalize(weights, p=1, dim=-1) @ directions(patches.flatten(1, 2))


def windows(device: torch.device) -> Tensor:
    """Overlapping squares that cover the photo: (windows, CELLS, CELLS)."""
    starts = torch.linspace(0, CELLS - WINDOW, ACROSS, device=device).round()[:, None]
    cells = torch.arange(CELLS, device=device)
    bands = (cells >= starts) & (cells < starts + WINDOW)
    return (bands[:, None, :, None] & bands[:, None]).flatten(0, 1)


def has_object(masks: Tensor) -> bool:
    """Whether the `pieces` of some photos keep clear of the edges. On a surface they do not."""
    found = masks.any(1).float()
    edges = torch.cat([found[:, [0, -1]], found[:, :, [0, -1]].mT], 1)
    return bool(edges.mean() < 0.85 * found.mean())


def in_pixels(masks: Tensor, size: tuple[int, int]) -> Tensor:
    """The pixels that are encoded, and so those that a picture outlines."""
    return F.interpolate(masks.float(), size, mode="bilinear") > 0.5


def cut_out(images: Tensor, masks: Tensor, size: int) -> Tensor:
    """Each region's own pixels, enlarged: (batch, regions, channels, size, size).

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
    """The matrix (..., size, side) of an antialiased crop. `middle` and `length` are in cells."""
    middle, length = (each[..., None, None] * side / CELLS for each in (middle, length))
    targets = (torch.arange(size, device=middle.device)[:, None] + 0.5) / size - 0.5
    gaps = torch.arange(side, device=middle.device) + 0.5 - (middle + length * targets)
    reach = (length / size).clamp(min=1)
    weights = (1 - gaps.abs() / reach).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True).clamp(min=reach / 2)


def _finer(maps: Tensor) -> Tensor:
    return F.interpolate(maps, (CELLS, CELLS), mode="bilinear")


def _spread(masks: Tensor, radius: Tensor) -> Tensor:
    """Grown by about `radius` (batch, 1, 1) cells, and with round corners."""
    steps = torch.arange(CELLS, device=masks.device)
    blur = (-((steps[:, None] - steps) / radius).square() / 2).exp()[:, None]
    blur = blur / blur.sum(-1, keepdim=True)
    return blur @ masks @ blur.mT > 0.12
