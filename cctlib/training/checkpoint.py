"""What a stopped run needs in order to go on, and the file that holds it."""

import pickle
import time
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cctlib.files import atomic
from cctlib.progress import say, warn
from cctlib.training.distributed import Ranks

INTERVAL = 180  # seconds; the most that a kill costs
AGREE_EVERY = 50  # steps; several processes must agree to save, and asking waits for the GPU


class Checkpoint:
    """With no `file`, nothing is saved. Only the first process reads and writes."""

    def __init__(self, file: Path | None, ranks: Ranks) -> None:
        self.file = file
        self.ranks = ranks
        self._saved = time.monotonic()

    def due(self, step: int) -> bool:
        if not self.file or (self.ranks.size > 1 and step % AGREE_EVERY):
            return False
        return self.ranks.from_first(lambda: time.monotonic() - self._saved >= INTERVAL)

    def save(self, state: dict[str, Any]) -> None:
        if file := self.file:
            self.ranks.from_first(lambda: _write(state, file))
            self._saved = time.monotonic()

    def load(self) -> dict[str, Any]:
        """Empty if there is nothing to go on from."""
        return self.ranks.from_first(lambda: _read(self.file))


def _write(state: dict[str, Any], file: Path) -> None:
    with atomic(file) as scratch, scratch.open("wb") as stream:
        try:
            torch.save(state, stream)
        except RuntimeError as error:  # torch hides a full disk's error behind its own
            raise error.__context__ or error from None


def _read(file: Path | None) -> dict[str, Any]:
    if not file or not file.exists():
        return {}
    try:
        with zipfile.ZipFile(file) as archive:  # torch.load skips the checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        state = torch.load(file, map_location="cpu", weights_only=True)
    except (RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError):
        warn(f"The checkpoint {file} is damaged, so this run starts again.")
        return {}
    further = f" and {state['step']} steps" if state.get("step") else ""
    say(f"Resuming after epoch {len(state['history'])}{further}.")
    return state


def random_state(device: torch.device) -> list[Tensor]:
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return states


def set_random_state(states: list[Tensor], device: torch.device) -> None:
    torch.set_rng_state(states[0])
    if device.type != "cpu" and len(states) > 1:
        torch.get_device_module(device).set_rng_state(states[1], device)
