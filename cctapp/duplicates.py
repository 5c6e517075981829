"""Finds near copies: one photo flipped, turned, cropped, brightened or compressed again.

It compares pixels, and not a backbone's features, in which two cells of one type are as alike as
two copies. Rough descriptors propose pairs, each pair is aligned, and its fine detail must agree.
"""

import math
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

CANDIDATES = 3  # for each image
MIDDLE = 0.7  # the share of each side that is compared, as crops and turns spoil the edges
ROUGHLY = 0.75  # the correlation of descriptors from which a pair is aligned
AT_ONCE = 256


def _poses() -> Tensor:
    """Affine maps (poses, 2, 3) from a copy's middle to where that may lie in its original."""
    places = [(1.0, 0.0, 0.0), (0.85, 0.0, 0.0)]
    places += [(0.85, x, y) for x, y in product((-0.13, 0.13), repeat=2)]
    poses = []
    for (scale, x, y), tilt, turn, flip in product(places, (-12, 0, 12), range(4), (1, -1)):
        angle = math.radians(tilt + 90 * turn)
        cos, sin = (MIDDLE * scale * f(angle) for f in (math.cos, math.sin))
        poses.append([[flip * cos, -sin, x], [flip * sin, cos, y]])
    return torch.tensor(poses)


POSES = _poses()


def near_copies(thumbnails: Tensor) -> tuple[Tensor, Tensor]:
    """Likely pairs (pairs, 2) among grey thumbnails (images, side, side), and their likeness."""
    images = thumbnails[:, None].float() / 255
    rough = _blurred(images, 1.8)
    upright = MIDDLE * torch.eye(2, 3)[None]
    middles = _unit(_sampled(rough, upright.expand(len(images), -1, -1), 8))
    grid = F.affine_grid(POSES, [len(POSES), 1, 8, 8], False).view(1, len(POSES), -1, 2)
    pairs = [torch.empty(0, 2, dtype=torch.long)]
    likeness = [torch.empty(0)]
    for rows in torch.arange(len(images)).split(AT_ONCE // 8):
        posed = F.grid_sample(rough[rows], grid.expand(len(rows), -1, -1, -1), align_corners=False)
        scores, poses = (_unit(posed[:, 0]) @ middles[:, 0].T).max(1)
        best = scores.scatter(1, rows[:, None], -1).topk(min(CANDIDATES, len(images)))
        row, rank = (best.values > ROUGHLY).nonzero().T
        if len(row):
            others = best.indices[row, rank]
            pairs.append(torch.stack([rows[row], others], 1))
            likeness.append(_aligned(images[rows[row]], images[others], POSES[poses[row, others]]))
    return torch.cat(pairs), torch.cat(likeness)


def _aligned(sources: Tensor, targets: Tensor, poses: Tensor) -> Tensor:
    """The correlation of fine detail, once Lucas and Kanade's method has refined each pose."""
    upright = MIDDLE * torch.eye(2, 3).expand_as(poses)
    places = F.pad(F.affine_grid(torch.eye(2, 3)[None], [1, 1, 20, 20], False), (0, 1), value=1)
    for blur in 2.2, 1.0:
        source, target = (_detail(each, blur) for each in (sources, targets))
        wanted = _sampled(target, upright, 20)[:, 0]
        down, across = torch.gradient(source, spacing=2 / source.shape[-1], dim=(2, 3))
        source = torch.cat([source, across, down], 1)
        for _ in range(5):
            seen = _sampled(source, poses, 20)
            slopes = (seen[:, 1:, None] * places.view(-1, 3).T).flatten(1, 2)  # (pairs, 6, points)
            normal = slopes @ slopes.mT + 10 * torch.eye(6)
            step = (slopes @ (wanted - seen[:, 0])[..., None]).cholesky_solve(
                torch.linalg.cholesky(normal)
            )
            poses = poses + step.view_as(poses)
    moved, fixed = (
        _sampled(_detail(sources, 0.6), poses, 34),
        _sampled(_detail(targets, 0.6), upright, 34),
    )
    return (_unit(moved) * _unit(fixed)).sum((1, 2))


def _detail(images: Tensor, blur: float) -> Tensor:
    """What there is at one scale, with faint places counting as much as bold ones."""
    band = _blurred(images, blur) - _blurred(images, 2 * blur)
    return band / (_blurred(band.square(), 3).sqrt() + 0.004)


def _blurred(images: Tensor, deviation: float) -> Tensor:
    length = 2 * math.ceil(2.5 * deviation) + 1
    return gaussian_blur(gaussian_blur(images, [length, 1], [deviation]), [1, length], [deviation])


def _sampled(images: Tensor, poses: Tensor, side: int) -> Tensor:
    """(images, channels, side x side)."""
    grid = F.affine_grid(poses, [len(poses), 1, side, side], False)
    return F.grid_sample(images, grid, align_corners=False).flatten(2)


def _unit(rows: Tensor) -> Tensor:
    return F.normalize(rows - rows.mean(-1, keepdim=True), dim=-1, eps=1e-2)
