"""What a spec says of optimisation: the loss, the optimiser, and the learning rate's schedule."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim import Optimizer

from cctlib.models.classifier import Classifier
from cctlib.models.losses import concept_loss, registered_terms
from cctlib.models.output import Output
from cctlib.spec import Spec, TrainSpec
from cctlib.training.batches import Batch


def training_loss(
    model: Classifier,
    spec: Spec,
    output: Output,
    batch: Batch,
    annotated_rows: Mapping[str, Tensor] | None = None,
) -> Tensor:
    """Return the head's own loss if it has one, and else `concept_loss` at the spec's weights."""
    train = spec.train
    own = model.hooks.loss(output, batch.labels, batch.targets)
    if own is not None:
        return own + registered_terms(output, batch.labels, batch.targets, train.losses)
    loss = concept_loss(
        output,
        batch.labels,
        batch.targets,
        explanation=train.explanation,
        sparsity=train.sparsity,
        smoothing=train.smoothing,
        interchange=spec.interchange,
        given=train.given,
        concise=train.concise,
        location=train.location,
        consistency=train.consistency,
        distinctness=train.distinctness,
        balance=train.balance,
        rows=annotated_rows,
        losses=train.losses,
    )
    return loss.total


def build_optimiser(model: Classifier, train: TrainSpec) -> Optimizer:
    """Build AdamW or SGD, with a group of weights for each multiple of the learning rate."""
    multipliers = dict.fromkeys(model.backbone.parameters(), train.backbone_pace)
    multipliers |= model.hooks.lr_multipliers()
    by_multiplier = defaultdict(list)
    for weight in model.parameters():
        if weight.requires_grad:
            by_multiplier[multipliers.get(weight, 1)].append(weight)
    groups = [
        {"params": weights, "lr_multiplier": multiplier}
        for multiplier, weights in by_multiplier.items()
    ]
    if train.optimiser == "sgd":
        return torch.optim.SGD(
            groups, train.lr, momentum=0.9, weight_decay=train.weight_decay, nesterov=True
        )
    return torch.optim.AdamW(groups, train.lr, weight_decay=train.weight_decay, fused=True)


def lr_factor(step: int, warmup: float, total: int, schedule: str = "cosine") -> float:
    """Return the share of the full rate at a step, from 0: a linear warm-up, then the decay."""
    if step < warmup:
        return min((step + 1) / warmup, 1)
    if schedule == "steps":
        milestones = [share * total for share in (0.3, 0.6, 0.8)]
        passed = sum(step >= milestone for milestone in milestones)
        return 0.2**passed
    progress = (step - warmup) / (total - warmup)
    return (1 + math.cos(math.pi * progress)) / 2


def set_lr(optimiser: Optimizer, lr: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = lr * group["lr_multiplier"]
