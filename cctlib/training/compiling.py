"""The two switches that trade a GPU's time and memory: `CCT_COMPILE` and `CCT_RECOMPUTE`."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch

from cctlib.models.classifier import Classifier
from cctlib.progress import warn


def prepared_forward(model: Classifier) -> Callable[[Any], Any]:
    """Return the model's forward pass for training, as the two switches ask."""
    if _is_set("CCT_RECOMPUTE"):
        model.backbone.recompute_blocks()
    if _is_set("CCT_COMPILE") and can_compile(model.centre.device):
        return _compile(model)
    return model.forward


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
