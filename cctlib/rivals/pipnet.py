"""PIP-Net (Nauta et al. 2023): self-supervised prototypes, and a sparse scoring sheet."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.rivals.base import Evidence, Rival, RivalOutput
from cctlib.spec import Spec

PRETRAINING = 0.05  # the share of the training in which classes play no part
VIEW_DROPOUT = 0.1
ALIGNED = 4  # patches of an image that are compared between the views, drawn anew each step
ABSENT = 0.1  # in evaluation, a weaker presence counts as none


class PIPNet(Rival):
    WEIGHTS: ClassVar = {"alignment": 5, "tanh": 2, "classes": 2}

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        count, self.vote_scale = spec.rival.units or dim, spec.head.vote_scale
        width = spec.head.width or dim
        self.add_on = nn.Sequential(nn.Linear(dim, width, bias=False), nn.Linear(width, count))
        self.sheet = nn.Parameter(torch.normal(1, 0.1, (count, classes)) / self.vote_scale)

    def maps(self, summary: Tensor | None, patches: Tensor) -> Tensor:
        return self.add_on(patches).float().softmax(-1)

    def forward(self, summary: Tensor | None, patches: Tensor) -> RivalOutput:
        maps = self.maps(summary, self.dropped(patches))
        presence, inner = F.adaptive_max_pool2d(maps.permute(0, 3, 1, 2), 1).flatten(1), {}
        if self.training:
            flat = patches.flatten(1, 2)
            some = flat[:, torch.randperm(flat.shape[1])[:ALIGNED]].expand(2, -1, -1, -1)
            inner = {"views": self.maps(summary, F.dropout(some, VIEW_DROPOUT)), "found": presence}
        else:
            presence = presence * (presence >= ABSENT)
        votes = self.vote_scale * self.sheet
        logits = (presence @ votes).float().square().log1p()
        return RivalOutput(logits, Evidence(presence, votes), inner=inner)

    def terms(
        self, output: RivalOutput, labels: Tensor, concepts: Tensor | None
    ) -> dict[str, Tensor]:
        first, second = output.inner["views"]
        return {
            "alignment": -((first * second).sum(-1) + 1e-12).log().mean(),
            "tanh": -(output.inner["found"].sum(0).tanh() + 1e-8).log().mean(),
            "classes": self.cross_entropy(output.logits, labels) * (self.progress > PRETRAINING),
        }

    @torch.no_grad()
    def after_step(self) -> None:
        self.sheet.clamp_(min=0)
