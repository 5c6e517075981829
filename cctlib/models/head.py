"""The explainable classifier head: a global stream, a spatial stream, or both."""

import math
from numbers import Integral
from typing import Literal, cast

import torch
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.method import SLOT_VARIANTS, ConstantConcepts
from cctlib.models.base import Head
from cctlib.models.output import HeadOutput
from cctlib.models.relations import Relations
from cctlib.models.stream import SealedStream, Stream


class ConceptHead(Head):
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

    Our additions:
        sealed: each concept's vote is a row of one learned table, and the heads' attention is
            averaged before it meets that table. The slots then shape only the keys.
        vote_scale: a sealed table is its weights times this, so that it learns so much faster.
        top_k: each token keeps only its k strongest concepts.
        relations: the two streams' slots exchange information before the cross-attention.
        feature_dropout: on the summary and the patches.
    """

    def __init__(
        self,
        dim: int,
        classes: int,
        global_concepts: int = 0,
        spatial_concepts: int = 0,
        *,
        slots: str | None = "sa",
        spatial_slots: str | None = "same",
        spatial_position: bool = True,
        width: int | None = None,
        heads: int = 2,
        steps: int | None = None,
        dropout: float = 0.1,
        slots_read: Literal["summary", "patches"] = "summary",
        global_tokens: Literal["summary", "patches"] = "summary",
        sealed: bool = False,
        vote_scale: float = 10,
        top_k: int | None = None,
        relations: bool = False,
        feature_dropout: float = 0,
    ) -> None:
        super().__init__()
        width = dim if width is None else width
        _at_least(1, dim=dim, classes=classes, width=width, heads=heads)
        if steps is not None:
            _at_least(1, steps=steps)
        if top_k is not None:
            _at_least(1, top_k=top_k)
        if not 0 < vote_scale < math.inf:
            raise InputError(f"vote_scale must be a number above 0, not {vote_scale!r}.")
        _at_least(0, global_concepts=global_concepts, spatial_concepts=spatial_concepts)
        _one_of((*SLOT_VARIANTS, None), slots=slots)
        _one_of((*SLOT_VARIANTS, None, "same"), spatial_slots=spatial_slots)
        _one_of(("summary", "patches"), slots_read=slots_read, global_tokens=global_tokens)
        if not global_concepts and not spatial_concepts:
            raise InputError("A head needs concepts. Set global_concepts or spatial_concepts.")

        spatial_slots = slots if spatial_slots == "same" else spatial_slots
        if relations and not (global_concepts and slots and spatial_concepts and spatial_slots):
            raise InputError(
                "Relations need global and spatial concepts, with slots in both streams. "
                "Give both kinds of concept, and set slots and spatial_slots."
            )

        def build_stream(concepts: int, variant: str | None, position: bool = True) -> Stream:
            source: nn.Module
            if variant is None:
                source = ConstantConcepts(concepts, width)
            else:
                source = SLOT_VARIANTS[variant](dim, concepts, width, steps)
                source.position.requires_grad_(position)
            shared = (source, dim, classes, width, heads, dropout, top_k)
            return SealedStream(*shared, concepts, vote_scale) if sealed else Stream(*shared)

        self.dim = dim
        self.streams = nn.ModuleDict()
        if global_concepts:
            self.streams["global"] = build_stream(global_concepts, slots)
        if spatial_concepts:
            self.streams["spatial"] = build_stream(
                spatial_concepts, spatial_slots, spatial_position
            )
        # By stream: which tokens attend to the concepts, and which the slots read.
        self.attending = {"global": global_tokens, "spatial": "patches"}
        self.read_by_slots = dict(self.attending)
        if slots is not None and slots_read == "patches":
            self.read_by_slots["global"] = "patches"
        self.needs_patches = bool(spatial_concepts) or self.read_by_slots["global"] == "patches"
        self.relations = Relations(width) if relations else None
        self.feature_dropout = nn.Dropout(feature_dropout)

    def stream(self, name: str) -> Stream:
        return cast(Stream, self.streams[name])

    def vote_tables(self) -> dict[str, Tensor | None]:
        """Return each stream's votes. CT's heads are added up, as if they attended alike."""
        votes = {name: self.stream(name).votes for name in self.streams}
        return {name: None if table is None else table.sum(0) for name, table in votes.items()}

    def forward(
        self, summary: Tensor, patches: Tensor | None = None, mask: Tensor | None = None
    ) -> HeadOutput:
        """Return the logits, and the attention behind them.

        Args:
            summary: (batch, dim).
            patches: (batch, length, dim), or (batch, rows, columns, dim).
            mask: one value a patch: 1 if it is real, and 0 if it is padding, which then counts
                for nothing.
        """
        self._check(summary, patches, mask)
        tokens = {"summary": self.feature_dropout(summary)[:, None]}  # (batch, 1, dim)
        masks: dict[str, Tensor] = {}
        if self.needs_patches and patches is not None:
            patches = self.feature_dropout(patches).flatten(1, -2)  # (batch, length, dim)
            if mask is not None:
                masks["patches"] = mask.flatten(1).to(patches.device, torch.bool)
                patches = patches.where(masks["patches"][..., None], 0)
            tokens["patches"] = patches

        # Each stream makes its concept vectors (Eq. 1 to 4 in method.py) ...
        concepts = {}
        slot_attention = {}
        for name in self.streams:
            kind = self.read_by_slots[name]
            source = self.stream(name).source
            concepts[name], slot_attention[name] = source(tokens[kind], masks.get(kind))
        if self.relations:
            concepts = self.relations(concepts["global"], concepts["spatial"])

        # ... and its tokens attend to them (Eq. 5 and 6). The streams' logits add up.
        outputs = {}
        for name in self.streams:
            kind = self.attending[name]
            outputs[name] = self.stream(name).output(
                tokens[kind], concepts[name], slot_attention[name], masks.get(kind)
            )
        return HeadOutput.of(outputs)

    def _check(self, summary: Tensor, patches: Tensor | None, mask: Tensor | None) -> None:
        if summary is None:
            raise InputError(
                f"The head needs a summary, (batch, {self.dim}). If your backbone has none, pass "
                "the mean of the tokens: head(tokens.mean(1), tokens)."
            )
        for name, given in {"summary": summary, "patches": patches, "mask": mask}.items():
            if given is not None and not isinstance(given, Tensor):
                raise InputError(f"The {name} must be a torch tensor, not {type(given).__name__}.")
        if not all(each.is_floating_point() for each in (summary, patches) if each is not None):
            raise InputError("The head reads a backbone's features, as floats. Embed ids first.")
        if summary.ndim != 2 or summary.shape[1] != self.dim:
            raise InputError(
                f"The summary must be (batch, {self.dim}), not {tuple(summary.shape)}. Pass the "
                "CLS token or the mean of the patches, and build the head with their width as dim."
            )
        if patches is None:
            if self.needs_patches:
                raise InputError("This head reads patches. Call it as head(summary, patches).")
        elif patches.ndim not in (3, 4) or (patches.shape[0], patches.shape[-1]) != summary.shape:
            raise InputError(
                f"The patches must be ({len(summary)}, length, {self.dim}) or ({len(summary)}, "
                f"rows, columns, {self.dim}), not {tuple(patches.shape)}. Put the channels last."
            )
        if mask is not None:
            _check_mask(mask, patches)


def _check_mask(mask: Tensor, patches: Tensor | None) -> None:
    if patches is None:
        raise InputError("A mask is of the patches. Call head(summary, patches, mask).")
    shapes = [tuple(patches.shape[:-1]), (len(patches), patches.shape[1:-1].numel())]
    if tuple(mask.shape) not in shapes:
        raise InputError(f"The mask must be {shapes[0]}, not {tuple(mask.shape)}.")
    is_binary = ((mask == 0) | (mask == 1)).all()
    has_real_tokens = mask.flatten(1).any(1).all()
    if not (is_binary and has_real_tokens):
        raise InputError(
            "The mask is 1 for a real token and 0 for padding, and each row needs a real token. "
            "Invert a key_padding_mask, and compare an additive one with 0."
        )


def _at_least(least: int, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def _one_of(choices: tuple[str | None, ...], **values: object) -> None:
    for name, value in values.items():
        if value not in choices:
            raise InputError(f"{name} must be one of {choices}, not {value!r}.")
