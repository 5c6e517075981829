"""What the grounded head returns, its loss, and how to correct it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from cctapp.grounded.attributes import decided, log_beliefs, siblings, yes_or_no
from cctlib.models import Evidence, UnitOutput
from cctlib.runs.scoring.votes import Presences

SEEN = 0.5  # the presence from which a part counts as in view


@dataclass(frozen=True, kw_only=True)
class GroundedOutput(UnitOutput):
    """The logits are `bias` plus the votes of the concepts, which are parts or decisions."""

    places: Tensor  # (batch, concepts, cells), summing to 1: where each concept is read
    masks: Tensor  # (batch, regions, rows, columns): what a picture outlines
    owners: Tensor  # (batch, regions): the concept that each region belongs to, or -1

    @property
    def region_votes(self) -> Tensor:
        """(batch, regions, classes)."""
        return self.votes

    @property
    def maps(self) -> Tensor:
        """(batch, concepts, rows, columns)."""
        return self.places.unflatten(2, self.masks.shape[2:])


@dataclass(frozen=True, kw_only=True)
class PartsOutput(GroundedOutput):
    """`values` is each part's presence."""

    stream = "spatial"

    shares: Tensor  # (batch, parts, cells): how far each cell belongs to each part
    gains: Tensor  # (parts,): what the `table` has been scaled by
    region_table: Tensor  # (batch, regions, classes): the regions' shares of the `table`

    @classmethod
    def of_regions(
        cls, masks: Tensor, owners: Tensor, votes: Tensor, bias: Tensor, gains: Tensor
    ) -> Self:
        """Give each part the `votes` (batch, regions, classes) of its regions, times its gain."""
        parts = torch.arange(len(gains), device=owners.device)
        members = (owners[:, None] == parts[:, None]).float()  # (batch, parts, regions)
        shares = (members @ masks.flatten(2).float()).clamp(max=1)
        votes = (gains @ members)[..., None] * votes
        return cls(
            members.amax(2),
            bias,
            members @ votes,
            places=F.normalize(shares, p=1, dim=-1),
            masks=masks & (owners >= 0)[..., None, None],
            owners=owners,
            shares=shares,
            gains=gains,
            region_table=votes,
        )

    @property
    def region_votes(self) -> Tensor:
        presence = self.values.gather(1, self.owners.clamp(min=0)) * (self.owners >= 0)
        return presence[..., None] * self.region_table

    @property
    def maps(self) -> Tensor:
        return self.shares.unflatten(2, self.masks.shape[2:])

    @property
    def attention(self) -> dict[str, Tensor]:
        """(batch, 1, cells, parts)."""
        return {"spatial": self.shares.mT[:, None]}

    def with_attention(self, attention: Tensor, stream: str | None = None) -> Self:
        areas = super().with_attention(attention, stream).values
        return replace(self, values=1 - (-areas).exp())

    @property
    def audited(self) -> "Likenesses":
        return Likenesses(self)


class Likenesses(Presences):
    """What the audit edits: how like each class's typical part each of the parts is.

    Such a unit votes for its own class alone, so the table of all their votes is never made.
    """

    def __init__(self, output: PartsOutput) -> None:
        units = (output.votes / output.gains[:, None]).flatten(1)
        super().__init__(Evidence(units, output.gains[:, None], output.bias))

    def sums(self) -> tuple[Tensor, ...]:
        return self.beta * len(self.gamma), self.bias.sum(0)

    def predict(self, gamma: Tensor, means: Sequence[Tensor] = ()) -> Tensor:
        by_part = gamma.squeeze(-2).unflatten(-1, (len(self.beta), -1))
        return ((by_part * self.beta).sum(-2) + self.bias[0, 0]).argmax(-1)


@dataclass(frozen=True, kw_only=True)
class DecisionsOutput(GroundedOutput):
    """`values` is each decision's 0 or 1."""

    scores: Tensor  # (batch, concepts): what the decisions were taken from
    attributes: Tensor  # (concepts,); see `attributes_of`

    @property
    def votes(self) -> Tensor:
        """A yes adds half of its row and a no takes half away. A value adds its whole row."""
        return (self.values - yes_or_no(self.attributes) / 2)[..., None] * self.table

    @property
    def logits(self) -> Tensor:  # type: ignore[override]
        return self.evidence.logits

    @property
    def evidence(self) -> Evidence:
        halves = yes_or_no(self.attributes) / 2
        return Evidence(self.values, self.table, self.bias - halves @ self.table)

    @property
    def concept_scores(self) -> Tensor:
        """Each concept's probability. It is shown, and has no part in the logits."""
        return log_beliefs(self.scores, self.attributes).exp()

    def _with_value(self, concept: int, new: Tensor) -> Tensor:
        """Between 0 and 1, it is that mixture of no and yes."""
        # Ruling an attribute's value out leaves the one that it had, or else the next likeliest.
        beliefs = self.values + self.concept_scores / 2
        chosen = torch.arange(len(self.attributes), device=beliefs.device) == concept
        no, yes = (decided(beliefs.masked_fill(chosen, x), self.attributes) for x in (-0.5, 2.5))
        own = siblings(self.attributes)[concept]
        return torch.where(own, no.lerp(yes, new.clamp(max=1)[:, None]), self.values)

    def losses(
        self, labels: Tensor, targets: Mapping[str, Tensor], smoothing: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the losses of the table, the concepts and the places, each a mean over images.

        The table learns from the true concepts, and the class sends the reader no gradient. So
        neither can learn to pass the class through a wrong decision.
        """
        marks = targets["global"]
        known = ~marks.isnan()
        given = replace(self, values=marks.where(known, self.values)).logits
        table = F.cross_entropy(given, labels, label_smoothing=smoothing, reduction="none")
        said_no = known & (marks == 0) & yes_or_no(self.attributes)
        right = marks.nan_to_num() * log_beliefs(self.scores, self.attributes)
        concepts = -(right + said_no * F.logsigmoid(-self.scores)).sum(1).mean()
        places = concepts.new_zeros(())
        if "spatial" in targets:  # (batch, patches, concepts), for the last so many concepts
            points = targets["spatial"].nan_to_num().mT
            found = (self.places[:, -points.shape[1] :] * points).sum(-1)
            pointed = points.amax(-1)
            each = -(found + math.exp(-20)).log() * pointed
            places = (each.sum(1) / pointed.sum(1).clamp(min=1)).mean()
        return (table * known.any(1)).mean(), concepts, places
