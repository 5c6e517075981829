"""A stream: the paper's cross-attention with its source of concept vectors, and our additions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cctlib.method import ConstantConcepts, CrossAttention, mean_over_tokens


@dataclass(frozen=True)
class StreamOutput:
    """A stream's answer. In evaluation, `logits == bias + contributions.sum(1)`."""

    logits: Tensor  # (batch, classes)
    attention: Tensor  # (batch, heads, tokens, concepts); in training, before dropout and `top_k`
    slot_attention: Tensor | None  # (batch, concepts, tokens read); None without slots
    concepts: Tensor  # (batch, concepts, width)
    readout: Tensor  # (heads, width, classes): the value and output matrices as one
    bias: Tensor  # (classes,)
    tokens: Tensor  # (batch, tokens, dim): what attended
    sealed: bool = False  # if so there is one head, and `readout` is (1, concepts, classes)
    mask: Tensor | None = None  # (batch, tokens): False for padding, whose attention is 0

    @property
    def gamma(self) -> Tensor:
        """The attention averaged over tokens: (batch, heads, concepts)."""
        return mean_over_tokens(self.attention, self.mask)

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
        """Return the logits that other attention (batch, heads, concepts) gives these votes."""
        mixed = gamma if self.sealed else gamma.to(self.concepts.dtype) @ self.concepts
        return mixed.flatten(1).to(self.readout.dtype) @ self.readout.flatten(0, 1) + self.bias


def zero_padding(attention: Tensor, mask: Tensor | None) -> Tensor:
    """Set the attention (batch, heads, tokens, concepts) of padding tokens to 0."""
    return attention if mask is None else attention * mask[:, None, :, None]


def keep_top_k(attention: Tensor, k: int) -> Tensor:
    """Keep the `k` largest entries of each row, and scale them to sum to 1."""
    values, indices = attention.topk(min(k, attention.shape[-1]))
    values = values / values.sum(-1, keepdim=True)
    return torch.zeros_like(attention).scatter(-1, indices, values)


class Stream(CrossAttention):
    """A cross-attention that holds the `source` of its concept vectors, and explains its logits."""

    sealed = False

    def __init__(
        self,
        source: nn.Module,
        dim: int,
        classes: int,
        width: int,
        heads: int = 2,
        dropout: float = 0.0,
        top_k: int | None = None,
    ) -> None:
        super().__init__(dim, classes, width, heads, dropout)
        self.source = source
        self.top_k = top_k

    @property
    def readout(self) -> Tensor:
        """The map from a concept vector to its votes: (heads, width, classes)."""
        return self.by_head(self.value.weight).mT @ self.by_head(self.out.weight.T)

    @property
    def votes(self) -> Tensor | None:
        """The votes (heads, concepts, classes), if they are the same for every image."""
        if isinstance(self.source, ConstantConcepts):
            return self.source.concepts @ self.readout
        return None

    def output(
        self,
        tokens: Tensor,
        concepts: Tensor,
        slot_attention: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> StreamOutput:
        """Run the cross-attention, and keep all that an explanation or an intervention needs."""
        logits, attention = self(tokens, concepts, mask)
        if self.top_k and not self.training:
            attention = keep_top_k(attention, self.top_k)
        # The clones keep an output from changing when the model trains on.
        if concepts.ndim == 2:
            concepts = concepts.clone().expand(tokens.shape[0], -1, -1)
        return StreamOutput(
            logits=logits,
            attention=zero_padding(attention, mask),
            slot_attention=slot_attention,
            concepts=concepts,
            readout=self.readout,
            bias=self.out.bias.clone(),
            tokens=tokens,
            sealed=self.sealed,
            mask=mask,
        )

    def classify(self, attention: Tensor, concepts: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the logits, from each token's `top_k` strongest concepts if that is set."""
        if not self.top_k:
            return super().classify(attention, concepts, mask)
        sparse = keep_top_k(attention, self.top_k)
        if self.training:  # half the images keep all, or a concept left out could never return
            keeps_all = torch.rand(len(attention), 1, 1, 1, device=attention.device) < 0.5
            sparse = torch.where(keeps_all, attention, sparse)
        return super().classify(sparse, concepts, mask)


class SealedStream(Stream):
    """A stream whose votes are one learned table, so that only the attention reaches the class."""

    sealed = True

    def __init__(
        self,
        source: nn.Module,
        dim: int,
        classes: int,
        width: int,
        heads: int,
        dropout: float,
        top_k: int | None,
        concepts: int,
        vote_scale: float,
    ) -> None:
        # Draw random numbers only for the weights that stay, so that a seed gives the same run.
        with torch.random.fork_rng(devices=[]):
            super().__init__(source, dim, classes, width, heads, dropout, top_k)
        self.query.reset_parameters()
        self.key.reset_parameters()
        del self.value
        # Attention sums to 1, so votes must be large, and Adam moves a weight only so fast.
        self.vote_scale = vote_scale
        self.out = nn.Linear(concepts, classes)
        nn.init.normal_(self.out.weight, std=0.01 / vote_scale)

    @property
    def readout(self) -> Tensor:
        """The table of votes: (1, concepts, classes)."""
        return self.vote_scale * self.out.weight.T[None]

    @property
    def votes(self) -> Tensor:
        return self.readout

    def attend(self, tokens: Tensor, concepts: Tensor) -> Tensor:
        """Return the mean of the heads' attention: the table sees only what a reader is shown."""
        return super().attend(tokens, concepts).mean(dim=1, keepdim=True)

    def vote(self, gamma: Tensor, concepts: Tensor) -> Tensor:
        return gamma[:, 0] @ self.readout[0] + self.out.bias
