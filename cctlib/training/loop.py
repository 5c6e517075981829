"""The one training loop, for frozen, partly trained and wholly trained networks."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from cctlib.data.splits import evened
from cctlib.progress import bar
from cctlib.spec import TrainSpec
from cctlib.training.batches import shuffled, steps_per_epoch
from cctlib.training.checkpoint import Checkpoint, random_state, set_random_state
from cctlib.training.device import matmul_precision
from cctlib.training.evaluate import Meter, evaluate
from cctlib.training.job import Job
from cctlib.training.objective import Learner, switched_on

BLOWN_UP = 100  # nats of validation cross-entropy; a blind guess among 1,000 classes costs 7


class Fit(NamedTuple):
    history: list[dict[str, float]]
    best_epoch: int  # the one kept; 0 if there was none, or the first diverged
    diverged: bool
    seconds: float
    last_epoch: dict[str, float]  # its scores on the split `spec.evaluate`, if it is not the best


def rate_factor(step: int, warmup: float, total: int, schedule: str = "cosine") -> float:
    """Linear warm-up, then the decay. Steps count from 0."""
    if step < warmup:
        return min((step + 1) / warmup, 1)
    if schedule == "steps":
        return 0.2 ** sum(step >= share * total for share in (0.3, 0.6, 0.8))
    return (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2


def fit(job: Job, checkpoint: Path | None = None) -> Fit:
    """Train `job.model`, and leave in it the weights of the epoch that its spec keeps.

    A `checkpoint` file is written after each epoch and every few minutes, and a killed run goes on
    from it. On the same CPU, with as many threads and processes, the result is then the same.
    """
    job.prepare()
    model = job.model
    train = job.spec.train
    if switched_on("CCT_RECOMPUTE"):
        model.backbone.recompute_blocks()
    run = _Run(job, Checkpoint(checkpoint, job.ranks))
    history = run.history
    diverged = False

    steps = steps_per_epoch(len(job.splits.train), train)
    title = f"{job.data.name} {job.spec.model}"
    with bar(title, steps * train.epochs, "step", len(history) * steps + run.step) as shown:
        for epoch in range(len(history), train.epochs):
            means = _train_epoch(job, run, epoch, shown)
            scores = evaluate(model, job.own_share(job.splits.validation), job.ranks)
            finite = all(map(math.isfinite, scores.values()))
            diverged = not finite or scores["cross_entropy"] > BLOWN_UP
            if diverged:
                break
            history.append(
                {"epoch": epoch + 1, "step": (epoch + 1) * steps}
                | {f"train_{name}": x for name, x in means.items() if math.isfinite(x)}
                | {f"validation_{name}": x for name, x in scores.items()}
            )
            shown.set_postfix_str(f"validation {scores['accuracy']:.1f}%", refresh=False)
            if _kept_epoch(history, train) == epoch + 1:
                run.best = run.weights()
            run.save()

    seconds = run.seconds
    kept = _kept_epoch(history, train)
    last = {}
    if not diverged and kept != len(history):
        last = evaluate(model, job.own_share(job.evaluated), job.ranks)
    model.load_state_dict(run.best, strict=False)
    model.eval()
    return Fit(history, kept, diverged, seconds, last)


class _Run:
    """How far the training has come: from its start, or from its checkpoint."""

    def __init__(self, job: Job, checkpoint: Checkpoint) -> None:
        self.job = job
        self.checkpoint = checkpoint
        self.learner = Learner(job.model, job.spec.train, job.dtype, job.ranks)
        state = checkpoint.load()
        if state:
            job.model.load_state_dict(state["model"], strict=False)
            self.learner.optimiser.load_state_dict(state["optimiser"])
            self.learner.scaler.load_state_dict(state["scaler"])
        self.history: list[dict[str, float]] = state.get("history", [])
        self.best = state.get("best") or self.weights()
        self.step: int = state.get("step", 0)  # within the epoch
        self._processes = state.get("processes", [])  # each one's scores and random state there
        self._started = time.perf_counter() - state.get("seconds", 0)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def weights(self) -> dict[str, torch.Tensor]:
        return self.job.model.learned_state(with_backbone=not self.job.frozen)

    def enter_epoch(self) -> Meter:
        """Take up the epoch's scores and random numbers where they were left, if midway."""
        if not self.step or self.job.ranks.own >= len(self._processes):
            return Meter()
        totals, random = self._processes[self.job.ranks.own]
        set_random_state(random, self.job.device)
        return Meter(totals)

    def save(self, meter: Meter | None = None) -> None:
        if not self.checkpoint.file:
            return
        own = (meter.totals() if meter else {}, random_state(self.job.device))
        state = {
            "history": self.history,
            "step": self.step,
            "processes": self.job.ranks.gathered(own),
            "seconds": self.seconds,
            "best": self.best,
            "model": self.weights(),
            "optimiser": self.learner.optimiser.state_dict(),
            "scaler": self.learner.scaler.state_dict(),
        }
        self.checkpoint.save(state)


def _train_epoch(job: Job, run: _Run, epoch: int, shown: Any) -> dict[str, float]:
    model = job.model.train()
    train = job.spec.train
    ranks = job.ranks
    learner = run.learner
    steps = steps_per_epoch(len(job.splits.train), train)
    ids = evened(job.splits.train, job.data.labels) if train.balanced else job.splits.train
    orders = shuffled(ids, train, job.spec.seed, epoch)[:steps]
    total = train.epochs * steps
    orders = orders[run.step :]
    with _seeded(job, epoch), matmul_precision(train.precision, job.device):
        meter = run.enter_epoch()
        batches = job.training_batches.serve([order.share(*ranks) for order in orders], job.device)
        for order, batch in zip(orders, batches, strict=True):
            step = epoch * steps + run.step
            factor = rate_factor(step, train.warmup * steps, total, train.schedule)
            learner.schedule(factor, progress=(step + 1) / total)
            learner.step(batch, meter, counts=ranks.own < len(order.ids))
            run.step += 1
            shown.update()
            if run.checkpoint.due(step):
                run.save(meter)
        run.step = 0
        model.eval()
        if ranks.first:
            model.hooks.after_epoch(epoch + 1, train.epochs, job.examples)
    ranks.copy_first(model)  # its batch norms' statistics, and its pushed prototypes
    return meter.means(ranks)


@contextmanager
def _seeded(job: Job, epoch: int) -> Iterator[None]:
    """An epoch's randomness follows from the seed and its number."""
    random = np.random.default_rng([job.spec.seed, epoch])
    strict = job.spec.train.precision == "fp32"
    with (
        torch.random.fork_rng(devices=[job.device] if job.device.type == "cuda" else []),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=not strict),
    ):
        torch.manual_seed(int(random.integers(2**62)) + job.ranks.own)
        yield


def _kept_epoch(history: list[dict[str, float]], train: TrainSpec) -> int:
    if train.keep == "last":
        return len(history)
    best = min(history, key=lambda row: row["validation_cross_entropy"], default={"epoch": 0})
    return int(best["epoch"])
