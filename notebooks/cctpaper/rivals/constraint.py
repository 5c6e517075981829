"""The super-class constraint: nearly all of the fine classes' probability lies in one class.

Here the fine classes are the global concepts, and the super-classes are the classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.models import Examples
from cctlib.spec import Spec
from cctpaper.rivals.base import Rival

SHARE = 0.95


def satisfied(concept_scores: Tensor, predictions: Tensor, class_of: Tensor) -> Tensor:
    """Flag the images whose predicted class holds `SHARE` of their concept scores."""
    inside = (concept_scores * (class_of == predictions[:, None])).sum(1)
    return inside >= SHARE * concept_scores.sum(1)


class NestedRival(Rival):
    """A linear layer over the fine classes, and the knowledge of which class each lies in."""

    needs_patches = False
    needs_concepts = True
    members: Tensor  # (classes, concepts)

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        self.fine = nn.Linear(dim, concepts)
        self.register_buffer("members", torch.ones(classes, concepts, dtype=torch.bool))

    def prepare(self, examples: Examples) -> None:
        class_of_concept = examples.class_of_concept
        if class_of_concept is None:
            raise InputError(
                "The constraint methods need global concepts that each occur in one class only, "
                "as CIFAR-100's fine classes do. Use such data, or cbm or cem."
            )
        self.members.copy_(torch.arange(self.classes)[:, None] == class_of_concept)

    def log_mass(self, logits: Tensor, inside: bool = True) -> Tensor:
        """Take the logits' log-sum-exp inside, or outside, each class: (batch, classes)."""
        by_class = logits.float()[:, None].masked_fill(self.members != inside, -1e4)
        return by_class.logsumexp(-1)

    def fine_costs(self, logits: Tensor, concepts: Tensor | None) -> Tensor:
        """Cross-entropy over the last axis; 0 for an image with no concept label."""
        assert concepts is not None
        marks = F.normalize(concepts.nan_to_num(), p=1, dim=-1)
        marks = marks if logits.ndim == 2 else marks[:, None]
        return -(logits.float().log_softmax(-1) * marks).sum(-1)
