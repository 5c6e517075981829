"""Slots that compete for patches, or for regions. Each is the same part in every image."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models.foreground import directions

SHARPNESS = 30  # on the cosines between patches and slots
CLEAR = 0.2  # how much more of the middle than of the border an object must cover
CLUSTERED = 12_000  # patches
TRIES = 6


class Pooled(NamedTuple):
    regions: Tensor  # (batch, patches, slots): each patch's share in each slot; parts come first
    weights: Tensor  # (batch, parts, patches), summing to 1: where each part is read
    parts: Tensor  # (batch, parts, dim)
    presence: Tensor  # (batch, parts): 0 with no patch, and near 1 with three or more


class Slots(nn.Module):
    """One step of slot attention, from slots that start as clusters of the training patches."""

    shut: Tensor  # (slots,): very negative for the background's, if the images have none

    def __init__(self, dim: int, parts: int, background: int = 4) -> None:
        super().__init__()
        self.parts = parts
        self.slots = nn.Parameter(torch.randn(parts + background, dim))
        self.focus = nn.Parameter(torch.zeros(parts, dim))  # within a part's region
        self.register_buffer("shut", torch.zeros(parts + background))

    def matches(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Compare each patch's direction with the slots, and with the parts' foci."""
        queries = torch.cat([SHARPNESS * F.normalize(self.slots, dim=1), self.focus])
        centred = tokens - tokens.mean(1, keepdim=True)
        lengths = torch.linalg.vector_norm(centred, dim=-1, keepdim=True).clamp(min=1e-6)
        claims, foci = (centred @ queries.T / lengths).split([len(self.slots), self.parts], -1)
        return claims + self.shut, foci

    def winners(self, tokens: Tensor) -> Tensor:
        """Return each patch's part (batch, patches). The background comes after the last part."""
        return self.matches(tokens)[0].argmax(-1).clamp(max=self.parts)

    def forward(self, tokens: Tensor) -> Pooled:
        claims, foci = self.matches(tokens)
        shares = claims.log_softmax(-1)  # the slots compete
        weights = (shares[..., : self.parts] + foci).mT.softmax(-1)
        return self._pooled(shares.exp(), weights, tokens)

    def apart(self, tokens: Tensor, alone: Tensor) -> Pooled:
        """Pool each part from its own patches of `alone`. The `tokens` only draw the borders."""
        regions = F.one_hot(self.winners(tokens), len(self.slots)).to(alone.dtype)
        weights = F.normalize(regions[..., : self.parts].mT, p=1, dim=-1)
        return self._pooled(regions, weights, alone)

    def _pooled(self, regions: Tensor, weights: Tensor, tokens: Tensor) -> Pooled:
        area = regions[..., : self.parts].sum(1)
        return Pooled(regions, weights, weights @ tokens, 1 - (-area).exp())

    @torch.no_grad()
    def start(self, patches: Tensor, random: torch.Generator) -> None:
        """Cluster some images' patches (images, rows, columns, dim): object and rest apart."""
        units = directions(patches.flatten(1, 2))
        inside = common_foreground(patches)
        parts = clusters(units, inside, self.parts, random)
        outside = inside if inside.all() else ~inside
        rest = clusters(units, outside, len(self.slots) - self.parts, random)
        # At this length a slot's entries are near 1, and learn at the pace of other weights.
        self.slots.copy_(torch.cat([parts, rest]) * units.shape[-1] ** 0.5)
        self.shut[self.parts :] = -1e4 * inside.all()


def common_foreground(patches: Tensor) -> Tensor:
    """Flag the object's patches (images, patches), or all if the borders are like the middles."""
    middle = torch.zeros(patches.shape[1:3], dtype=torch.bool)
    middle[1:-1, 1:-1] = True
    middle = middle.flatten()
    units = directions(patches.flatten(1, 2))
    everything = torch.ones(units.shape[:2], dtype=torch.bool)
    if not middle.any():
        return everything
    inward = units[:, middle].mean((0, 1)) - units[:, ~middle].mean((0, 1))
    centres = k_means(units.flatten(0, 1), torch.stack([inward, -inward]), steps=5)
    inside = (units @ centres.T).argmax(-1) == 0
    lead = inside[:, middle].float().mean() - inside[:, ~middle].float().mean()
    return inside if lead >= CLEAR else everything


def clusters(units: Tensor, chosen: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Find centres for the `chosen` of the patches (images, patches, dim).

    Of several tries, it takes the one whose clusters most images have: parts, and not kinds.
    """
    drawn = torch.randperm(int(chosen.sum()), generator=random)[:CLUSTERED]
    images, patches = chosen.nonzero()[drawn].T
    units = units[images, patches]

    def coverage(centres: Tensor) -> int:
        return len((count * images + (units @ centres.T).argmax(1)).unique())

    starts = torch.randint(len(units), (TRIES, count), generator=random)
    return max((k_means(units, units[start], steps=20) for start in starts), key=coverage)


def k_means(units: Tensor, centres: Tensor, steps: int) -> Tensor:
    """Run k-means on the sphere. A centre that wins nothing stays where it is."""
    for _ in range(steps):
        nearest = (units @ centres.T).argmax(1)
        members = F.one_hot(nearest, len(centres)).to(units.dtype)
        centres = F.normalize(members.T @ units + 1e-6 * centres, dim=1)
    return centres
