"""The method as its equations are printed: the form to read, and the tests' oracle.

These functions use a stream's own weights and leave out dropout and `top_k`. Shapes: B images,
L tokens, C concepts, H heads, K classes, d the concept width.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from cctlib.models.head import ConceptHead
from cctlib.models.slots import ConceptSlots
from cctlib.models.stream import Stream


def compete(csa: ConceptSlots, slots: Tensor, inputs: Tensor) -> Tensor:
    """Each token's shares to the slots (B C L). `inputs` are the tokens after LayerNorm."""
    scores = csa.query(csa.norm_slots(slots)) @ csa.key(inputs).mT / math.sqrt(slots.shape[-1])
    return scores.softmax(dim=1)


def slot_step(csa: ConceptSlots, slots: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """One round of competition."""
    attention = csa.share_out(compete(csa, slots, inputs))  # each slot's weights sum to 1 over L
    updates = attention @ csa.value(inputs)  # B C d
    return csa.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(updates), attention


def concept_slots(
    csa: ConceptSlots, tokens: Tensor, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Concept-Slot-Attention: concept vectors (B C d) and the last step's attention (B C L)."""
    inputs = csa.norm_inputs(tokens)
    slots = start = csa.starting_slots(len(tokens), noise).expand(len(tokens), -1, -1)
    for step in range(csa.steps):
        if csa.variant == "boqsa" and step == csa.steps - 1:
            slots = slots.detach() + start - start.detach()
        slots, attention = slot_step(csa, slots, inputs)
    if csa.variant == "isa":
        slots, attention = slot_step(csa, slots.detach(), inputs)
    return slots + csa.position, attention


def cross_attention(stream: Stream, tokens: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (B K) and the tokens' attention to the concepts (B H L C)."""

    def split(vectors: Tensor) -> Tensor:
        return vectors.unflatten(-1, (stream.heads, -1)).transpose(1, 2)

    queries = split(stream.query(tokens))  # B H L d/H
    keys = split(stream.key(concepts))  # B H C d/H
    attention = torch.softmax(queries @ keys.mT / math.sqrt(keys.shape[-1]), dim=-1)
    if stream.vote_scale:  # sealed (ours): the classifier sees the attention, and nothing else
        attention = attention.mean(dim=1, keepdim=True)
        return stream.out(stream.vote_scale * attention).mean(dim=(1, 2)), attention
    joined = (attention @ split(stream.value(concepts))).transpose(1, 2).flatten(2)  # B L d
    return stream.out(joined).mean(dim=1), attention


def forward(
    stream: Stream, tokens: Tensor, context: Tensor | None = None, noise: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """A whole stream: logits, attention, and the concept vectors."""
    if isinstance(stream.source, ConceptSlots):
        concepts, _ = concept_slots(stream.source, tokens if context is None else context, noise)
    else:
        concepts = stream.source.concepts[None]
    return *cross_attention(stream, tokens, concepts), concepts.expand(len(tokens), -1, -1)


def loss(
    head: ConceptHead,
    tokens: Mapping[str, Tensor],
    labels: Tensor,
    targets: Mapping[str, Tensor],
    explanation: float,
    sparsity: float,
) -> Tensor:
    """The paper's loss, for each stream's tokens (B L d) and targets."""
    logits = extra = labels.new_zeros((), dtype=torch.float32)
    for name in head.streams:
        own, attention, _ = forward(head.stream(name), tokens[name])
        logits = logits + own
        shown = attention.mean(dim=1).flatten(0, 1)  # B L, C
        marks = targets[name].flatten(0, -2)
        annotated = marks.sum(dim=1) > 0
        shares = marks[annotated] / marks[annotated].sum(dim=1, keepdim=True)
        extra = extra + explanation * (shown[annotated] - shares).square().sum(dim=1).mean()
        extra = extra + sparsity * -(shown * (shown + 1e-8).log()).mean()
    return torch.nn.functional.cross_entropy(logits, labels) + extra
