"""The method with each product in the order in which it is printed.

This is the baseline of the benchmarks, and the reference of the tests. It uses a stream's own
weights, and leaves out dropout, masks and `top_k`. The shapes' letters are those of `method.py`.
"""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib import ConceptHead
from cctlib.method import ConceptSlots, ImplicitSlotAttention, QuerySlotAttention, SlotAttention
from cctlib.models.stream import SealedStream, Stream


def slot_step(source: ConceptSlots, slots: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Apply Eq. 1 to 3 once."""
    queries = source.query(source.norm_slots(slots))
    scores = queries @ source.key(inputs).mT / math.sqrt(slots.shape[-1])
    attention = scores.softmax(dim=1)  # (B, C, L)
    if isinstance(source, SlotAttention):
        attention = (attention + 1e-8) / (attention + 1e-8).sum(dim=-1, keepdim=True)
    else:
        attention = attention / (attention.sum(dim=-1, keepdim=True) + 1e-8)
    updates = attention @ source.value(inputs)  # (B, C, W)
    slots = source.gru(updates.flatten(0, 1), slots.flatten(0, 1))
    return slots.view_as(updates), attention


def concept_slots(source: ConceptSlots, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Return the concept vectors (B, C, W), and the last step's attention (B, C, L)."""
    inputs = source.norm_inputs(tokens)
    start = source.starting_slots(len(tokens)).expand(len(tokens), -1, -1)
    slots = start
    for step in range(source.steps):
        if isinstance(source, QuerySlotAttention) and step == source.steps - 1:
            slots = slots.detach() + start - start.detach()
        slots, attention = slot_step(source, slots, inputs)
    if isinstance(source, ImplicitSlotAttention):
        slots, attention = slot_step(source, slots.detach(), inputs)
    return slots + source.position, attention


def cross_attention(stream: Stream, tokens: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits (B, K), and the tokens' attention to the concepts (B, H, L, C)."""

    def by_head(vectors: Tensor) -> Tensor:
        return vectors.unflatten(-1, (stream.heads, -1)).transpose(1, 2)

    queries = by_head(stream.query(tokens))  # (B, H, L, S)
    keys = by_head(stream.key(concepts))  # (B, H, C, S)
    attention = torch.softmax(queries @ keys.mT / math.sqrt(keys.shape[-1]), dim=-1)
    if isinstance(stream, SealedStream):
        attention = attention.mean(dim=1, keepdim=True)
        return stream.out(stream.vote_scale * attention).mean(dim=(1, 2)), attention
    values = by_head(stream.value(concepts))
    joined = (attention @ values).transpose(1, 2).flatten(2)  # (B, L, W)
    return stream.out(joined).mean(dim=1), attention


def forward(
    stream: Stream, tokens: Tensor, context: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a stream's logits, attention and concept vectors. Slots read `context`, if given."""
    if isinstance(stream.source, ConceptSlots):
        concepts, _ = concept_slots(stream.source, tokens if context is None else context)
    else:
        concepts = stream.source(tokens)[0][None]
    logits, attention = cross_attention(stream, tokens, concepts)
    return logits, attention, concepts.expand(len(tokens), -1, -1)


def loss(
    head: ConceptHead,
    tokens: Mapping[str, Tensor],
    labels: Tensor,
    targets: Mapping[str, Tensor],
    explanation: float,
    sparsity: float,
) -> Tensor:
    """Return the paper's loss, given each stream's tokens (B, L, D) and concept labels."""
    logits = []
    terms = []
    for name in head.streams:
        stream_logits, attention, _ = forward(head.stream(name), tokens[name])
        logits.append(stream_logits)
        shown = attention.mean(dim=1).flatten(0, 1)  # (B * L, C)
        marks = targets[name].flatten(0, -2)
        annotated = marks.sum(dim=1) > 0
        target = marks[annotated] / marks[annotated].sum(dim=1, keepdim=True)
        terms.append(explanation * (shown[annotated] - target).square().sum(dim=1).mean())
        terms.append(sparsity * -(shown * (shown + 1e-8).log()).mean())
    return F.cross_entropy(torch.stack(logits).sum(dim=0), labels) + torch.stack(terms).sum()
