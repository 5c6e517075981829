"""Finds a mark's pixels on a photo, and paints it out or in."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from cctapp.origin import Detector
from cctlib.models.foreground import grown

STEP = 24  # levels of red, green or blue in one bin of colour
BINS = (255 // STEP + 1) ** 3
TRACE = 0.25  # of a mark's usual area, under which a photo does not count as marked


def in_pixels(patches: Tensor, image: Tensor) -> Tensor:
    return F.interpolate(patches[None, None].float(), image.shape[1:])[0, 0].bool()


def bins_of(image: Tensor) -> Tensor:
    red, green, blue = image.long().expand(3, -1, -1) // STEP
    side = 255 // STEP + 1
    return (red * side + green) * side + blue


def palette(images: Sequence[Tensor], found: Sequence[Tensor]) -> tuple[int, ...]:
    """List the colours that most photos have in the `found` patches, and hardly any elsewhere."""
    inside: list[Tensor] = []
    outside: list[Tensor] = []
    for image, patches in zip(images, found, strict=True):
        bins = bins_of(image)
        for shares, where in (inside, patches), (outside, ~grown(patches, 1)):
            chosen = bins[in_pixels(where, image)]
            shares.append(chosen.bincount(minlength=BINS) / max(len(chosen), 1))
    own = torch.stack(inside).quantile(0.3, dim=0) > 9 * torch.stack(outside).mean(0)
    enough = torch.stack(inside)[:, own].sum(1).median() > 0.15
    return tuple(own.nonzero()[:, 0].tolist()) if enough else ()


def mask_of(detector: Detector, image: Tensor, patches: Tensor) -> Tensor:
    """Flag the mark's pixels (height, width), from the backbone's tokens (rows, columns, dim)."""
    *weights, bias = detector.weights
    found = patches.cpu() @ torch.tensor(weights) + bias > 0
    mask = in_pixels(found, image)
    if detector.colours:
        coloured = torch.isin(bins_of(image), torch.tensor(detector.colours))
        near = grown(coloured, 1) & in_pixels(grown(found, 2), image)
        joined = ndimage.binary_propagation((mask & coloured).numpy(), mask=near.numpy())
        mask = ~grown(~grown(torch.from_numpy(joined), 3), 2)  # closes gaps, and takes the fringe
    return mask & (mask.float().mean() > TRACE * detector.area)


def pasted(image: Tensor, source: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, source, image)


def wiped(image: Tensor, mask: Tensor) -> Tensor:
    """Fill the masked pixels with the colours around them."""
    known = (~mask).float()[None, None]
    return _filled(image[None] * known, known)[0].round().byte()


def _filled(weighted: Tensor, known: Tensor) -> Tensor:
    """Push and pull: what one scale does not know, it takes from the next coarser."""
    own = weighted / known.clamp(min=1e-6)
    if known.all() or known.numel() == 1:
        return own
    coarse = _filled(*(F.avg_pool2d(x, 2, ceil_mode=True) for x in (weighted, known)))
    around = F.interpolate(coarse, known.shape[2:], mode="bilinear")
    return around.lerp(own, (2 * known).clamp(max=1))
