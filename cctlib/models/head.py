"""The explainable classifier head: a global stream, a spatial stream, or both."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.models.slots import STEPS, Variant
from cctlib.models.stream import Stream, StreamOutput


@dataclass(frozen=True)
class HeadOutput:
    """Logits and their explanation. Each dictionary has the keys "global" and/or "spatial"."""

    logits: Tensor  # (batch, classes)
    streams: dict[str, StreamOutput]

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


class ConceptHead(nn.Module):
    """CT's or CCT's head, for any backbone.

    Args:
        dim: width of the backbone's tokens.
        classes: number of logits.
        global_concepts: concepts that describe the whole image.
        spatial_concepts: concepts that describe each patch.
        slots: "sa", "isa" or "boqsa" for CCT; None for CT's constant concepts.
        spatial_slots: the same choice for the spatial stream alone; "same" follows `slots`.
        spatial_position: False keeps the spatial slots' position matrix at zero.
        width: the concept width d; None is `dim`.
        heads: attention heads. If they do not divide `width`, each head's share is rounded up.
        steps: slot iterations; None is 1 for SA and 3 for the others.
        dropout: on the attention and on each stream's logits.
        slots_read: what the global stream's slots read, if its token is the summary.
        global_tokens: what attends to the global concepts.
    """

    def __init__(
        self,
        dim: int,
        classes: int,
        global_concepts: int = 0,
        spatial_concepts: int = 0,
        *,
        slots: Variant | None = "sa",
        spatial_slots: Variant | Literal["same"] | None = "same",
        spatial_position: bool = True,
        width: int | None = None,
        heads: int = 2,
        steps: int | None = None,
        dropout: float = 0.1,
        slots_read: Literal["summary", "patches"] = "summary",
        global_tokens: Literal["summary", "patches"] = "summary",
    ) -> None:
        super().__init__()
        width = dim if width is None else width
        _at_least(1, dim=dim, classes=classes, width=width, heads=heads)
        _at_least(1, steps=1 if steps is None else steps)
        _at_least(0, global_concepts=global_concepts, spatial_concepts=spatial_concepts)
        _one_of((*STEPS, None), slots=slots)
        _one_of((*STEPS, None, "same"), spatial_slots=spatial_slots)
        _one_of(("summary", "patches"), slots_read=slots_read, global_tokens=global_tokens)
        if not global_concepts and not spatial_concepts:
            raise InputError("A head needs concepts. Set global_concepts or spatial_concepts.")

        self.dim = dim
        self._global_patches = global_tokens == "patches"
        self._slots_read_patches = slots is not None and slots_read == "patches"
        self.needs_patches = bool(
            spatial_concepts or self._global_patches or self._slots_read_patches
        )
        spatial_slots = slots if spatial_slots == "same" else spatial_slots
        wanted = {
            "global": (global_concepts, slots, True),
            "spatial": (spatial_concepts, spatial_slots, spatial_position),
        }
        self.streams = nn.ModuleDict(
            {
                name: Stream(dim, classes, count, source, width, heads, steps, dropout, position)
                for name, (count, source, position) in wanted.items()
                if count
            }
        )

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> HeadOutput:
        """`summary` is (batch, dim); `patches` (batch, length, dim) or (batch, rows, cols, dim)."""
        self._check(summary, patches)
        patches = None if patches is None else patches.flatten(1, -2)
        outputs = {}
        if "global" in self.streams:
            tokens = patches if self._global_patches else summary[:, None]
            context = patches if self._slots_read_patches else None
            outputs["global"] = self.streams["global"](tokens, context)
        if "spatial" in self.streams:
            outputs["spatial"] = self.streams["spatial"](patches)
        return HeadOutput(torch.stack([out.logits for out in outputs.values()]).sum(0), outputs)

    def _check(self, summary: Tensor, patches: Tensor | None) -> None:
        if summary.ndim != 2 or summary.shape[1] != self.dim:
            raise InputError(
                f"The summary must be (batch, {self.dim}), not {tuple(summary.shape)}. Pass the "
                "CLS token or the mean of the patches, and build the head with their width as dim."
            )
        if patches is None:
            if self.needs_patches:
                raise InputError("This head reads patches. Call it as head(summary, patches).")
        elif patches.ndim not in (3, 4) or (len(patches), patches.shape[-1]) != summary.shape:
            raise InputError(
                f"The patches must be ({len(summary)}, length, {self.dim}) or ({len(summary)}, "
                f"rows, columns, {self.dim}), not {tuple(patches.shape)}. Put the channels last."
            )


def _at_least(least: int, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def _one_of(choices: tuple[str | None, ...], **values: object) -> None:
    for name, value in values.items():
        if value not in choices:
            raise InputError(f"{name} must be one of {choices}, not {value!r}.")
