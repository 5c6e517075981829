"""The processes of one `torchrun`. Without it there is one, and all here does nothing."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

from cctlib.errors import CCTError
from cctlib.training.device import choose_device

T = TypeVar("T")
PATIENCE = timedelta(hours=12)  # the others wait while the first scores, or waits for a lock


class Ranks(NamedTuple):
    own: int = 0
    size: int = 1

    @property
    def first(self) -> bool:
        return self.own == 0

    def gathered(self, value: T) -> list[T]:
        """Every process's value."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def copy_first(self, module: torch.nn.Module) -> None:
        """Give every process the first one's weights and buffers."""
        if self.size > 1:
            for tensor in module.state_dict().values():
                dist.broadcast(shared := tensor.contiguous(), 0)
                tensor.copy_(shared)

    def from_first(self, work: Callable[[], T]) -> T:
        """Only the first process does the work. All get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.first:
            try:
                outcome[0] = work()
            except (CCTError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]


def join() -> Ranks:
    """Meet the other processes, if `torchrun` started this one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Ranks()
    if not dist.is_initialized():
        on_gpu = choose_device().type == "cuda"
        dist.init_process_group("nccl" if on_gpu else "gloo", timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.get_rank(), dist.get_world_size())
