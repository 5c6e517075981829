"""Replays a forward and backward pass as one CUDA graph.

A small network's kernels finish sooner than Python can launch them. A graph records the launches
once, and repeats them on the same memory with no Python in between.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from cctlib.training.distributed import MicroBatch
from cctlib.training.evaluate import Totals

WARM_UP = 2  # ordinary passes at each shape, in which the libraries choose and build their kernels

# Leaves a micro-batch's gradients in the weights, and returns its scores.
Backward = Callable[[MicroBatch], Totals]
Shapes = tuple[torch.Size, ...]


class Recording(NamedTuple):
    """A graph, with the tensors that each replay reads and overwrites."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    gradients: list[Tensor | None]
    scores: Totals


class GraphedBackward:
    """Stands in for `backward`, with a graph for each shape of batch.

    A replay replaces the gradients, and does not add to them.
    """

    def __init__(self, backward: Backward, model: nn.Module, device: torch.device) -> None:
        self.backward = backward
        self.weights = list(model.parameters())
        self.device = device
        self.stream = torch.cuda.Stream(device)  # the default stream cannot be recorded
        self.pool = torch.cuda.graph_pool_handle()  # one graph runs at a time, so they share memory
        self.passes: Counter[Shapes] = Counter()
        self.recordings: dict[Shapes, Recording] = {}

    def __call__(self, micro: MicroBatch) -> Totals:
        inputs = _tensors(micro)
        shapes = tuple(tensor.shape for tensor in inputs)
        self.passes[shapes] += 1
        if self.passes[shapes] <= WARM_UP:
            return self._warm_up(micro)
        if shapes not in self.recordings:
            self.recordings[shapes] = self._record(micro)

        recording = self.recordings[shapes]
        for recorded, tensor in zip(recording.inputs, inputs, strict=True):
            recorded.copy_(tensor, non_blocking=True)
        recording.graph.replay()
        for weight, gradient in zip(self.weights, recording.gradients, strict=True):
            weight.grad = gradient
        return recording.scores

    def _warm_up(self, micro: MicroBatch) -> Totals:
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            scores = self.backward(micro)
        main.wait_stream(self.stream)
        return scores

    def _record(self, micro: MicroBatch) -> Recording:
        """Record the pass without running it."""
        # A number left on the CPU would be fixed in the graph, so all of them move to the device.
        micro = tree_map_only(Tensor, lambda tensor: tensor.to(self.device, copy=True), micro)
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets the loader's thread pin memory meanwhile.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            scores = self.backward(micro)
        gradients = [weight.grad for weight in self.weights]
        return Recording(graph, _tensors(micro), gradients, scores)


def _tensors(micro: MicroBatch) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(micro) if isinstance(leaf, Tensor)]
