"""Two instruments: a stopwatch that alternates, and a count of the bytes in tensors."""

import os
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Work = Callable[[], object]


def seconds(work: Work) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return round(time.perf_counter() - started, 6)


def alternate(contestants: Mapping[str, Work], rounds: int) -> dict[str, list[float]]:
    """Time each contestant in every round, after a warm-up. The order turns round each time."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for number in range(rounds + 1):
        for name in reversed([*contestants]) if number % 2 else contestants:
            times[name].append(seconds(contestants[name]))
    return {name: each[1:] for name, each in times.items()}


@contextmanager
def empty_cache() -> Iterator[str]:
    """Use a scratch folder as cctlib's cache, so that features are computed cold."""
    before = os.environ.get("CCT_CACHE", "")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CCT_CACHE"] = folder
        try:
            yield folder
        finally:
            os.environ["CCT_CACHE"] = before


class _Count(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.now = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, kwargs, result)):
            if isinstance(tensor, torch.Tensor):
                storage = tensor.untyped_storage()
                if id(storage) not in self.live:
                    self.live[id(storage)] = storage.nbytes()
                    self.now += storage.nbytes()
                    weakref.finalize(storage, self._free, id(storage))
        self.peak = max(self.peak, self.now)
        return result

    def _free(self, key: int) -> None:
        self.now -= self.live.pop(key)


def peak_megabytes(work: Work) -> float:
    """Return the most that the tensors which `work` touches hold at one time, on any device.

    A kernel's scratch space, the allocator's slack and Python's own memory are not in it.
    """
    with _Count() as count:
        work()
    return round(count.peak / 1e6, 2)
