"""The switches for a GPU's time and memory: `CCT_COMPILE`, `CCT_RECOMPUTE` and `CCT_GRAPH`."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch

from cctlib.models.classifier import Classifier, LinearHead
from cctlib.models.head import ConceptHead
from cctlib.progress import warn
from cctlib.training.graphs import Backward, GraphedBackward
from cctlib.training.job import Job

GRAPHED_HEADS = (ConceptHead, LinearHead)


def prepared_forward(model: Classifier) -> Callable[[Any], Any]:
    """Return the model's forward pass for training, recomputed or compiled if that is asked."""
    if _is_set("CCT_RECOMPUTE"):
        model.backbone.recompute_blocks()
    if _is_set("CCT_COMPILE") and can_compile(model.centre.device):
        return _compile(model)
    return model.forward


def prepared_backward(backward: Backward, job: Job) -> Backward:
    """Return the forward and backward pass, as a CUDA graph if that is asked for and sound."""
    if not _is_set("CCT_GRAPH"):
        return backward
    # A graph runs no Python, so it would freeze a head or a loss that follows a schedule.
    obstacles = {
        "another head than CT, CCT or linear": type(job.model.head) not in GRAPHED_HEADS,
        "a registered loss term": bool(job.spec.train.losses),
        "train.accumulate": job.spec.train.accumulate > 1,
        "CCT_RECOMPUTE": _is_set("CCT_RECOMPUTE"),
        "several processes": job.ranks.world_size > 1,
        "no CUDA device": job.device.type != "cuda",
    }
    found = [name for name, present in obstacles.items() if present]
    if found:
        warn(f"CCT_GRAPH does not work with {found[0]}, so training goes on without it.")
        return backward
    return GraphedBackward(backward, job.model, job.device)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no")


def _compile(model: Classifier) -> Callable[[Any], Any]:
    """Compile a backbone that trains block by block, since like blocks then share the work."""
    blocks = model.backbone.repeated_blocks()
    backbone_trains = any(weight.requires_grad for weight in model.backbone.parameters())
    if not blocks or not backbone_trains:
        return torch.compile(model.forward)
    compiled = {block: torch.compile(block.forward, dynamic=False) for block in blocks}

    def forward(inputs: Any) -> Any:
        with ExitStack() as stack:  # only meanwhile, so that scoring and copies stay uncompiled
            for block in blocks:
                stack.callback(setattr, block, "forward", block.forward)
                block.forward = compiled[block]
            return model.forward(inputs)

    return forward


@cache
def can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(2, device=device))
    except Exception as error:  # the compiler's failures have no common class
        reason = str(error).strip().splitlines()[0]
        warn(f"torch.compile does not work here ({reason}), so training goes on without it.")
        return False
    return True
