"""One batch as attention times votes, in the form that the audit edits."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cctlib.models.evidence import Evidence
from cctlib.models.output import HeadOutput, Output


def to_one(weights: Tensor) -> Tensor:
    """Scale the last axis to sum to 1."""
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)


class Votes:
    """A concept head's votes, with the streams' concepts side by side and the global ones first."""

    gamma: Tensor  # (batch, heads, concepts)
    beta: Tensor  # (batch, heads x concepts, classes), with no first axis if all images share it
    bias: Tensor  # (batch, 1, classes)

    def __init__(self, output: HeadOutput) -> None:
        streams = output.streams.values()
        self.gamma = torch.cat([stream.gamma for stream in streams], 2).cpu()
        self.beta = torch.cat([stream.beta for stream in streams], 2).flatten(1, 2).cpu()
        self.bias = output.bias.cpu().expand(len(self.gamma), 1, -1)
        self.sizes = [stream.attention.shape[-1] for stream in streams]

    @property
    def classes(self) -> int:
        return self.bias.shape[-1]

    def sums(self) -> tuple[Tensor, ...]:
        """Sum the votes and the bias over the images."""
        shared = self.beta.ndim == 2
        votes = self.beta * len(self.gamma) if shared else self.beta.sum(0)
        return votes, self.bias.sum(0)

    def predict(self, gamma: Tensor, means: Sequence[Tensor] = ()) -> Tensor:
        """Predict the class from attention (batch, heads, concepts), or (batch, trials, ...)."""
        beta, bias = means or (self.beta, self.bias)
        rows = gamma.flatten(-2).view(len(gamma), -1, self.gamma[0].numel())
        return (rows @ beta + bias).argmax(-1).view(gamma.shape[:-2])

    def uniform(self) -> Tensor:
        return self.normalised(torch.ones_like(self.gamma))

    def normalised(self, gamma: Tensor) -> Tensor:
        """Scale each head's attention in each stream to sum to 1."""
        return torch.cat([to_one(part) for part in gamma.split(self.sizes, -1)], -1)

    def with_global(self, attention: Tensor) -> Tensor:
        """Return the attention, with that on the global concepts replaced."""
        gamma = self.gamma.clone()
        gamma[..., : self.sizes[0]] = attention
        return gamma

    def corrected(self, marks: Tensor, given: Tensor) -> Tensor:
        """Set the `given` global concepts to their true share. The others divide what is left."""
        truth = to_one(marks) * given
        gamma = self.gamma[..., : self.sizes[0]]
        left = 1 - truth.sum(-1, keepdim=True)
        return self.with_global(truth + left * to_one((gamma + 1e-20) * ~given))


class Presences(Votes):
    """The votes of an `Evidence`, whose units share no total, so nothing is rescaled."""

    def __init__(self, evidence: Evidence) -> None:
        self.gamma = evidence.presence[:, None].cpu()
        self.beta = evidence.votes.cpu()
        bias = torch.zeros(self.beta.shape[-1]) if evidence.bias is None else evidence.bias.cpu()
        self.bias = bias.expand(len(self.gamma), -1)[:, None]
        self.sizes = [self.gamma.shape[-1]]

    def uniform(self) -> Tensor:
        return self.gamma.mean(-1, keepdim=True).expand_as(self.gamma)

    def normalised(self, gamma: Tensor) -> Tensor:
        return gamma

    def corrected(self, marks: Tensor, given: Tensor) -> Tensor:
        return torch.where(given, marks, self.gamma)


def votes_of(output: Output) -> Votes | None:
    """Return an output's votes, or None if no concepts or prototypes come before its logits."""
    if isinstance(output, HeadOutput):
        return Votes(output)
    if output.audited:
        return output.audited
    return Presences(output.evidence) if output.evidence else None
