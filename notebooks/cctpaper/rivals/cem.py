"""Concept embeddings (Espinosa Zarlenga et al. 2022): a concept blends two vectors of the image."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import Evidence, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Rival, Terms
from cctpaper.rivals.cbm import concept_cost

SIZE = 16  # of an embedding
GIVEN = 0.25  # RandInt: the chance that training sets a concept to its true value


class ConceptEmbeddings(Rival):
    WEIGHTS: ClassVar = {"concepts": 1}  # on the sum over the concepts
    ORIGINAL_WEIGHTS: ClassVar = {"concepts": 5}  # on their mean
    needs_patches = False
    needs_concepts = True

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        width = spec.head.width or dim
        self.contexts = nn.Sequential(nn.Linear(dim, width), nn.Linear(width, concepts * 2 * SIZE))
        self.score = nn.Linear(2 * SIZE, 1)  # one for all concepts
        nn.init.constant_(self.score.bias, -3)  # most concepts are absent
        self.out = nn.Linear(concepts * SIZE, classes)

    def classify(self, presence: Tensor, contexts: Tensor) -> Tensor:
        present, absent = contexts.chunk(2, -1)
        blend = torch.addcmul(absent, presence[..., None], present - absent)
        return self.out(blend.flatten(1))

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> PlainOutput:
        contexts = F.leaky_relu(self.contexts(self.dropped(summary))).unflatten(1, (-1, 2 * SIZE))
        logits = self.score(contexts)[..., 0]
        presence = logits.sigmoid()
        evidence = None
        if not self.training:
            present, absent = contexts.chunk(2, -1)
            weight = self.out.weight.unflatten(1, (-1, SIZE))
            votes = torch.einsum("bcs,kcs->bck", present - absent, weight)
            evidence = Evidence(presence, votes, self.out(absent.flatten(1)))
        inner = {"concepts": logits, "contexts": contexts}
        return PlainOutput(self.classify(presence, contexts), evidence, presence, inner)

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        assert concepts is not None
        logits = output.inner["concepts"].float()
        contexts = output.inner["contexts"].float()
        given = (torch.rand_like(logits) < GIVEN) & ~concepts.isnan()
        presence = torch.where(given, concepts, logits.sigmoid())
        cost = concept_cost(logits, concepts)
        return {
            "classes": self.cross_entropy(self.classify(presence, contexts), labels),
            "concepts": cost / logits.shape[1] if self.original else cost,
        }
