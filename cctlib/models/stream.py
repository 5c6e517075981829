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
    attention: Tensor  # (batch, heads, tokens, concepts); in training, before dropout and `top_k`
    slot_attention: Tensor | None  # (batch, concepts, tokens read); None for CT
    concepts: Tensor  # (batch, concepts, width)
    readout: Tensor  # (heads, width, classes): the value and output matrices as one
    bias: Tensor  # (classes,)
    tokens: Tensor  # (batch, tokens, dim): what attended
    sealed: bool = False  # if so there is one head, and `readout` is (1, concepts, classes)
    mask: Tensor | None = None  # (batch, tokens): False for padding, whose attention is 0

    @property
    def gamma(self) -> Tensor:
        """Attention averaged over tokens: (batch, heads, concepts)."""
        return over_tokens(self.attention, self.mask)

    @property
    def beta(self) -> Tensor:
        """Each concept's vote for each class: (batch, heads, concepts, classes)."""
        if self.sealed:
            return self.readout.expand(self.attention.shape[0], -1, -1, -1)
        return self.concepts.to(self.readout.dtype)[:, None] @ self.readout

    @property
    def contributions(self) -> Tensor:
        """What each concept adds to each logit: (batch, concepts, classes)."""
        return (self.gamma[..., None] * self.beta).sum(1)

    def logits_for(self, gamma: Tensor) -> Tensor:
        """The logits that other attention (batch, heads, concepts) gives, with the same votes."""
        return _logits(gamma, self.concepts, self.readout, self.bias, self.sealed)


def over_tokens(attention: Tensor, mask: Tensor | None) -> Tensor:
    """The mean of (batch, heads, tokens, concepts) over the tokens that are not padding."""
    if mask is None:
        return attention.mean(2)
    return unpadded(attention, mask).sum(2) / mask.sum(1)[:, None, None]


def unpadded(attention: Tensor, mask: Tensor | None) -> Tensor:
    return attention if mask is None else attention * mask[:, None, :, None]


def _logits(gamma: Tensor, concepts: Tensor, readout: Tensor, bias: Tensor, sealed: bool) -> Tensor:
    mixed = gamma if sealed else gamma.to(concepts.dtype) @ concepts
    return mixed.flatten(1).to(readout.dtype) @ readout.flatten(0, 1) + bias


def strongest(attention: Tensor, count: int) -> Tensor:
    """Only the `count` largest entries of each row, scaled to sum to 1."""
    values, places = attention.topk(min(count, attention.shape[-1]))
    return torch.zeros_like(attention).scatter(-1, places, values / values.sum(-1, keepdim=True))


class Stream(nn.Module):
    """With a `vote_scale` the stream is sealed: its votes are one learned table for all images."""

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
        top_k: int | None = None,
        vote_scale: float | None = None,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.top_k = top_k
        self.vote_scale = vote_scale
        self.source: ConceptSlots | ConstantConcepts = (
            ConceptSlots(dim, concepts, width, slots, steps, position)
            if slots
            else ConstantConcepts(concepts, width)
        )
        inner = heads * math.ceil(width / heads)  # the width, if the heads divide it
        self.query = nn.Linear(dim, inner, bias=False)
        self.key = nn.Linear(width, inner, bias=False)
        if vote_scale:
            self.out = nn.Linear(concepts, classes)
            nn.init.normal_(self.out.weight, std=0.01 / vote_scale)  # no votes to unlearn
        else:
            self.value = nn.Linear(width, inner, bias=False)
            self.out = nn.Linear(inner, classes)
        self.dropout = nn.Dropout(dropout)

    @property
    def readout(self) -> Tensor:
        if self.vote_scale:
            # Attention sums to 1, so votes must be large, and Adam moves a weight only so fast.
            return self.vote_scale * self.out.weight.T[None]
        # In this order the large matrix's gradient needs no transposed copy.
        return (self._by_head(self.out.weight.T).mT @ self._by_head(self.value.weight)).mT

    @property
    def votes(self) -> Tensor | None:
        """(heads, concepts, classes), if they are the same for every image."""
        if self.vote_scale:
            return self.readout
        source = self.source
        return source.concepts @ self.readout if isinstance(source, ConstantConcepts) else None

    def forward(
        self, tokens: Tensor, context: Tensor | None = None, noise: Tensor | None = None
    ) -> StreamOutput:
        """`tokens` (batch, length, dim) attend. The slots read `context`, or else those tokens."""
        return self.attend(tokens, *self.source(tokens if context is None else context, noise))

    def attend(
        self,
        tokens: Tensor,
        concepts: Tensor,
        slot_attention: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> StreamOutput:
        """The cross-attention, given the concept vectors (batch or 1, concepts, width)."""
        scores = self._scores(tokens, concepts)
        if scores.is_contiguous():
            attention = used = scores.softmax(-1)
        else:  # in the order in which they lie, which saves a copy each way
            attention = used = scores.transpose(1, 2).softmax(-1).transpose(1, 2)
        sealed = bool(self.vote_scale)
        if sealed:  # the table sees only the mean that a reader is shown
            attention = used = attention.mean(1, keepdim=True)
        if self.top_k:
            used = strongest(attention, self.top_k)
            if self.training:  # half the images keep all, or a concept left out could never return
                whole = torch.rand(len(tokens), 1, 1, 1, device=tokens.device) < 0.5
                used = torch.where(whole, attention, used)
            else:
                attention = used
        # All after the softmax is linear, so average over tokens before meeting the values.
        gamma = over_tokens(self.dropout(used), mask)  # (batch, heads, concepts)
        readout = self.readout
        bias = self.out.bias.clone()  # an output holds no live weights
        logits = self.dropout(_logits(gamma, concepts, readout, bias, sealed))
        attention = unpadded(attention, mask)
        concepts = concepts.expand(tokens.shape[0], -1, -1)
        return StreamOutput(
            logits, attention, slot_attention, concepts, readout, bias, tokens, sealed, mask
        )

    def _scores(self, tokens: Tensor, concepts: Tensor) -> Tensor:
        """Queries times keys, (batch, heads, length, concepts), in the cheapest order."""
        query = self._by_head(self.query.weight)
        key = self._by_head(self.key.weight)
        heads, size, dim = query.shape
        count = concepts.shape[1]
        scale = size**-0.5
        if isinstance(self.source, ConstantConcepts):
            keys = self._by_head(self.key(concepts[0]).T).mT * scale  # (heads, concepts, size)
            if count * dim < size * (dim + count):  # fold the query matrix into the keys
                scores = tokens @ (keys @ query).flatten(0, 1).T
                return scores.unflatten(-1, (heads, count)).transpose(1, 2)
            queries = self.query(tokens).unflatten(-1, (heads, size))
            return torch.einsum("blhs,hcs->bhlc", queries, keys)
        length = tokens.shape[1]
        if length == 1:  # fold the key matrix into the query
            queries = self.query(tokens[:, 0]).unflatten(-1, (heads, size)) * scale
            return (torch.einsum("bhs,hsw->bhw", queries, key) @ concepts.mT)[:, :, None]
        keys = self.key(concepts).unflatten(-1, (heads, size)).transpose(1, 2) * scale
        if count * dim * (size + length) < length * size * (dim + count):  # fold the query matrix
            folded = torch.einsum("bhcs,hsd->bhcd", keys, query).flatten(1, 2)
            return (tokens @ folded.mT).unflatten(-1, (heads, count)).transpose(1, 2)
        return self.query(tokens).unflatten(-1, (heads, size)).transpose(1, 2) @ keys.mT

    def _by_head(self, weight: Tensor) -> Tensor:
        return weight.unflatten(0, (self.heads, -1))
