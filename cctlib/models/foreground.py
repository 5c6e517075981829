"""Finds the object in a photo, from the backbone's tokens alone."""

import torch
import torch.nn.functional as F
from torch import Tensor

SEEDS = 12  # the most salient patches, which say what the object looks like
LIKE = 0.4  # how like them a patch must be, from the background's 0 to the object's 1


def directions(tokens: Tensor) -> Tensor:
    """Return how each patch differs from its image's mean: which part it is, and not whose."""
    return F.normalize(tokens - tokens.mean(1, keepdim=True), dim=-1)


def grown(flags: Tensor, by: int) -> Tensor:
    """Widen flags (..., rows, columns) on all sides."""
    wider = F.max_pool2d(flags.float().reshape(-1, 1, *flags.shape[-2:]), 2 * by + 1, 1, by)
    return wider.view(flags.shape) > 0


def foreground(patches: Tensor, saliency: Tensor) -> Tensor:
    """Flag the patches that are like the most salient ones, and are joined to the most alike.

    `patches` is (batch, rows, columns, dim); `saliency` and the result are (batch, rows, columns).
    """
    units = directions(patches.flatten(1, 2))
    count = units.shape[1]
    seeds = saliency.flatten(1).topk(min(SEEDS, count // 4 + 1)).indices
    look = units.gather(1, seeds[..., None].expand(-1, -1, units.shape[2])).mean(1, keepdim=True)
    like = (units * look).sum(-1).view_as(saliency)[:, None]
    like = (like + F.avg_pool2d(like, 3, 1, 1, count_include_pad=False))[:, 0]
    ranked = like.flatten(1).sort(descending=True).values[..., None, None]
    bar = torch.lerp(ranked[:, count * 4 // 5], ranked[:, :6].mean(1), LIKE)
    found = like >= ranked[:, min(2, count - 1)]
    for _ in range(max(saliency.shape[1:])):
        found = found | (grown(found, 1) & (like > bar))
    return found
