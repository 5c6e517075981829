"""What the grounded head returns, its loss, and how to correct it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.errors import InputError
from cctlib.models.attributes import decided, log_beliefs, siblings, yes_or_no
from cctlib.models.evidence import Evidence
from cctlib.models.output import Centred, check_edit, fitted_attention


class GroundedStream(NamedTuple):
    """The output under the names that a `StreamOutput` has. `gamma` is the concepts' values."""

    logits: Tensor
    attention: Tensor
    slot_attention: Tensor
    gamma: Tensor
    beta: Tensor
    contributions: Tensor
    bias: Tensor


@dataclass(frozen=True)
class GroundedOutput(Centred):
    """The logits are `bias` plus the `contributions`. A concept is a part, or a decision."""

    stream: ClassVar[str]  # the one key of each dictionary

    values: Tensor  # (batch, concepts): a part's presence, or a decision's 0 or 1
    bias: Tensor  # (classes,)
    regions: Tensor  # (batch, patches, slots), summing to 1 over the slots; the parts come first
    places: Tensor  # (batch, concepts, patches), summing to 1: where each concept is read

    @property
    def votes(self) -> Tensor:
        """(batch, concepts, classes)."""
        raise NotImplementedError

    @property
    def evidence(self) -> Evidence:
        """The same sum over votes that no image changes, which is the form that is audited."""
        raise NotImplementedError

    @property
    def attention(self) -> dict[str, Tensor]:
        raise NotImplementedError

    @property
    def concept_scores(self) -> Tensor | None:
        return None

    @property
    def logits(self) -> Tensor:
        return self.bias + self.votes.sum(1)

    @property
    def contributions(self) -> dict[str, Tensor]:
        return {self.stream: self.votes}

    @property
    def slot_attention(self) -> dict[str, Tensor]:
        return {self.stream: self.places}

    @property
    def streams(self) -> dict[str, GroundedStream]:
        full, none = (replace(self, values=torch.full_like(self.values, x)).votes for x in (1, 0))
        attention = self.attention[self.stream]
        gamma, beta = self.values[:, None], (full - none)[:, None]
        own = GroundedStream(
            self.logits, attention, self.places, gamma, beta, self.votes, self.bias
        )
        return {self.stream: own}

    def with_attention(self, attention: Tensor, stream: str | None = None) -> Self:
        """The output for other decisions, or other shares of the patches; what is read stays."""
        self._check(stream)
        area = fitted_attention(attention, self.attention[self.stream])[:, 0].sum(1)
        return replace(self, values=area if self.stream == "global" else 1 - (-area).exp())

    def _check(self, stream: str | None) -> None:
        if stream not in (None, self.stream):
            raise InputError(f"Set stream to one of {[self.stream]}, not {stream!r}.")

    def intervene(
        self,
        concept: int,
        *,
        to: float | None = None,
        scale: float | None = None,
        stream: str | None = None,
        patch: int | None = None,
        renormalise: bool = True,
    ) -> Self:
        """Set a concept's value `to` a number, or `scale` it. 0 hides a part, or decides "no".

        Args:
            patch: change only that patch's share of a part.
            renormalise: has no effect, as the concepts share no total.
        """
        self._check(stream)
        check_edit(concept, to, scale, patch, *self.places.shape[1:])
        old = self.values[:, concept]
        new = old * scale if scale is not None else torch.full_like(old, to or 0)
        if patch is not None:
            new = old.lerp(new, self.places[:, concept, patch])
        return replace(self, values=self._with_value(concept, new))

    def _with_value(self, concept: int, new: Tensor) -> Tensor:
        values = self.values.clone()
        values[:, concept] = new
        return values


@dataclass(frozen=True)
class PartsOutput(GroundedOutput):
    stream = "spatial"

    likeness: Tensor  # (batch, parts, classes), from -1 to 1
    gains: Tensor  # (parts,): logits for a perfect likeness

    @property
    def votes(self) -> Tensor:
        return (self.gains * self.values)[..., None] * self.likeness

    @property
    def attention(self) -> dict[str, Tensor]:
        """(batch, 1, patches, parts). What is short of 1 goes to the background."""
        return {"spatial": self.regions[:, None, :, : len(self.gains)]}

    @property
    def evidence(self) -> Evidence:
        """A unit is one class's typical part, as a prototype would be."""
        own_class = torch.eye(len(self.bias), device=self.bias.device)
        presence = (self.values[..., None] * self.likeness).flatten(1)
        return Evidence(presence, torch.kron(self.gains[:, None], own_class), self.bias)


@dataclass(frozen=True)
class DecisionsOutput(GroundedOutput):
    stream = "global"

    scores: Tensor  # (batch, concepts): what the decisions were taken from
    table: Tensor  # (concepts, classes)
    attributes: Tensor  # (concepts,); see `attributes_of`

    @property
    def votes(self) -> Tensor:
        """A yes adds half of its row and a no takes half away. A value adds its whole row."""
        return (self.values - yes_or_no(self.attributes) / 2)[..., None] * self.table

    @property
    def logits(self) -> Tensor:
        return self.evidence.logits

    @property
    def attention(self) -> dict[str, Tensor]:
        """(batch, 1, 1, concepts): the decisions."""
        return {"global": self.values[:, None, None]}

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
        """The table's, the concepts' and the places' losses, each a mean over the images.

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
