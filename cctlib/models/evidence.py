"""What a head that is not a `ConceptHead` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


class Evidence(NamedTuple):
    """The top class is that of `bias` + `presence` @ `votes`. A unit is a prototype or concept."""

    presence: Tensor  # (batch, units)
    votes: Tensor  # (units, classes), or (batch, units, classes)
    bias: Tensor | None = None  # (classes,), or (batch, classes)

    @property
    def logits(self) -> Tensor:
        total = (self.presence[:, None] @ self.votes)[:, 0]
        return total if self.bias is None else total + self.bias


@dataclass(frozen=True)
class RivalOutput:
    logits: Tensor  # (batch, classes)
    evidence: Evidence | None = None
    concept_scores: Tensor | None = None  # (batch, global concepts), for methods that have them
    inner: dict[str, Tensor] = field(default_factory=dict)  # what the method's loss reads
