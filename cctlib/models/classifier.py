"""A backbone with a head on it, and the plain head that CT and CCT are compared with."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cctlib.models.backbones import Backbone, Tokens
from cctlib.models.head import ConceptHead
from cctlib.models.output import HeadOutput
from cctlib.rivals.base import Rival, RivalOutput


@dataclass(frozen=True)
class LinearOutput:
    logits: Tensor  # (batch, classes)
    concept_logits: Tensor | None  # (batch, concepts)

    @property
    def concept_scores(self) -> Tensor | None:
        return None if self.concept_logits is None else self.concept_logits.softmax(-1)


Output = HeadOutput | LinearOutput | RivalOutput


class LinearHead(nn.Module):
    """A linear classifier, and beside it a linear probe for the global concepts.

    The probe reads detached features, so the concept labels never reach the classifier.
    With `mean_patch`, both read the mean of the patches in place of the summary token.
    """

    def __init__(self, dim: int, classes: int, concepts: int = 0, mean_patch: bool = False) -> None:
        super().__init__()
        self.needs_patches = mean_patch
        self.classes = nn.Linear(dim, classes)
        self.probe = nn.Linear(dim, concepts) if concepts else None

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> LinearOutput:
        if self.needs_patches and patches is not None:
            summary = patches.flatten(1, -2).mean(1)
        concepts = self.probe(summary.detach()) if self.probe else None
        return LinearOutput(self.classes(summary), concepts)


class Classifier(nn.Module):
    """Images, or the backbone's tokens for them, to logits and an explanation."""

    centre: Tensor  # (2, dim): a row for the summary, a row for the patches
    scale: Tensor
    whitening: Tensor | None  # (dim, dim), for the summary

    def __init__(
        self,
        backbone: Backbone,
        head: ConceptHead | LinearHead | Rival,
        pool: int | None = None,
        whiten: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.pool = backbone, head, pool
        self.register_buffer("centre", torch.zeros(2, backbone.dim))
        self.register_buffer("scale", torch.ones(2, backbone.dim))
        self.register_buffer("whitening", torch.eye(backbone.dim) if whiten else None)

    def tokens(self, inputs: Tensor | Tokens) -> Tokens:
        return inputs if isinstance(inputs, Tokens) else self.backbone(inputs).pooled(self.pool)

    def scaled(self, inputs: Tensor | Tokens) -> Tokens:
        """What the head reads. Patches that it does not need are left as they are."""
        summary, patches = self.tokens(inputs)
        summary = (summary - self.centre[0]) / self.scale[0]
        if self.whitening is not None:
            summary = summary @ self.whitening
        if self.head.needs_patches:
            patches = (patches - self.centre[1]).div_(self.scale[1])
        return Tokens(summary, patches)

    def forward(self, inputs: Tensor | Tokens) -> Output:
        summary, patches = self.scaled(inputs)
        if isinstance(self.head, Rival):  # 16 bits cannot tell near prototypes' distances apart
            with torch.autocast(summary.device.type, enabled=False):
                return self.head(summary.float(), patches.float())
        return self.head(summary, patches if self.head.needs_patches else None)

    def learned_state(self, with_backbone: bool) -> dict[str, Tensor]:
        """A copy of the weights, on the CPU."""
        return {
            name: tensor.to("cpu", copy=True).contiguous()
            for name, tensor in self.state_dict().items()
            if with_backbone or not name.startswith("backbone.")
        }
