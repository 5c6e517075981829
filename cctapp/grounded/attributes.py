"""A concept is either yes or no, or one value of an attribute, as "size: big" is."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def attributes_of(names: Sequence[str], marks: Tensor) -> Tensor:
    """Give each concept its attribute's number. The values of one attribute share theirs.

    Concepts are values of one attribute if their names agree up to the colon, or have none, and
    every image that is labelled on them all has exactly one. `marks` is (images, concepts).
    """
    kinds = [name.rpartition(":")[0] for name in names]
    numbers = torch.arange(len(names))
    for kind in dict.fromkeys(kinds):
        members = [n for n, each in enumerate(kinds) if each == kind]
        counts = marks[:, members].sum(1)
        counts = counts[~counts.isnan()]
        if len(counts) and (counts == 1).all():
            numbers[members] = members[0]
    return numbers


def siblings(attributes: Tensor) -> Tensor:
    """Flag the pairs (concepts, concepts) that belong to one attribute."""
    return attributes[:, None] == attributes


def yes_or_no(attributes: Tensor) -> Tensor:
    return siblings(attributes).sum(1) == 1


def log_beliefs(scores: Tensor, attributes: Tensor) -> Tensor:
    """Take a log-softmax over each attribute's values, in which a "no" scores 0."""
    rivals = scores[:, None].masked_fill(~siblings(attributes), -torch.inf).logsumexp(-1)
    return torch.where(yes_or_no(attributes), F.logsigmoid(scores), scores - rivals)


def decided(beliefs: Tensor, attributes: Tensor) -> Tensor:
    """Return 1 for a concept that is above a half, or is its attribute's likeliest value."""
    best = beliefs[:, None].masked_fill(~siblings(attributes), -1).argmax(-1)
    first = best == torch.arange(len(attributes), device=best.device)
    yes = beliefs > 0.5
    # onnxruntime has no Where for booleans.
    return torch.where(yes_or_no(attributes), yes.to(beliefs.dtype), first.to(beliefs.dtype))
