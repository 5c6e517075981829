"""Shares a batch among micro-batches, and among the processes of one `torchrun`.

Without `torchrun` there is one process, and nothing here talks to another.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cctlib.errors import CCTError
from cctlib.models.losses import is_annotated
from cctlib.spec import TrainSpec
from cctlib.training.batches import Batch
from cctlib.training.device import choose_device

T = TypeVar("T")
PATIENCE = timedelta(hours=12)  # the others wait while the first scores, or waits for a lock


class Ranks(NamedTuple):
    """This process's number, and how many processes there are."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def all_gather(self, value: T) -> list[T]:
        """Return every process's value."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast_weights(self, module: nn.Module) -> None:
        """Give every process the first one's weights and buffers."""
        if self.world_size > 1:
            for tensor in module.state_dict().values():
                shared = tensor.contiguous()
                dist.broadcast(shared, src=0)
                tensor.copy_(shared)

    def run_on_rank_zero(self, work: Callable[[], T]) -> T:
        """Do the work in the first process alone, and give all of them its result or its error."""
        if self.world_size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.is_rank_zero:
            try:
                outcome = [work(), None]
            except (CCTError, OSError) as error:
                outcome = [None, error]
        dist.broadcast_object_list(outcome)
        result, failure = outcome
        if failure:
            raise failure
        return result


def init_distributed() -> Ranks:
    """Meet the other processes, if `torchrun` started this one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Ranks()
    if not dist.is_initialized():
        on_gpu = choose_device().type == "cuda"
        dist.init_process_group("nccl" if on_gpu else "gloo", timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.get_rank(), dist.get_world_size())


class MicroBatch(NamedTuple):
    """The images of one forward pass."""

    batch: Batch  # on the device
    weight: Tensor  # scales its loss, so that the gradients add up to the whole batch's
    annotated_rows: dict[str, Tensor]  # its share of the whole batch's, by stream
    is_filler: bool  # this process had no image, and DDP needs all to take part
    is_last: bool


def micro_batches(
    batch: Batch, is_filler: bool, train: TrainSpec, ranks: Ranks, device: torch.device
) -> Iterator[MicroBatch]:
    """Split this process's images so that the gradient is that of all processes' as one batch.

    The split does matter to loss terms that compare the images of one forward pass.
    """
    size = len(batch.labels)
    rows = [is_annotated(targets).sum() for targets in batch.targets.values()]
    totals = torch.stack([torch.tensor(size), *rows])
    if is_filler:
        totals.zero_()
    if ranks.world_size > 1:
        totals = totals.to(device, non_blocking=True)
        dist.all_reduce(totals)
    images = totals[0]  # left a tensor, as reading it would wait for a GPU
    annotated = dict(zip(batch.targets, totals[1:], strict=True))

    for start in range(0, size, train.micro_batch_size):
        stop = min(start + train.micro_batch_size, size)
        counted = 0 if is_filler else stop - start
        share = counted / images
        yield MicroBatch(
            batch=batch.to(device, slice(start, stop)),
            weight=share * ranks.world_size,  # DDP takes the mean over processes
            annotated_rows={name: count * share for name, count in annotated.items()},
            is_filler=is_filler,
            is_last=stop == size,
        )


class DataParallel(Generic[T]):
    """Calls a function of a model's weights, through DDP if there are several processes."""

    def __init__(self, model: nn.Module, function: Callable[[Any], T], ranks: Ranks) -> None:
        self.function = function
        self.ddp = None
        if ranks.world_size > 1:
            module = nn.ModuleDict({"model": model})
            module.forward = function
            # Slots that read one token leave two matrices unused.
            self.ddp = DistributedDataParallel(
                module, find_unused_parameters=True, broadcast_buffers=False
            )

    def __call__(self, micro: MicroBatch) -> T:
        return self.ddp(micro) if self.ddp else self.function(micro)

    def syncing(self, wanted: bool) -> AbstractContextManager[Any]:
        """Return a context in which the processes average their gradients only if `wanted`."""
        return self.ddp.no_sync() if self.ddp and not wanted else nullcontext()
