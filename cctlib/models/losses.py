"""The loss: cross-entropy + lambda * explanation + sparsity * entropy."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.errors import InputError
from cctlib.models.classifier import LinearOutput
from cctlib.models.output import HeadOutput, Output
from cctlib.models.regularisers import balance_loss, latent_losses, location_loss
from cctlib.models.stream import strongest
from cctlib.registry import LOSSES


class Loss(NamedTuple):
    total: Tensor
    cross_entropy: Tensor
    explanation: Tensor
    entropy: Tensor


def _annotated(targets: Tensor) -> Tensor:
    return targets.nansum(-1) > 0  # far quicker than `any`


def annotated_rows(targets: Tensor) -> Tensor:
    """How many rows (images or patches) mark at least one concept."""
    return _annotated(targets).sum()


def _shares(targets: Tensor) -> Tensor:
    """Each row divided by its sum; zeros where there is no annotation."""
    marks = targets.nan_to_num()
    return marks / marks.sum(-1, keepdim=True).clamp(min=1e-12)


def _mean_over_annotated(total: Tensor, targets: Tensor, rows: Tensor | None) -> Tensor:
    rows = annotated_rows(targets) if rows is None else rows
    return total / torch.where(rows > 0, rows, 1)


def explanation_loss(attention: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
    """Squared distance from the attention to the targets, averaged over annotated rows.

    Both are (..., concepts). A row that marks no concept does not count, nor does a NaN entry.
    """
    if attention.shape != targets.shape:
        raise InputError(
            f"Concept targets must have the shape {tuple(attention.shape)}, not "
            f"{tuple(targets.shape)}. Give a 0/1 row for each image (global) or patch (spatial), "
            "with NaN where it is not annotated."
        )
    targets_are_images = targets.ndim == 2
    if attention.is_cpu:  # few patches are annotated; on a GPU, picking them would wait for it
        picked = _annotated(targets)
        attention, targets = attention[picked], targets[picked]
    shares = _shares(targets.to(attention.dtype))
    counted = ~targets.isnan() & _annotated(targets)[..., None]
    if targets_are_images:  # a gap may be a true concept, so it may keep its share
        marked = targets.nansum(-1, keepdim=True)
        gaps = targets.isnan().sum(-1, keepdim=True)
        least = marked / (marked + gaps).clamp(min=1e-12)
        known = (attention.detach() * counted).sum(-1, keepdim=True).maximum(least)
        shares = shares * known.where(gaps > 0, 1)
    distance = ((attention - shares).square() * counted).sum()
    return _mean_over_annotated(distance, targets, rows)


def scores_loss(scores: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
    """The explanation loss for scores that sum to 1, and else binary cross-entropy."""
    shared = ((scores.detach().sum(1) - 1).abs() < 0.02).all()
    chances = scores.clamp(1e-6, 1 - 1e-6)
    costs = -torch.where(targets > 0, chances, 1 - chances).log() * ~targets.isnan()
    # Above 1 or under 0, a score is no probability, and the clamp would stop its gradient.
    independent = (costs + (scores - chances).square()).sum(1).mean()
    return torch.where(shared, explanation_loss(scores, targets, rows), independent)


def entropy_loss(attention: Tensor) -> Tensor:
    return -(attention * (attention + 1e-8).log()).mean()


def _given_loss(output: HeadOutput, labels: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Teaches the votes to give the class from true concepts, so that corrections work."""
    stream = output.streams["global"]
    truth = _shares(targets).to(stream.gamma.dtype)[:, None].expand_as(stream.gamma)
    others = sum(out.logits for name, out in output.streams.items() if name != "global")
    logits = (stream.logits_for(truth) + others).to(torch.promote_types(truth.dtype, torch.float32))
    each = F.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
    return (each * _annotated(targets)).mean()


def concept_loss(
    output: Output,
    labels: Tensor,
    targets: Mapping[str, Tensor] | None = None,
    *,
    explanation: float = 1.0,
    sparsity: float = 0.0,
    smoothing: float = 0.0,
    given: float = 0.0,
    concise: int | None = None,
    location: float = 0.0,
    consistency: float = 0.0,
    distinctness: float = 0.0,
    balance: float = 0.0,
    rows: Mapping[str, Tensor] | None = None,
    losses: Mapping[str, float] | None = None,
) -> Loss:
    """The training loss and its three terms.

    `targets` holds "global" (batch, concepts) and/or "spatial" (batch, patches, concepts).
    `rows` replaces each stream's count of annotated rows, when this batch is part of a larger one.
    `smoothing` smooths the class labels in the total; the cross-entropy returned is the plain one.
    `given` weighs the cross-entropy with the true global concepts in place of the attention.
    `concise` adds the cross-entropy from each stream's N most attended concepts alone.
    The weights from `location` to `balance` add our terms on the spatial stream to the total.
    `losses` weighs terms from `register_loss`.
    """
    if not isinstance(output, Output):
        raise InputError(f"Pass what the head returned, not a {type(output).__name__}.")
    targets = targets or {}
    rows = rows or {}
    dtype = torch.promote_types(output.logits.dtype, torch.float32)  # 1e-8 vanishes in float16
    cross_entropy = total = F.cross_entropy(output.logits.to(dtype), labels)
    if smoothing:
        total = F.cross_entropy(output.logits.to(dtype), labels, label_smoothing=smoothing)
    total = total + registered_terms(output, labels, targets, losses or {})
    distance = entropy = ours = cross_entropy.new_zeros(())

    if not isinstance(output, HeadOutput):
        marks = targets.get("global")
        probed = output.concept_logits if isinstance(output, LinearOutput) else None
        if marks is not None and probed is not None:
            probe = F.cross_entropy(probed.to(dtype), _shares(marks), reduction="sum")
            total = total + _mean_over_annotated(probe, marks, rows.get("global"))
        elif marks is not None and output.concept_scores is not None:
            distance = scores_loss(output.concept_scores.to(dtype), marks, rows.get("global"))
        return Loss(total + explanation * distance, cross_entropy, distance, entropy)

    if unknown := targets.keys() - output.streams.keys():
        raise InputError(
            f"There are targets for {sorted(unknown)}, but the head's streams are "
            f"{list(output.streams)}. Name the targets after those."
        )
    for name, stream in output.streams.items():
        attention = (stream.gamma if name == "global" else stream.attention).to(dtype).mean(1)
        marks = targets.get(name)
        real = stream.mask if name == "spatial" else None
        spread = entropy_loss(attention if sparsity else attention.detach())
        entropy = entropy + (spread if real is None else spread / real.to(dtype).mean())
        if marks is not None:
            if real is not None and marks.shape == attention.shape:
                marks = marks * real[..., None]
            distance = distance + explanation_loss(attention, marks, rows.get(name))
            if name == "global" and given:
                ours = ours + given * _given_loss(output, labels, marks, smoothing)
            if name == "spatial" and location:
                ours = ours + location * location_loss(attention, marks)
        if name == "spatial" and (consistency or distinctness):
            unalike, overlap = latent_losses(attention, stream.tokens)
            ours = ours + consistency * unalike + distinctness * overlap
        if name == "spatial" and balance:
            ours = ours + balance * balance_loss(attention)
    if concise:
        few = (out.logits_for(strongest(out.gamma, concise)) for out in output.streams.values())
        logits = torch.stack([*few]).sum(0).to(dtype)
        ours = ours + F.cross_entropy(logits, labels, label_smoothing=smoothing)
    total = total + explanation * distance + sparsity * entropy + ours
    return Loss(total, cross_entropy, distance, entropy)


def registered_terms(
    output: Output, labels: Tensor, targets: Mapping[str, Tensor], weights: Mapping[str, float]
) -> Tensor | float:
    total: Tensor | float = 0.0
    for name, weight in weights.items():
        term = LOSSES.named(name)(output, labels, targets)
        if not isinstance(term, Tensor) or term.ndim:
            raise InputError(f"The loss term {name!r} must give one number. End it with .mean().")
        total = total + weight * term
    return total
