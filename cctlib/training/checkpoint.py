"""What a stopped run needs in order to go on, and the file that holds it."""

import math
import pickle
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cctlib.files import atomic
from cctlib.progress import say, warn
from cctlib.training.evaluate import Meter
from cctlib.training.job import Job

INTERVAL = 180  # seconds; the most that a kill costs
AGREE_EVERY = 50  # steps; several processes must agree to save, and asking waits for the GPU


@dataclass
class TrainingState:
    """How far a training has come."""

    kept_weights: dict[str, Tensor]  # of the epoch that is kept so far
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each whole epoch
    step: int = 0  # within the epoch
    meter: Meter = field(default_factory=Meter)  # this epoch's training scores
    started: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def end_epoch(
        self, steps: int, training: dict[str, float], validation: dict[str, float]
    ) -> None:
        """Add the epoch's scores to the history, and start the next one's."""
        epoch = len(self.history) + 1
        row: dict[str, float] = {"epoch": epoch, "step": epoch * steps}
        row |= {f"train_{name}": score for name, score in training.items() if math.isfinite(score)}
        row |= {f"validation_{name}": score for name, score in validation.items()}
        self.history.append(row)
        self.step = 0
        self.meter = Meter()

    def kept_epoch(self, rule: str) -> int:
        """Return the "last" epoch, or the "best" by validation cross-entropy. They count from 1."""
        if rule == "last" or not self.history:
            return len(self.history)
        best = min(self.history, key=lambda row: row["validation_cross_entropy"])
        return int(best["epoch"])


class Checkpoint:
    """With no `file`, nothing is saved. Only the first process reads and writes."""

    def __init__(
        self,
        file: Path | None,
        job: Job,
        optimiser: torch.optim.Optimizer,
        scaler: torch.GradScaler,
    ) -> None:
        self.file = file
        self.job = job
        self.ranks = job.ranks
        self.optimiser = optimiser
        self.scaler = scaler
        self._last_saved = time.monotonic()
        self._random_state: list[Tensor] = []

    def resume(self) -> TrainingState:
        """Load the model and the optimiser from the file, if there is one, and return the state."""
        saved = self.ranks.run_on_rank_zero(lambda: _read(self.file))
        if not saved:
            return TrainingState(self.job.weights())
        self.job.model.load_state_dict(saved["model"], strict=False)
        self.optimiser.load_state_dict(saved["optimiser"])
        self.scaler.load_state_dict(saved["scaler"])
        state = TrainingState(saved["kept_weights"], saved["history"], saved["step"])
        state.started -= saved["seconds"]
        if state.step and self.ranks.rank < len(saved["processes"]):
            totals, self._random_state = saved["processes"][self.ranks.rank]
            state.meter = Meter(totals)
        return state

    def restore_random_state(self) -> None:
        """Take up the random numbers where they were left, if the run stopped within this epoch."""
        if not self._random_state:
            return
        on_cpu, *on_device = self._random_state
        self._random_state = []
        torch.set_rng_state(on_cpu)
        device = self.job.device
        if on_device and device.type != "cpu":
            torch.get_device_module(device).set_rng_state(on_device[0], device)

    def due(self, step: int) -> bool:
        """Tell whether it is time to save within an epoch."""
        if not self.file or (self.ranks.world_size > 1 and step % AGREE_EVERY):
            return False
        waited = time.monotonic() - self._last_saved
        return self.ranks.run_on_rank_zero(lambda: waited >= INTERVAL)

    def save(self, state: TrainingState) -> None:
        file = self.file
        if not file:
            return
        device = self.job.device
        random_state = [torch.get_rng_state()]
        if device.type != "cpu":
            random_state.append(torch.get_device_module(device).get_rng_state(device))
        saved = {
            "model": self.job.weights(),
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "kept_weights": state.kept_weights,
            "history": state.history,
            "step": state.step,
            "seconds": state.seconds,
            "processes": self.ranks.all_gather((state.meter.totals(), random_state)),
        }
        self.ranks.run_on_rank_zero(lambda: _write(saved, file))
        self._last_saved = time.monotonic()


def _write(saved: dict[str, Any], file: Path) -> None:
    with atomic(file) as scratch, scratch.open("wb") as stream:
        try:
            torch.save(saved, stream)
        except RuntimeError as error:  # torch hides a full disk's error behind its own
            raise error.__context__ or error from None


def _read(file: Path | None) -> dict[str, Any]:
    """Return what was saved, or nothing if there is no sound file."""
    if not file or not file.exists():
        return {}
    try:
        with zipfile.ZipFile(file) as archive:  # torch.load skips the checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        saved = torch.load(file, map_location="cpu", weights_only=True)
    except (RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError):
        warn(f"The checkpoint {file} is damaged, so this run starts again.")
        return {}
    further = f" and {saved['step']} steps" if saved["step"] else ""
    say(f"Resuming after epoch {len(saved['history'])}{further}.")
    return saved
