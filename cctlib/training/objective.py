"""From a batch to its gradient: the loss, in parts and over processes, at any precision."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cctlib.models.classifier import Classifier
from cctlib.models.losses import annotated_rows, concept_loss, registered_terms
from cctlib.progress import warn
from cctlib.spec import TrainSpec
from cctlib.training.batches import Batch
from cctlib.training.device import quick_attention
from cctlib.training.distributed import Ranks
from cctlib.training.evaluate import Meter

WEIGHTS = {"explanation", "sparsity", "smoothing", "given", "concise"}
WEIGHTS |= {"location", "consistency", "distinctness", "balance", "losses"}


class Objective(nn.Module):
    """A model and its loss as one module, so that DDP sees every weight that the loss reads."""

    def __init__(self, model: Classifier, train: TrainSpec, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = model
        self.dtype = dtype
        self.weights = train.model_dump(include=WEIGHTS)
        self.run: Any = model.forward
        if switched_on("CCT_COMPILE") and can_compile(model.centre.device):
            self.run = _compiled(model)

    def forward(self, part: Batch, rows: dict[str, Tensor], meter: Meter | None) -> Tensor:
        mixed = self.dtype != torch.float32
        with torch.autocast(part.labels.device.type, self.dtype) if mixed else nullcontext():
            output = self.run(part.inputs)
        own = self.model.hooks.loss(output, part.labels, part.targets)
        if own is None:
            loss = concept_loss(output, part.labels, part.targets, rows=rows, **self.weights)
        else:
            more = registered_terms(output, part.labels, part.targets, self.weights["losses"])
            loss = concept_loss(output, part.labels)._replace(total=own + more)
        if meter:
            meter.add(output, part, loss)
        return loss.total


class Learner:
    """Takes optimiser steps on a model, alone or with the other `ranks`."""

    def __init__(
        self, model: Classifier, train: TrainSpec, dtype: torch.dtype, ranks: Ranks | None = None
    ) -> None:
        self.train = train
        self.dtype = dtype
        self.ranks = ranks or Ranks()
        self.device = model.centre.device
        self.hooks = model.hooks
        self.objective: Any = Objective(model, train, dtype)
        if self.ranks.size > 1:  # slots that read one token leave two matrices unused
            self.objective = DistributedDataParallel(
                self.objective, find_unused_parameters=True, broadcast_buffers=False
            )
        weights = self._groups(model)
        decay = train.weight_decay
        self.optimiser = (
            torch.optim.SGD(weights, train.lr, 0.9, weight_decay=decay, nesterov=True)
            if train.optimiser == "sgd"
            else torch.optim.AdamW(weights, train.lr, weight_decay=decay, fused=True)
        )
        self.scaler = torch.GradScaler(self.device.type, enabled=dtype == torch.float16)

    def _groups(self, model: Classifier) -> list[dict[str, Any]]:
        """The weights that learn, by the multiple of the rate at which they do."""
        paces = dict.fromkeys(model.backbone.parameters(), self.train.backbone_pace)
        paces |= model.hooks.paces()
        groups = defaultdict(list)
        for weight in model.parameters():
            if weight.requires_grad:
                groups[paces.get(weight, 1)].append(weight)
        return [{"params": weights, "pace": pace} for pace, weights in groups.items()]

    def schedule(self, factor: float, progress: float) -> None:
        """Scale the rate by `factor`, at that share of the way through the training."""
        for group in self.optimiser.param_groups:
            group["lr"] = self.train.lr * group.get("pace", 1) * factor
        self.hooks.progress = progress

    def step(self, batch: Batch, meter: Meter | None = None, counts: bool = True) -> None:
        self.optimiser.zero_grad()
        self.backward(batch, meter, counts)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.hooks.after_step()

    def backward(self, batch: Batch, meter: Meter | None = None, counts: bool = True) -> None:
        """The gradient of all processes' images as one batch, however that batch is split.

        The split does matter to terms that compare the images of one part. A process that has no
        images of its own is given one that does not count, as DDP needs all to take part.
        """
        size = len(batch.labels)
        ranks = self.ranks
        rows = [annotated_rows(targets) for targets in batch.targets.values()]
        totals = torch.stack([torch.tensor(size), *rows]) * counts
        if ranks.size > 1:
            totals = totals.to(self.device, non_blocking=True)
            dist.all_reduce(totals)
        images = totals[0]  # left a tensor, as reading it would wait for a GPU
        annotated = dict(zip(batch.targets, totals[1:], strict=True))
        starts = range(0, size, self.train.part)
        for start in starts:
            part = batch.part(slice(start, start + self.train.part), self.device)
            share = counts * len(part.labels) / images
            quiet = ranks.size > 1 and start != starts[-1]
            with (
                self.objective.no_sync() if quiet else nullcontext(),
                quick_attention(self.dtype, self.device),  # a recomputed block needs it too
            ):
                rows_here = {name: count * share for name, count in annotated.items()}
                loss = self.objective(part, rows_here, meter if counts else None)
                self.scaler.scale(loss * (share * ranks.size)).backward()  # DDP takes the mean


def switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no")


def _compiled(model: Classifier) -> Callable[[Any], Any]:
    """A backbone that trains is compiled by the block, since like blocks then share the work."""
    blocks = model.backbone.repeated_blocks()
    if not blocks or not any(weight.requires_grad for weight in model.backbone.parameters()):
        return torch.compile(model.forward)
    forwards = {block: torch.compile(block.forward, dynamic=False) for block in blocks}

    def run(inputs: Any) -> Any:
        with ExitStack() as stack:  # only meanwhile, so that scoring and copies stay plain
            for block, forward in forwards.items():
                stack.callback(setattr, block, "forward", block.forward)
                block.forward = forward
            return model.forward(inputs)

    return run


@cache
def can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(2, device=device))
    except Exception as error:  # the compiler's failures have no common class
        reason = str(error).strip().splitlines()[0]
        warn(f"torch.compile does not work here ({reason}), so training goes on without it.")
        return False
    return True
