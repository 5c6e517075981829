"""What a concept head returns, and how to ask it "what if the attention were different?"."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from cctlib.errors import InputError
from cctlib.models.stream import StreamOutput, zero_padding


def centred(votes: Tensor) -> Tensor:
    """Subtract from each class's entry, on the last axis, the mean of the other classes'.

    What all classes get alike cancels in the softmax, so only this part bears on a decision.
    """
    classes = votes.shape[-1]
    return (votes - votes.mean(-1, keepdim=True)) * classes / max(classes - 1, 1)


class Output:
    """What the loop and the audit read of any head's answer. All but the logits may be None."""

    logits: Tensor  # (batch, classes)
    concept_scores: Any = None  # (batch, global concepts)
    evidence: Any = None  # an `Evidence`, for the audit
    audited: Any = None  # or the `Votes` that the audit edits, if the output makes its own
    places: Any = None  # (batch, concepts, patches): where each concept is read


class SummedOutput(Output):
    """One whose `logits` are its `bias` plus its `contributions`, so that it can be explained."""

    contributions: Any  # by stream: (batch, concepts, classes)
    bias: Any  # (classes,)

    @property
    def centred_logits(self: Any) -> Tensor:
        """How far each class's logit is above the mean of the other classes'."""
        return centred(self.logits)

    @property
    def centred_contributions(self: Any) -> dict[str, Tensor]:
        """The ones to show. In evaluation these and `centred_bias` sum to `centred_logits`."""
        return {name: centred(votes) for name, votes in self.contributions.items()}

    @property
    def centred_bias(self: Any) -> Tensor:
        return centred(self.bias)


@dataclass(frozen=True)
class HeadOutput(SummedOutput):
    """Logits and their explanation. Each dictionary has the keys "global" and/or "spatial"."""

    logits: Tensor  # (batch, classes)
    streams: dict[str, StreamOutput]

    @classmethod
    def of(cls, streams: dict[str, StreamOutput]) -> "HeadOutput":
        return cls(torch.stack([out.logits for out in streams.values()]).sum(0), streams)

    @property
    def attention(self) -> dict[str, Tensor]:
        """(batch, heads, tokens, concepts), summing to 1 over concepts."""
        return {name: stream.attention for name, stream in self.streams.items()}

    @property
    def slot_attention(self) -> dict[str, Tensor | None]:
        """(batch, concepts, tokens read), summing to 1 over tokens; None without slots."""
        return {name: stream.slot_attention for name, stream in self.streams.items()}

    @property
    def contributions(self) -> dict[str, Tensor]:
        """(batch, concepts, classes). In evaluation these and `bias` sum to the logits."""
        return {name: stream.contributions for name, stream in self.streams.items()}

    @property
    def bias(self) -> Tensor:
        return torch.stack([stream.bias for stream in self.streams.values()]).sum(0)

    @property
    def concept_scores(self) -> Tensor | None:
        """Attention to the global concepts, averaged over heads: (batch, concepts)."""
        return self.streams["global"].gamma.mean(1) if "global" in self.streams else None

    def with_attention(self, attention: Tensor, stream: str | None = None) -> "HeadOutput":
        """Return the output for other attention in one stream, with every vote as it was.

        `attention` is broadcast to (batch, heads, tokens, concepts).
        """
        name = self._named(stream)
        old = self.streams[name]
        attention = fitted_attention(attention, old.attention)
        new = replace(old, attention=zero_padding(attention, old.mask))
        new = replace(new, logits=new.logits_for(new.gamma))
        return HeadOutput.of(self.streams | {name: new})

    def intervene(
        self,
        concept: int,
        *,
        to: float | None = None,
        scale: float | None = None,
        stream: str | None = None,
        patch: int | None = None,
        renormalise: bool = True,
    ) -> "HeadOutput":
        """Set one concept's attention `to` a value, or `scale` it, in every head and image.

        Args:
            stream: "global" or "spatial"; needed only if the head has both.
            patch: change this token alone, counted along the rows; None changes all.
            renormalise: the other concepts share what is left of 1, in their old proportions.
        """
        old = self.streams[self._named(stream)].attention
        tokens, concepts = old.shape[2:]
        check_edit(concept, to, scale, patch, concepts, tokens)
        own = old[..., [concept]]
        own = edited(own, to, scale)
        chosen = torch.arange(concepts, device=old.device) == concept
        others = old
        if renormalise:
            own = own.clamp(max=1)
            others = (old + 1e-20) * ~chosen  # if they had nothing, they share alike
            others = others / others.sum(-1, keepdim=True).clamp(min=1e-30) * (1 - own)
        new = torch.where(chosen, own, others)
        if patch is not None:
            is_patch = torch.arange(tokens, device=old.device)[:, None] == patch
            new = torch.where(is_patch, new, old)
        return self.with_attention(new, stream)

    def _named(self, stream: str | None) -> str:
        if stream is None and len(self.streams) == 1:
            return next(iter(self.streams))
        if stream is None or stream not in self.streams:
            raise InputError(f"Set stream to one of {list(self.streams)}, not {stream!r}.")
        return stream


def edited(values: Tensor, to: float | None, scale: float | None) -> Tensor:
    """Return the values times `scale`, or else set `to` a number."""
    return torch.full_like(values, to or 0) if scale is None else values * scale


def fitted_attention(attention: Tensor, old: Tensor) -> Tensor:
    """Broadcast the attention to the shape of the `old` one."""
    try:
        return attention.to(old).expand_as(old)
    except RuntimeError:
        raise InputError(
            f"Attention of the shape {tuple(attention.shape)} does not fit (batch, heads, "
            f"tokens, concepts) = {tuple(old.shape)}. Add axes of length 1."
        ) from None


def check_edit(
    concept: object, to: object, scale: object, patch: object, concepts: int, patches: int
) -> None:
    _check_index("concept", concept, concepts)
    if (to is None) == (scale is None):
        raise InputError("Give exactly one of to (0 to 1) and scale (0 or more).")
    if to is None:
        _check_number("scale", scale, math.inf)
    else:
        _check_number("to", to, 1)
    if patch is not None:
        _check_index("patch", patch, patches)


def _check_index(name: str, index: object, count: int) -> None:
    if not isinstance(index, Integral) or not 0 <= int(index) < count:
        raise InputError(f"{name} must be a whole number from 0 to {count - 1}, not {index!r}.")


def _check_number(name: str, value: object, most: float) -> None:
    if not isinstance(value, Real) or not (math.isfinite(value) and 0 <= float(value) <= most):
        span = "from 0 to 1" if most == 1 else "of 0 or more"
        raise InputError(f"{name} must be a finite number {span}, not {value!r}.")
