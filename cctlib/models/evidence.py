"""What a head that is not a `ConceptHead` returns, and the form in which that is explained."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from cctlib.errors import InputError
from cctlib.models.output import Output, SummedOutput, check_edit, fitted_attention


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
class PlainOutput(Output):
    logits: Tensor  # (batch, classes)
    evidence: Evidence | None = None
    concept_scores: Tensor | None = None  # (batch, global concepts), for methods that have them
    inner: dict[str, Tensor] = field(default_factory=dict)  # what the method's loss reads
    link: Callable[[Tensor], Tensor] = Tensor.clone  # from the evidence's sum to the logits

    def summed(self) -> "UnitOutput":
        """Return the evidence in the form that can be explained and edited."""
        assert self.evidence
        presence, votes, bias = self.evidence
        if bias is None:
            bias = votes.new_zeros(votes.shape[-1])
        elif bias.ndim == 2 and bias.shape[0] == 1:  # one image's own
            bias = bias[0]
        return UnitOutput(presence, bias, votes, self.link)


class UnitStream(NamedTuple):
    """A `UnitOutput` under the names that a `StreamOutput` has. `gamma` is the units' values."""

    logits: Tensor
    attention: Tensor
    slot_attention: Tensor | None
    gamma: Tensor
    beta: Tensor
    contributions: Tensor
    bias: Tensor


@dataclass(frozen=True)
class UnitOutput(SummedOutput):
    """One stream, in which each unit has a value that scales its vote. They share no total."""

    stream: ClassVar[str] = "global"  # the one key of each dictionary

    values: Tensor  # (batch, units)
    bias: Tensor  # (classes,)
    table: Tensor  # (units, classes), or (batch, units, classes): the votes at a value of 1
    link: Callable[[Tensor], Tensor] = Tensor.clone

    @property
    def votes(self) -> Tensor:
        """(batch, units, classes)."""
        return self.values[..., None] * self.table

    @property
    def logits(self) -> Tensor:  # type: ignore[override]
        return self.link(self.bias + self.votes.sum(1))

    @property
    def attention(self) -> dict[str, Tensor]:
        return {self.stream: self.values[:, None, None]}

    @property
    def contributions(self) -> dict[str, Tensor]:
        return {self.stream: self.votes}

    @property
    def slot_attention(self) -> dict[str, Tensor | None]:
        return {self.stream: self.places}

    @property
    def streams(self) -> dict[str, UnitStream]:
        attention = self.attention[self.stream]
        gamma = self.values[:, None]
        beta = self.table.expand(len(gamma), -1, -1)[:, None]
        own = UnitStream(self.logits, attention, self.places, gamma, beta, self.votes, self.bias)
        return {self.stream: own}

    def with_attention(self, attention: Tensor, stream: str | None = None) -> Self:
        """Return the output for other values, with every unit's vote as it was."""
        self._check(stream)
        totals = fitted_attention(attention, self.attention[self.stream])[:, 0].sum(1)
        return replace(self, values=totals)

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
        """Set a unit's value `to` a number, or `scale` it. 0 removes its vote.

        Args:
            patch: change only that patch's share of the unit.
            renormalise: has no effect, as the units share no total.
        """
        self._check(stream)
        patches = 0 if self.places is None else self.places.shape[2]
        check_edit(concept, to, scale, patch, self.values.shape[1], patches)
        old = self.values[:, concept]
        new = old * scale if scale is not None else torch.full_like(old, to or 0)
        if patch is not None:
            new = old.lerp(new, self.places[:, concept, patch])
        return replace(self, values=self._with_value(concept, new))

    def _with_value(self, concept: int, new: Tensor) -> Tensor:
        values = self.values.clone()
        values[:, concept] = new
        return values

    def _check(self, stream: str | None) -> None:
        if stream not in (None, self.stream):
            raise InputError(f"Set stream to one of {[self.stream]}, not {stream!r}.")
