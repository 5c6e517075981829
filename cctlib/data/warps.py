"""Augments a whole batch at once, on whichever device holds it.

A warp is (2, 4), with a row for x and a row for y. Its first three columns take a place in the
output to its place in the input, both from -1 to 1. The last is how far from the output's centre
to read, so that a crop takes nothing from outside itself.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import RandomResizedCrop

from cctlib.spec import Augmentation

AREAS = [0.05, 1.0]  # of a resized crop
ASPECTS = [3 / 4, 4 / 3]
TURN = math.radians(30)  # at most, either way


def draw(augment: Augmentation, images: Tensor, size: int) -> Tensor:
    """Draw a random warp for each image, to an output of `size` pixels a side: (batch, 2, 4)."""
    return torch.stack([_draw_one(augment, image, size) for image in images])


def _draw_one(augment: Augmentation, image: Tensor, size: int) -> Tensor:
    if augment == "resized-crop":
        return _crop(image, *RandomResizedCrop.get_params(image, AREAS, ASPECTS))
    if augment == "stretch-crop-flip":
        top, left = torch.randint(image.shape[-1] - size + 1, (2,)).tolist()
        warp = _crop(image, top, left, size, size)
    else:
        angle = TURN * (2 * torch.rand(()).item() - 1)
        cos, sin = math.cos(angle), math.sin(angle)
        warp = torch.tensor([[cos, -sin, 0, 1], [sin, cos, 0, 1]])
    if torch.rand(()) < 0.5:
        warp[:, 0] *= -1
    return warp


def _crop(image: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    rows, columns = image.shape[-2:]
    return torch.tensor(
        [
            [width / columns, 0, (2 * left + width) / columns - 1, 1 - 1 / width],
            [0, height / rows, (2 * top + height) / rows - 1, 1 - 1 / height],
        ]
    )


def apply(images: Tensor, warps: Tensor, size: int) -> Tensor:
    """Warp bilinearly, with reflected borders, to floats (batch, channels, size, size)."""
    centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    reach = warps[:, :, 3:]
    x, y = centres.clamp(-reach, reach).unbind(1)  # (batch, size) each
    along_x, along_y, shift = warps[:, None, None, :, :3].unbind(-1)  # (batch, 1, 1, 2) each
    grid = x[:, None, :, None] * along_x + (y[:, :, None, None] * along_y + shift)
    return F.grid_sample(images.float(), grid, "bilinear", "reflection", align_corners=False)


def follow(points: Tensor, warps: Tensor) -> Tensor:
    """Move points (batch, parts, 2), as shares of the side. They become NaN outside the frame."""
    centred = 2 * points - 1 - warps[:, None, :, 2]
    moved = (centred @ warps[:, :, :2].inverse().mT + 1) / 2
    inside = ((moved >= 0) & (moved < 1)).all(-1, keepdim=True)
    return moved.where(inside, torch.nan)
