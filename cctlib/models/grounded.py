"""The grounded CCT, our extension: a logit is a bias plus the votes that its picture shows.

patches -> regions (where) -> parts (what) -> likeness to each class's typical part -> votes
                                           -> or, with concept labels, decisions    -> a table
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.models.attributes import Decisions, decided, log_beliefs
from cctlib.models.grounded_output import DecisionsOutput, GroundedOutput, PartsOutput
from cctlib.models.likeness import Likeness
from cctlib.models.regions import Pooled, Regions

MOST_AXES = 96  # along which parts are compared
STARTING_SCALE = 24  # logits for a perfect likeness in all the parts


class GroundedHead(nn.Module):
    """Reads the patches alone. With no `concepts`, its parts vote.

    With `isolate`, the patches' lower half is the image once more, as `Backbone.apart` encodes it.
    """

    needs_patches = True
    full_precision = True  # 16 bits would blur the likenesses

    def __init__(
        self,
        dim: int,
        classes: int,
        concepts: int = 0,
        *,
        parts: int = 12,
        background: int = 4,
        width: int | None = None,
        shrinkage: float = 0.1,
        feature_dropout: float = 0,
        isolate: bool = False,
    ) -> None:
        super().__init__()
        width = width or dim
        self.isolate = isolate
        self.regions = Regions(dim, parts, background).requires_grad_(not isolate)
        self.likeness = Likeness(parts, dim, min(width, dim, MOST_AXES), classes, shrinkage)
        self.bias = nn.Parameter(torch.zeros(classes))
        self.decisions = None
        if concepts:
            self.decisions = Decisions(parts, dim, width, concepts, classes, feature_dropout)
        else:
            self.log_gains = nn.Parameter(torch.zeros(parts))

    @property
    def streams(self) -> tuple[str]:
        return (PartsOutput.stream if self.decisions is None else DecisionsOutput.stream,)

    @property
    def gains(self) -> Tensor:
        return self.log_gains.exp() * STARTING_SCALE / len(self.log_gains)

    @property
    def table(self) -> Tensor:
        """The votes of each decision, or else of each class's typical part: (rows, classes)."""
        if self.decisions is not None:
            return self.decisions.table
        typical = self.likeness.typical
        return (self.gains[:, None, None] * typical.mT @ typical).flatten(0, 1)

    def pooled(self, patches: Tensor) -> Pooled:
        if not isinstance(patches, Tensor) or patches.ndim != 4:
            raise InputError("The grounded head reads patches (batch, rows, columns, dim).")
        tokens = patches.flatten(1, 2)
        return self.regions.apart(*tokens.chunk(2, 1)) if self.isolate else self.regions(tokens)

    def forward(self, summary: Tensor | None, patches: Tensor) -> GroundedOutput:
        regions, weights, parts, presence = self.pooled(patches)
        likeness = self.likeness(parts)  # (batch, parts, classes)
        if self.decisions is None:
            return PartsOutput(presence, self.bias.clone(), regions, weights, likeness, self.gains)
        attributes = self.decisions.attributes
        scores = self.decisions(parts, likeness)
        values = decided(log_beliefs(scores.detach(), attributes).exp(), attributes)
        places = self.decisions.places @ weights  # (batch, concepts, patches)
        table = self.decisions.table
        return DecisionsOutput(
            values, self.bias.clone(), regions, places, scores, table, attributes
        )

    @torch.no_grad()
    def start_table(self, names: Sequence[str], marks: Tensor, labels: Tensor) -> None:
        if self.decisions is not None:
            self.bias.copy_(self.decisions.start(names, marks, labels))

    @torch.no_grad()
    def refit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Find each class's typical parts, from the training images' patches and classes."""
        pooled = ((self.pooled(patches), labels) for patches, labels in batches)
        self.likeness.fit((each.parts, each.presence, labels) for each, labels in pooled)
