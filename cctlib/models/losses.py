"""The training loss of any head: the paper's three terms, and whichever of ours are asked for."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib import method
from cctlib.errors import InputError
from cctlib.models import regularisers
from cctlib.models.classifier import LinearOutput
from cctlib.models.output import HeadOutput, Output
from cctlib.models.stream import keep_top_k
from cctlib.registry import LOSSES


class Loss(NamedTuple):
    total: Tensor
    cross_entropy: Tensor
    explanation: Tensor
    entropy: Tensor


def concept_loss(
    output: Output,
    labels: Tensor,
    targets: Mapping[str, Tensor] | None = None,
    *,
    explanation: float = 1.0,
    sparsity: float = 0.0,
    smoothing: float = 0.0,
    interchange: float = 0.0,
    given: float = 0.0,
    concise: int | None = None,
    location: float = 0.0,
    consistency: float = 0.0,
    distinctness: float = 0.0,
    balance: float = 0.0,
    rows: Mapping[str, Tensor] | None = None,
    losses: Mapping[str, float] | None = None,
) -> Loss:
    """Return the training loss, and the paper's three terms.

    Args:
        targets: concept labels, as "global" (batch, concepts) and "spatial" (batch, patches,
            concepts). Either may be left out.
        explanation: the weight of the explanation loss; the paper's lambda.
        sparsity: the weight of the attention's entropy.

    Our additions:
        smoothing: label smoothing in the total. The cross-entropy returned is the plain one.
        interchange: weighs the cross-entropy of each image's votes under another image's
            attention, against that other image's class.
        given: weighs the cross-entropy with the true global concepts in place of the attention.
        concise: adds the cross-entropy from each stream's N most attended concepts alone.
        location, consistency, distinctness, balance: weigh our terms on the spatial attention.
        rows: each stream's count of annotated rows, if this batch is part of a larger one.
        losses: the weights of terms from `register_loss`.
    """
    if not isinstance(output, Output):
        raise InputError(f"Pass what the head returned, not a {type(output).__name__}.")
    targets = targets or {}
    rows = rows or {}
    dtype = torch.promote_types(output.logits.dtype, torch.float32)  # 1e-8 vanishes in float16

    def class_loss(logits: Tensor, classes: Tensor = labels) -> Tensor:
        return F.cross_entropy(logits.to(dtype), classes, label_smoothing=smoothing)

    cross_entropy = F.cross_entropy(output.logits.to(dtype), labels)
    explanation_term = cross_entropy.new_zeros(())
    entropy = cross_entropy.new_zeros(())
    ours = registered_terms(output, labels, targets, losses or {})

    if isinstance(output, HeadOutput):
        _check_names(targets, output)
        for name in output.streams:
            attention = shown_attention(output, name).to(dtype)
            concept_labels = targets.get(name)
            mask = output.streams[name].mask if name == "spatial" else None

            # The paper's terms, Eq. 7 and 8.
            if concept_labels is not None:
                _check_shape(concept_labels, attention)
                if mask is not None:
                    concept_labels = concept_labels * mask[..., None]
                term = explanation_loss_with_gaps(attention, concept_labels, rows.get(name))
                explanation_term = explanation_term + term
            unpadded = attention if mask is None else attention[mask]
            entropy = entropy + method.entropy_loss(unpadded if sparsity else unpadded.detach())

            # Our terms on the spatial attention.
            if name == "spatial" and location and concept_labels is not None:
                ours = ours + location * regularisers.location_loss(attention, concept_labels)
            if name == "spatial" and (consistency or distinctness):
                tokens = output.streams[name].tokens
                inconsistency, overlap = regularisers.latent_losses(attention, tokens)
                ours = ours + consistency * inconsistency + distinctness * overlap
            if name == "spatial" and balance:
                ours = ours + balance * regularisers.balance_loss(attention)

        # Our terms on the logits.
        if interchange:
            ours = ours + interchange * class_loss(interchanged_logits(output), labels.roll(1))
        if given and "global" in targets:
            ours = ours + given * _given_loss(output, labels, targets["global"], smoothing)
        if concise:
            ours = ours + class_loss(_concise_logits(output, concise))
    elif "global" in targets:  # a head with no attention: the linear probe, or a user's own
        annotated = rows.get("global")
        if isinstance(output, LinearOutput) and output.concept_logits is not None:
            ours = ours + _probe_loss(output.concept_logits.to(dtype), targets["global"], annotated)
        elif output.concept_scores is not None:
            scores = output.concept_scores.to(dtype)
            explanation_term = scores_loss(scores, targets["global"], annotated)

    class_term = class_loss(output.logits)
    paper = method.total_loss(class_term, explanation_term, entropy, explanation, sparsity)  # Eq. 9
    return Loss(paper + ours, cross_entropy, explanation_term, entropy)


def shown_attention(output: HeadOutput, stream: str) -> Tensor:
    """Return a stream's mean attention over heads, with a row an image (global) or a patch."""
    if stream == "global":
        return output.streams[stream].gamma.mean(1)
    return output.streams[stream].attention.mean(1)


def is_annotated(targets: Tensor) -> Tensor:
    """Flag the rows (images or patches) that mark at least one concept."""
    return targets.nansum(-1) > 0  # far quicker than `any`


def explanation_loss_with_gaps(
    attention: Tensor, targets: Tensor, rows: Tensor | None = None
) -> Tensor:
    """Return the paper's explanation loss, for labels that may have gaps (NaN entries).

    The mean is over `rows` annotated rows, if that is given.
    """
    _check_shape(targets, attention)
    rows_are_images = targets.ndim == 2
    if attention.is_cpu:  # few patches are annotated; on a GPU, picking them would wait for it
        picked = is_annotated(targets)
        attention = attention[picked]
        targets = targets[picked]
    target = method.target_attention(targets.to(attention.dtype))
    annotated = is_annotated(targets)
    gaps = targets.isnan() & annotated[..., None]
    if rows_are_images:
        target = target * _share_of_known(attention.detach(), targets, gaps)
    target = torch.where(gaps, attention.detach(), target)  # a gap costs nothing
    loss = method.explanation_loss(attention, target)
    return loss if rows is None else loss * annotated.sum() / _nonzero(rows)


def _share_of_known(attention: Tensor, targets: Tensor, gaps: Tensor) -> Tensor:
    """Return how much attention the labelled concepts of each image should share.

    A gap may be a true concept, so it may keep as much attention as one, and no more.
    """
    marked = targets.nansum(-1, keepdim=True)
    gap_count = gaps.sum(-1, keepdim=True)
    least = marked / _nonzero(marked + gap_count)
    held = (attention * ~gaps).sum(-1, keepdim=True)
    return torch.where(gap_count > 0, held.maximum(least), 1)


def scores_loss(scores: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
    """Return the explanation loss if the scores sum to 1, and else the binary cross-entropy."""
    sum_to_one = ((scores.detach().sum(1) - 1).abs() < 0.02).all()
    probabilities = scores.clamp(1e-6, 1 - 1e-6)
    of_truth = torch.where(targets > 0, probabilities, 1 - probabilities)
    costs = -of_truth.log() * ~targets.isnan()
    # Above 1 or under 0, a score is no probability, and the clamp would stop its gradient.
    overshoot = (scores - probabilities).square()
    binary = (costs + overshoot).sum(1).mean()
    return torch.where(sum_to_one, explanation_loss_with_gaps(scores, targets, rows), binary)


def interchanged_logits(output: HeadOutput) -> Tensor:
    """Return the logits of each image's votes under the attention of the image before it.

    Training these towards that other image's class is interchange intervention training (Geiger
    et al., 2022). The class can then come only through the attention.
    """
    logits = [stream.logits_for(stream.gamma.roll(1, 0)) for stream in output.streams.values()]
    return torch.stack(logits).sum(0)


def _concise_logits(output: HeadOutput, k: int) -> Tensor:
    """Return the logits from each stream's `k` most attended concepts alone."""
    logits = [stream.logits_for(keep_top_k(stream.gamma, k)) for stream in output.streams.values()]
    return torch.stack(logits).sum(0)


def _given_loss(output: HeadOutput, labels: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Teach the votes to give the class from the true concepts, so that corrections work."""
    stream = output.streams["global"]
    truth = method.target_attention(targets).to(stream.gamma.dtype)
    logits = stream.logits_for(truth[:, None].expand_as(stream.gamma))
    if "spatial" in output.streams:
        logits = logits + output.streams["spatial"].logits
    logits = logits.to(torch.promote_types(truth.dtype, torch.float32))
    each = F.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
    return (each * is_annotated(targets)).mean()


def _probe_loss(concept_logits: Tensor, targets: Tensor, rows: Tensor | None) -> Tensor:
    """Return the cross-entropy of the linear model's concept probe, over the annotated images."""
    total = F.cross_entropy(concept_logits, method.target_attention(targets), reduction="sum")
    return total / _nonzero(is_annotated(targets).sum() if rows is None else rows)


def registered_terms(
    output: Output, labels: Tensor, targets: Mapping[str, Tensor], weights: Mapping[str, float]
) -> Tensor | float:
    """Return the weighted sum of the terms from `register_loss`."""
    total: Tensor | float = 0.0
    for name, weight in weights.items():
        term = LOSSES.named(name)(output, labels, targets)
        if not isinstance(term, Tensor) or term.ndim:
            raise InputError(f"The loss term {name!r} must give one number. End it with .mean().")
        total = total + weight * term
    return total


def _nonzero(count: Tensor) -> Tensor:
    """Replace 0 by 1, for dividing a sum that is 0 where its count is."""
    return torch.where(count > 0, count, 1)


def _check_names(targets: Mapping[str, Tensor], output: HeadOutput) -> None:
    unknown = targets.keys() - output.streams.keys()
    if unknown:
        raise InputError(
            f"There are targets for {sorted(unknown)}, but the head's streams are "
            f"{list(output.streams)}. Name the targets after those."
        )


def _check_shape(targets: Tensor, attention: Tensor) -> None:
    if attention.shape != targets.shape:
        raise InputError(
            f"Concept targets must have the shape {tuple(attention.shape)}, not "
            f"{tuple(targets.shape)}. Give a 0/1 row for each image (global) or patch (spatial), "
            "with NaN where it is not annotated."
        )
