"""The fastest way to run a frozen backbone on this device."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

Source = TypeVar("Source")
Ready = TypeVar("Ready")


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDNN(TorchFunctionMode):
    """Linear layers through oneDNN. PyTorch's default, MKL, is slower on AMD's processors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs:
            return _linear(*args)
        return func(*args, **(kwargs or {}))


@cache
def _has_onednn() -> bool:
    try:  # the operator is private, so a later PyTorch may drop it
        works = bool(_linear(torch.ones(2, 3), torch.ones(4, 3)).eq(3).all())
    except (AttributeError, RuntimeError):
        return False
    return works and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def gains_from_bf16(device: torch.device) -> bool:
    """Tell whether the device has bfloat16. Emulating it can be dozens of times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def frozen_pass(device: torch.device, bf16: bool = False) -> AbstractContextManager[Any]:
    """Return a context for passes that need no gradient."""
    if bf16:
        return torch.autocast(device.type, torch.bfloat16)
    if device.type == "cuda":  # cuDNN's default, TF32, would give other answers than a CPU does
        return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    return _OneDNN() if device.type == "cpu" and _has_onednn() else nullcontext()


def prepared(
    prepare: Callable[[Source], Ready], sources: Iterable[Source], device: torch.device
) -> Iterator[list[Ready]]:
    """Yield the prepared sources in batches. Threads work one batch ahead and no more."""
    size = 8 if device.type == "cpu" else 64  # few images' activations fit a processor's cache
    waiting = iter(sources)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        coming = pool.map(prepare, islice(waiting, size))
        while batch := list(coming):
            coming = pool.map(prepare, islice(waiting, size))
            yield batch
