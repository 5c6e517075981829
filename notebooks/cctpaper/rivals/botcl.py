"""BotCL (Wang et al. 2023): an image is the presence or absence of concepts that slots find."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import Evidence, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Rival, Terms

CONCEPTS = 50
SIDE = 7  # of the paper's grid: positions are learned on it, and sums are scaled to it


class BotCL(Rival):
    WEIGHTS: ClassVar = {
        "contrast": 0.1,
        "quantisation": 0.1,
        "consistency": 0.01,
        "distinctness": 0.05,
    }
    ORIGINAL_WEIGHTS: ClassVar = {"area": 0.1}

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        count = spec.rival.units or CONCEPTS
        depth = spec.head.width or dim
        self.vote_scale = spec.head.vote_scale
        self.add_on = nn.Linear(dim, depth)
        self.position = nn.Parameter(torch.zeros(1, depth, SIDE, SIDE))
        self.slots = nn.Parameter(torch.randn(count, depth) * depth**-0.5)
        self.sheet = nn.Parameter(torch.randn(count, classes) * 0.01 / self.vote_scale)
        self.bias = nn.Parameter(torch.zeros(classes)) if self.original else None

    def attend(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Attention (batch, rows, columns, concepts), and the features that it is paid to."""
        features = self.add_on(self.dropped(patches))
        position = F.interpolate(self.position, patches.shape[1:3], mode="bilinear")
        scores = (features + position.permute(0, 2, 3, 1)) @ self.slots.T
        if self.original:
            return normalised(scores).sigmoid(), features
        return scores.sigmoid() * scores.softmax(-1), features  # concepts compete, and may all lose

    def maps(self, summary: Tensor, patches: Tensor) -> Tensor:
        return self.attend(patches)[0]

    def forward(self, summary: Tensor | None, patches: Tensor) -> PlainOutput:
        attention, features = self.attend(patches)
        attention = attention.flatten(1, 2)
        presence = (attention.mean(1) * SIDE**2).float().tanh()
        votes = self.vote_scale * self.sheet
        inner = {"presence": presence}
        if self.training:
            inner["looks"] = attention.mT @ features.flatten(1, 2)
            inner["area"] = attention.mean()
        if self.bias is None:
            return PlainOutput(presence @ votes, Evidence(presence, votes), inner=inner)
        evidence = Evidence(presence, votes, self.bias.clone())
        return PlainOutput(presence @ votes + self.bias, evidence, inner=inner)

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        presence = output.inner["presence"]
        code = 2 * presence - 1
        terms = {
            "classes": self.cross_entropy(output.logits, labels),
            "contrast": contrast(presence, labels),
            "quantisation": (code.abs() - 1).square().mean(),
            **regularisers(presence, output.inner["looks"].float()),
        }
        if self.original:
            terms["area"] = output.inner["area"]
        return terms


def normalised(scores: Tensor) -> Tensor:
    """Scale each concept's map (batch, rows, columns, concepts) to sum to the total of all maps."""
    means = scores.mean((1, 2), keepdim=True)
    divisors = means.abs().clamp(min=1e-6).copysign(means)  # scores of both signs can cancel
    return scores / divisors * means.sum(-1, keepdim=True)


def contrast(presence: Tensor, labels: Tensor) -> Tensor:
    """Make two images' codes agree if they share a class. Both kinds of pair weigh alike."""
    same = labels[:, None] == labels
    code = 2 * presence - 1
    code = code - code.mean(0)  # most concepts are absent from most images, which is no likeness
    costs = F.binary_cross_entropy_with_logits(code @ code.T / 2, same.float(), reduction="none")
    itself = torch.eye(len(same), dtype=torch.bool, device=same.device)
    kinds = (same & ~itself, ~same)
    return torch.stack([(costs * kind).sum() / kind.sum().clamp(min=1) for kind in kinds]).sum()


def regularisers(presence: Tensor, looks: Tensor) -> dict[str, Tensor]:
    """Make a concept look alike wherever it is more present than usual, and unlike the others."""
    found = (presence > presence.mean(0)).to(looks.dtype)
    count = found.sum(0)
    total = (F.normalize(looks, dim=-1) * found[..., None]).sum(0)
    within = (total.square().sum(-1) - count) / (count * (count - 1)).clamp(min=1)
    means = F.normalize(total, dim=-1)
    pairs = len(means) * (len(means) - 1) // 2
    between = (means @ means.T).triu(1).sum() / max(1, pairs)
    return {"consistency": 1 - within.mean(), "distinctness": between}
