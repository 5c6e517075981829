"""Trains several runs at once, each in a process of its own with one device."""

import os
import queue
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from cctlib.errors import CCTError
from cctlib.spec import Spec
from cctlib.training.device import devices


def spread(specs: Sequence[Spec], out: Path, fresh: bool, done: Callable[[Spec], None]) -> None:
    """A run that fails does not stop the others."""
    idle: queue.Queue[torch.device] = queue.Queue()
    for device in (found := devices()):
        idle.put(device)
    threads = str(max(1, torch.get_num_threads() // len(found)))

    def run(spec: Spec) -> str:
        device = idle.get()
        try:
            worker = subprocess.run(
                [sys.executable, "-m", "cctlib.runs.worker", out, str(fresh)],
                input=spec.model_dump_json(),
                env=os.environ | {"CCT_DEVICE": str(device), "OMP_NUM_THREADS": threads},
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        finally:
            idle.put(device)
        if worker.returncode:
            return f"{spec.key} on {device}: {worker.stderr.strip()[-1000:] or 'it was killed'}"
        sys.stderr.write(worker.stderr)  # its notices
        done(spec)
        return ""

    pool = ThreadPoolExecutor(len(found))
    try:
        failures = [*filter(None, pool.map(run, specs))]
    finally:
        pool.shutdown(cancel_futures=True)
    if failures:
        raise CCTError("\n".join([f"{len(failures)} of {len(specs)} runs failed:", *failures]))
