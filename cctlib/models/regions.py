"""Divides a photo into regions, from the backbone's tokens alone.

Nothing here is learned, and all of it is batched tensor operations, so it runs on a GPU and
exports to ONNX.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier
from cctlib.models.foreground import directions, foreground

PIECES = 3  # that an object is divided into
ACROSS = 4  # windows a side


def divide(network: Classifier, images: Tensor, windowed: bool) -> tuple[Tokens, Tensor]:
    """Run the backbone, and return its tokens and the masks (batch, regions, rows, columns)."""
    tokens, saliency = network.backbone.with_saliency(network.unzoomed(images))
    if windowed:
        return tokens, grid_windows(tokens.patches)
    return tokens, object_and_background(tokens.patches.float(), saliency.float())


def object_and_background(patches: Tensor, saliency: Tensor) -> Tensor:
    """Return masks (batch, PIECES + 1, rows, columns): the object's pieces, and then the rest.

    Each patch is in exactly one of them.
    """
    inside = foreground(patches, saliency).float()[:, None]
    # The object takes the patches along its edge too, or the background would get their credit.
    above_or_below = F.max_pool2d(inside, (3, 1), 1, (1, 0))
    beside = F.max_pool2d(inside, (1, 3), 1, (0, 1))
    inside = above_or_below + beside > 0
    piece = split_object(patches, inside).argmax(1, keepdim=True)
    numbers = torch.arange(PIECES + 1, device=patches.device)
    return piece.where(inside, PIECES) == numbers[:, None, None]


def grid_windows(patches: Tensor) -> Tensor:
    """Return masks (batch, ACROSS ** 2, rows, columns) that tile the photo, row by row."""
    batch, rows, columns, _ = patches.shape
    row = torch.arange(rows, device=patches.device) * ACROSS // rows
    column = torch.arange(columns, device=patches.device) * ACROSS // columns
    numbers = torch.arange(ACROSS**2, device=patches.device)
    masks = ACROSS * row[:, None] + column == numbers[:, None, None]
    return masks.expand(batch, -1, -1, -1)


def split_object(patches: Tensor, inside: Tensor) -> Tensor:
    """Divide the object by k-means on its cells' looks and places.

    `inside` (batch, 1, side, side) flags the object's cells, which may be finer than the patches.
    The result (batch, PIECES, side, side) is 1 in each piece's cells.
    """
    side = inside.shape[-1]
    weights = inside.flatten(2).float()  # (batch, 1, cells)
    area = weights.sum(-1, keepdim=True).clamp(min=1)
    steps = torch.arange(side, device=patches.device).float()
    places = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1).flatten(0, 1)
    scaled = places / area.sqrt()

    # The first centres lie along the object's longest axis, which power iteration finds.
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
        look = looks_of(patches, shares.unflatten(2, (side, side)))
        place = shares @ scaled
        matches = (look @ directions(patches.flatten(1, 2)).mT).unflatten(2, patches.shape[1:3])
        matches = F.interpolate(matches, (side, side), mode="bilinear").flatten(2)
        lengths = torch.cat([look, place], -1).square().sum(-1, keepdim=True)
        distances = lengths - 2 * (matches + place @ scaled.mT)
    return members.unflatten(2, (side, side))


def looks_of(patches: Tensor, masks: Tensor) -> Tensor:
    """Return the mean direction of each region's patches, which says what kind of part it is."""
    identity = torch.eye(patches.shape[1], device=masks.device)
    to_patches = F.interpolate(identity[None], masks.shape[-1], mode="linear")[0]
    weights = (to_patches @ masks.float() @ to_patches.T).flatten(2)
    return F.normalize(weights, p=1, dim=-1) @ directions(patches.flatten(1, 2))


def middles(maps: Tensor) -> Tensor:
    """Return the number of the cell at the densest spot of each map (maps, rows, columns)."""
    dense = maps.float()[:, None]
    reach = max(1, maps.shape[-1] // 8)
    for _ in range(3):
        dense = F.avg_pool2d(dense, 2 * reach + 1, 1, reach)
    return (dense[:, 0] * maps).flatten(1).argmax(1)


def resized(masks: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return masks (batch, regions, rows, columns) on another grid, such as the photo's pixels."""
    return F.interpolate(masks.float(), size, mode="nearest-exact") > 0
