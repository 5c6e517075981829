"""ProtoPool (Rymarczyk et al. 2022): the classes fill their slots from one pool of prototypes."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import Evidence, Examples, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Terms
from cctpaper.rivals.prototypes import PushedRival, nearest_costs, similarity

POOL = 202
SHARPEST = 300  # the factor on the slots' logits by the end of training
ORIGINAL_SHARPEST = 1000


class ProtoPool(PushedRival):
    WEIGHTS: ClassVar = {"cluster": 0.8, "separation": 0.08, "orthogonality": 1, "l1": 2e-5}

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        count = spec.rival.units or POOL
        super().__init__(spec, dim, classes, count)
        self.vote_scale = spec.head.vote_scale
        self.fit_rate = 0.025 * self.vote_scale
        self.slots = nn.Parameter(torch.randn(classes, spec.rival.per_class, count) * 0.02)
        self.register_buffer("votes", torch.zeros(count, classes))  # beyond the slots' own

    def prototype_weights(self) -> list[nn.Parameter]:
        return [*super().prototype_weights(), self.slots]

    def assignment(self) -> Tensor:
        """Draw (classes, slots, pool) by Gumbel's trick. It hardens in training, to one-hot."""
        if not self.training:
            return F.one_hot(self.slots.argmax(-1), self.slots.shape[-1]).float()
        sharpest = ORIGINAL_SHARPEST if self.original else SHARPEST
        logits = self.slots * (1 + sharpest * self.progress**0.5)
        return F.gumbel_softmax(logits, tau=0.5 if self.original else 1)

    def owners(self) -> Tensor:
        held = torch.zeros_like(self.slots[:, 0], dtype=torch.bool)
        return held.scatter(1, self.slots.argmax(-1), True)

    def slot_votes(self) -> Tensor:
        return self.vote_scale * self.assignment().sum(1).T

    def forward(self, summary: Tensor | None, patches: Tensor) -> PlainOutput:
        cosines = self.embed(patches).flatten(1, 2) @ self.prototypes.T
        best = cosines.amax(1)
        peak = similarity(best)
        usual = similarity(cosines.mean(1)) if self.original else similarity(cosines).mean(1)
        focal = peak - usual  # high here, and low elsewhere
        assignment = self.assignment()
        votes = self.vote_scale * assignment.sum(1).T + self.votes
        inner = {"cosines": best, "assignment": assignment}
        return PlainOutput(focal @ votes, Evidence(focal, votes), inner=inner)

    def fit_votes(self, images: Examples) -> None:
        self.votes += self.slot_votes()
        super().fit_votes(images)
        self.votes -= self.slot_votes()

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        costs = nearest_costs if self.original else mean_costs
        slots = F.normalize(output.inner["assignment"].float(), dim=-1)
        return {
            "classes": self.cross_entropy(output.logits, labels),
            **costs(output.inner["cosines"], self.owners()[labels]),
            "orthogonality": (slots @ slots.mT).triu(1).sum((1, 2)).mean() / slots.shape[1],
        }


def mean_costs(cosines: Tensor, own: Tensor) -> dict[str, Tensor]:
    """Return the mean distance to the own class's prototypes, and minus that to the others."""
    distances = 2 - 2 * cosines.float()
    return {
        "cluster": (distances * own).sum() / own.sum(),
        "separation": -(distances * ~own).sum() / (~own).sum().clamp(min=1),
    }
