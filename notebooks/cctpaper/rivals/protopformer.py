"""ProtoPFormer (Xue et al. 2022): global prototypes on the summary, local ones on the subject."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import Evidence, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Rival, Terms
from cctpaper.rivals.prototypes import best_match, class_votes, similarity

FOREGROUND = 81 / 196  # the share of the patches that the mask keeps
SIDE = 14  # of the paper's grid, on which the next two are measured
SPREAD = 1  # the variance allowed
APART = 2  # the distance wanted
UNCONCENTRATED = 20 / 200  # the share of its authors' epochs before the concentration loss starts


class ProtoPFormer(Rival):
    """Its units are the local prototypes, then as many global ones."""

    WEIGHTS: ClassVar = {"spread": 0.1, "apart": 0.5}
    votes: Tensor

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        depth = spec.head.width or dim
        per_class = spec.rival.per_class
        self.local_add_on = nn.Linear(dim, depth)
        self.global_add_on = nn.Linear(dim, depth)
        self.directions = nn.Parameter(torch.randn(2, classes, per_class, depth) * 0.02)
        votes = class_votes(classes, per_class, -0.5).repeat(2, 1) / 2
        self.register_buffer("votes", votes, persistent=False)

    def prototype_weights(self) -> list[nn.Parameter]:
        return [self.directions, *self.local_add_on.parameters(), *self.global_add_on.parameters()]

    @staticmethod
    def foreground(summary: Tensor, patches: Tensor) -> Tensor:
        """Return the numbers of the patches that are most like the summary: (batch, kept)."""
        flat = patches.detach().flatten(1, 2)
        alike = (flat @ summary.detach()[:, :, None])[..., 0] / flat.norm(dim=-1).clamp(min=1e-6)
        return alike.topk(math.ceil(FOREGROUND * flat.shape[1])).indices

    def _local(self, summary: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        kept = self.foreground(summary, patches)
        inside = patches.flatten(1, 2)[torch.arange(kept.shape[0])[:, None], kept]
        return F.normalize(self.local_add_on(self.dropped(inside)), dim=-1), kept

    def forward(self, summary: Tensor, patches: Tensor) -> PlainOutput:
        local, whole = F.normalize(self.directions, dim=-1).flatten(1, 2)
        embedded, kept = self._local(summary, patches)
        image = F.normalize(self.global_add_on(self.dropped(summary)), dim=-1)
        presence = similarity(torch.cat([best_match(embedded, local), image @ whole.T], 1))
        rows, columns = patches.shape[1:3]
        places = torch.stack([kept // columns / rows, kept % columns / columns], -1) * SIDE
        inner = {"embedded": embedded, "places": places}
        return PlainOutput(presence @ self.votes, Evidence(presence, self.votes), inner=inner)

    def maps(self, summary: Tensor, patches: Tensor) -> Tensor:
        """Return the local prototypes' maps, which are zero off the foreground."""
        embedded, kept = self._local(summary, patches)
        found = similarity(embedded @ F.normalize(self.directions[0], dim=-1).flatten(0, 1).T)
        maps = found.new_zeros(len(found), patches.shape[1:3].numel(), found.shape[-1])
        maps[torch.arange(len(kept))[:, None], kept] = found
        return maps.unflatten(1, patches.shape[1:3])

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        classes = self.cross_entropy(output.logits, labels)
        if self.original and self.progress <= UNCONCENTRATED:
            return {"classes": classes}
        own = F.normalize(self.directions[0, labels], dim=-1)
        found = similarity(own @ output.inner["embedded"].float().mT)
        return {"classes": classes} | concentration(found, output.inner["places"])


def concentration(maps: Tensor, places: Tensor) -> dict[str, Tensor]:
    """Fit a Gaussian to each map (batch, prototypes, patches): narrow, and far from the others."""
    shares = maps / maps.sum(-1, keepdim=True)
    centres = shares @ places
    variances = shares @ places.square() - centres.square()
    gaps = ((centres[:, :, None] - centres[:, None]).square().sum(-1) + 1e-8).sqrt()
    crowding = 2 * (APART - gaps).relu().triu(1).mean()
    return {"spread": (variances - SPREAD).relu().mean(), "apart": crowding}
