"""A concept bottleneck (Koh et al. 2020), trained jointly: the classes see only the concepts."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import Evidence, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Rival, Terms


def concept_cost(logits: Tensor, concepts: Tensor | None) -> Tensor:
    """Binary cross-entropy, summed over an image's concepts. A NaN label does not count."""
    assert concepts is not None
    each = F.binary_cross_entropy_with_logits(
        logits.float(), concepts.nan_to_num(), reduction="none"
    )
    return (each * ~concepts.isnan()).sum(1).mean()


class ConceptBottleneck(Rival):
    WEIGHTS: ClassVar = {"concepts": 1}
    needs_patches = False
    needs_concepts = True

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        width = spec.head.width
        self.vote_scale = spec.head.vote_scale
        self.detect = nn.Sequential(nn.Linear(dim, width), nn.GELU()) if width else nn.Sequential()
        last = nn.Linear(width or dim, concepts)
        nn.init.constant_(last.bias, -3)  # most concepts are absent
        self.detect.append(last)
        self.sheet = nn.Parameter(torch.zeros(concepts, classes))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> PlainOutput:
        logits = self.detect(self.dropped(summary))
        presence = logits.sigmoid()
        votes = self.vote_scale * self.sheet
        evidence = Evidence(presence, votes, self.bias.clone())
        return PlainOutput(presence @ votes + self.bias, evidence, presence, {"concepts": logits})

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        return {
            "classes": self.cross_entropy(output.logits, labels),
            "concepts": concept_cost(output.inner["concepts"], concepts),
        }
