"""PIP-Net (Nauta et al. 2023): self-supervised prototypes, and a sparse scoring sheet."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import Evidence, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Rival, Terms

PRETRAINING = 0.05  # the share of the training in which classes play no part
ORIGINAL_PRETRAINING = 10 / 70  # its authors' 10 epochs, before 60 more
SHRINK = 1e-3  # what each vote loses at each step after that, under `rival.original`
VIEW_DROPOUT = 0.1
ALIGNED = 4  # patches of an image that are compared between the views, drawn anew each step
ABSENT = 0.1  # in evaluation, a weaker presence counts as none


def link(total: Tensor) -> Tensor:
    """Turn a class's sum of votes into its logit: log(1 + sum²)."""
    return total.float().square().log1p()


class PIPNet(Rival):
    WEIGHTS: ClassVar = {"alignment": 5, "tanh": 2, "classes": 2}
    ORIGINAL_WEIGHTS: ClassVar = {"early_alignment": 1, "early_tanh": 5}  # in pretraining

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        count = spec.rival.units or dim
        width = spec.head.width or dim
        self.vote_scale = spec.head.vote_scale
        self.add_on = nn.Sequential(nn.Linear(dim, width, bias=False), nn.Linear(width, count))
        self.sheet = nn.Parameter(torch.normal(1, 0.1, (count, classes)) / self.vote_scale)

    def prototype_weights(self) -> list[nn.Parameter]:
        return list(self.add_on.parameters())

    def maps(self, summary: Tensor | None, patches: Tensor) -> Tensor:
        return self.add_on(patches).float().softmax(-1)

    def forward(self, summary: Tensor | None, patches: Tensor) -> PlainOutput:
        maps = self.maps(summary, self.dropped(patches))
        presence = F.adaptive_max_pool2d(maps.permute(0, 3, 1, 2), 1).flatten(1)
        inner = {}
        if self.training:
            flat = patches.flatten(1, 2)
            some = flat[:, torch.randperm(flat.shape[1])[:ALIGNED]]
            views = F.dropout(some.expand(2, -1, -1, -1), VIEW_DROPOUT)
            inner = {"views": self.maps(summary, views), "found": presence}
        else:
            presence = presence * (presence >= ABSENT)
        votes = self.vote_scale * self.sheet
        logits = link(presence @ votes)
        return PlainOutput(logits, Evidence(presence, votes), inner=inner, link=link)

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        first, second = output.inner["views"]
        alignment = -((first * second).sum(-1) + 1e-12).log().mean()
        tanh = -(output.inner["found"].sum(0).tanh() + 1e-8).log().mean()
        if self.original and self.progress <= ORIGINAL_PRETRAINING:
            ramp = self.progress / ORIGINAL_PRETRAINING
            return {"early_alignment": ramp * alignment, "early_tanh": tanh}
        classes = self.cross_entropy(output.logits, labels)
        if self.progress <= PRETRAINING:
            classes = 0 * classes  # a gradient of zero still lets the sheet decay
        return {"alignment": alignment, "tanh": tanh, "classes": classes}

    @torch.no_grad()
    def after_step(self) -> None:
        if self.original and self.progress > ORIGINAL_PRETRAINING:
            self.sheet.sub_(SHRINK / self.vote_scale)
        self.sheet.clamp_(min=0)
