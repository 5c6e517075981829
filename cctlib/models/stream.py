"""A stream: tokens attend to concept vectors, and the attended concepts vote for classes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cctlib.models.slots import ConceptSlots, ConstantConcepts, Variant


@dataclass(frozen=True)
class StreamOutput:
    """In evaluation, `logits == bias + contributions.sum(1)`."""

    logits: Tensor  # (batch, classes)
    attention: Tensor  # (batch, heads, tokens, concepts), before dropout
    slot_attention: Tensor | None  # (batch, concepts, tokens read); None for CT
    concepts: Tensor  # (batch, concepts, width)
    readout: Tensor  # (heads, width, classes): the value and output matrices as one
    bias: Tensor  # (classes,)
    tokens: Tensor  # (batch, tokens, dim): what attended

    @property
    def gamma(self) -> Tensor:
        """Attention averaged over tokens: (batch, heads, concepts)."""
        return self.attention.mean(2)

    @property
    def beta(self) -> Tensor:
        """Each concept's vote for each class: (batch, heads, concepts, classes)."""
        return self.concepts.to(self.readout.dtype)[:, None] @ self.readout

    @property
    def contributions(self) -> Tensor:
        """What each concept adds to each logit: (batch, concepts, classes)."""
        return (self.gamma[..., None] * self.beta).sum(1)


class Stream(nn.Module):
    def __init__(
        self,
        dim: int,
        classes: int,
        concepts: int,
        slots: Variant | None,
        width: int,
        heads: int = 2,
        steps: int | None = None,
        dropout: float = 0.0,
        position: bool = True,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.source: ConceptSlots | ConstantConcepts = (
            ConceptSlots(dim, concepts, width, slots, steps, position)
            if slots
            else ConstantConcepts(concepts, width)
        )
        inner = heads * math.ceil(width / heads)  # the width, if the heads divide it
        self.query = nn.Linear(dim, inner, bias=False)
        self.key = nn.Linear(width, inner, bias=False)
        self.value = nn.Linear(width, inner, bias=False)
        self.out = nn.Linear(inner, classes)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, tokens: Tensor, context: Tensor | None = None, noise: Tensor | None = None
    ) -> StreamOutput:
        """`tokens` (batch, length, dim) attend. The slots read `context`, or else those tokens."""
        concepts, slot_attention = self.source(tokens if context is None else context, noise)
        attention = self._scores(tokens, concepts).softmax(-1)
        # All after the softmax is linear, so average over tokens before meeting the values.
        mixed = self.dropout(attention).mean(2) @ concepts  # (batch, heads, width)
        readout = self._by_head(self.value.weight).mT @ self._by_head(self.out.weight.T)
        logits = self.dropout(mixed.flatten(1) @ readout.flatten(0, 1) + self.out.bias)
        concepts = concepts.expand(len(tokens), -1, -1)
        bias = self.out.bias
        return StreamOutput(logits, attention, slot_attention, concepts, readout, bias, tokens)

    def _scores(self, tokens: Tensor, concepts: Tensor) -> Tensor:
        """Queries times keys, (batch, heads, length, concepts), in the cheapest order."""
        query, key = self._by_head(self.query.weight), self._by_head(self.key.weight)
        heads, size, dim = query.shape
        count = concepts.shape[1]
        key = key * size**-0.5
        if isinstance(self.source, ConstantConcepts):
            keys = concepts @ key.mT  # (heads, concepts, size), once for the batch
            if count * dim < size * (dim + count):  # fold the query matrix into the keys
                scores = tokens @ (keys @ query).flatten(0, 1).T
                return scores.unflatten(-1, (heads, count)).transpose(1, 2)
            queries = self.query(tokens).unflatten(-1, (heads, size))
            return torch.einsum("blhs,hcs->bhlc", queries, keys)
        queries = self.query(tokens).unflatten(-1, (heads, size))
        if tokens.shape[1] == 1:  # fold the key matrix into the query
            return (torch.einsum("bhs,hsw->bhw", queries[:, 0], key) @ concepts.mT)[:, :, None]
        keys = torch.einsum("bcw,hsw->bhsc", concepts, key)
        return queries.transpose(1, 2) @ keys

    def _by_head(self, weight: Tensor) -> Tensor:
        return weight.unflatten(0, (self.heads, -1))
