"""What a measure is. Each subclass of `Measure` that a plug-in imports is taken of every run."""

from typing import NamedTuple

from torch import Tensor

from cctlib.models.output import Output
from cctlib.training.batches import Batch
from cctlib.training.job import Job


class Scores(NamedTuple):
    metrics: dict[str, float]
    curves: dict[str, dict[int, float]]
    answers: dict[str, Tensor]  # for each image
    rankings: dict[str, Tensor]  # positions among the images


class Measure:
    """Sees the outputs for some images, batch by batch, and then adds to their scores."""

    @classmethod
    def applies(cls, job: Job, ids: Tensor) -> bool:
        return True

    def __init__(self, job: Job, ids: Tensor) -> None:
        self.job = job
        self.ids = ids

    def add(self, output: Output, batch: Batch) -> None:
        """Take in one batch, whose inputs are `Tokens`."""

    def finish(self, scores: Scores) -> None:
        raise NotImplementedError


def ticks_only(targets: Tensor) -> Tensor:
    """Flag the concepts with missing labels and no negative one. To claim them is never wrong."""
    return targets.isnan().any(0) & ~(targets == 0).any(0)


def percent(flags: Tensor) -> float:
    return 100 * flags.double().mean().item()
