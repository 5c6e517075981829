"""ProtoPNet (Chen et al. 2019): this part looks like that part of a training image."""

from typing import ClassVar

import torch
from torch import Tensor

from cctlib.models import Evidence, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Terms
from cctpaper.rivals.prototypes import (
    PushedRival,
    best_match,
    class_votes,
    nearest_costs,
    similarity,
)


class ProtoPNet(PushedRival):
    WEIGHTS: ClassVar = {"cluster": 0.8, "separation": 0.08, "l1": 1e-4}

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int, parts: int = 1) -> None:
        self.per_class = spec.rival.per_class
        super().__init__(spec, dim, classes, classes * self.per_class, parts)
        self.register_buffer("votes", class_votes(classes, self.per_class, -0.5))

    def owners(self) -> Tensor:
        classes = torch.arange(self.classes, device=self.votes.device)
        return classes[:, None] == classes.repeat_interleave(self.per_class)

    def activate(self, cosines: Tensor) -> Tensor:
        return similarity(cosines)

    def forward(self, summary: Tensor | None, patches: Tensor) -> PlainOutput:
        cosines = best_match(self.embed(patches).flatten(1, 2), self.prototypes)
        presence = self.activate(cosines)
        evidence = Evidence(presence, self.votes)
        return PlainOutput(presence @ self.votes, evidence, inner={"cosines": cosines})

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        costs = nearest_costs(output.inner["cosines"], self.owners()[labels])
        return {"classes": self.cross_entropy(output.logits, labels)} | costs
