"""What the training loop and the audit need of a rival method."""

from collections.abc import Mapping
from typing import ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.models import Head, PlainOutput
from cctlib.registry import Sizes
from cctlib.spec import Spec

Terms = dict[str, Tensor]  # of a loss, by name


class Rival(Head):
    """A head with its own loss: the sum of its `terms`, each times its weight."""

    WEIGHTS: ClassVar[dict[str, float]] = {}  # a term that is not listed counts once
    ORIGINAL_WEIGHTS: ClassVar[dict[str, float]] = {}  # those that `rival.original` adds or changes
    needs_concepts = False
    full_precision = True  # 16 bits cannot tell near prototypes' distances apart

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__()
        self.weights = self.weights_for(spec)
        if self.needs_concepts and not concepts:
            raise InputError(
                f"{spec.model} learns from global concept labels, and this run has none. Use data "
                "that has them, or a prototype method."
            )
        self.original = spec.rival.original
        self.classes = classes
        self.smoothing = spec.train.smoothing
        self.prototype_pace = spec.rival.prototype_pace
        self.feature_dropout = spec.head.feature_dropout

    @classmethod
    def build(cls, spec: Spec, sizes: Sizes) -> Self:
        rival = cls(spec, sizes.dim, sizes.classes, sizes.global_concepts)
        if rival.prototype_pace != 1 and not rival.prototype_weights():
            raise InputError(
                f"{spec.model} has no prototypes, so rival.prototype_pace would change nothing. "
                "Leave it out, and set train.lr or train.backbone_pace."
            )
        return rival

    @classmethod
    def weights_for(cls, spec: Spec) -> dict[str, float]:
        """Return the weight of each term of the loss in that run."""
        own = cls.WEIGHTS | cls.ORIGINAL_WEIGHTS if spec.rival.original else cls.WEIGHTS
        unknown = spec.rival.weights.keys() - own.keys()
        if unknown:
            raise InputError(
                f"{spec.model} has no loss term {sorted(unknown)}. Its rival.weights are: "
                f"{', '.join(own) or 'none'}."
            )
        return own | spec.rival.weights

    def prototype_weights(self) -> list[nn.Parameter]:
        """List what learns at `rival.prototype_pace`: the prototypes, and the layer before them."""
        return []

    def lr_multipliers(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.prototype_weights(), self.prototype_pace)

    def loss(self, output: PlainOutput, labels: Tensor, targets: Mapping[str, Tensor]) -> Tensor:
        terms = self.terms(output, labels, targets.get("global"))
        return torch.stack([self.weights.get(name, 1) * x for name, x in terms.items()]).sum()

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        raise NotImplementedError

    def maps(self, summary: Tensor, patches: Tensor) -> Tensor | None:
        """Return how strongly each unit is found at each patch: (batch, rows, columns, units)."""
        return None

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.float(), labels, label_smoothing=self.smoothing)

    def dropped(self, tokens: Tensor) -> Tensor:
        """Feature dropout, with one mask for all of an image's tokens."""
        if not (self.training and self.feature_dropout):
            return tokens
        between = [1] * (tokens.ndim - 2)
        mask = tokens.new_ones(len(tokens), *between, tokens.shape[-1])
        return tokens * F.dropout(mask, self.feature_dropout)
