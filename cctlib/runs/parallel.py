"""Trains several runs at once, each in a process of its own with one device."""

import os
import queue
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import cctlib  # for the `Runner`, which calls this module
from cctlib.errors import CCTError
from cctlib.spec import Spec
from cctlib.training.device import devices


def spread(specs: Sequence[Spec], out: Path, fresh: bool, done: Callable[[Spec], None]) -> None:
    """Train the specs, one on each device at a time. A run that fails stops no other."""
    idle: queue.Queue[torch.device] = queue.Queue()
    found = devices()
    for device in found:
        idle.put(device)
    threads = str(max(1, torch.get_num_threads() // len(found)))

    workers: list[subprocess.Popen[str]] = []

    def run(spec: Spec) -> str:
        """Return what went wrong, if anything."""
        device = idle.get()
        try:
            worker = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as x; x.work()", out, str(fresh)],
                env=os.environ | {"CCT_DEVICE": str(device), "OMP_NUM_THREADS": threads},
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
            workers.append(worker)
            _, notices = worker.communicate(spec.model_dump_json())
        finally:
            idle.put(device)
        if worker.returncode:
            return f"{spec.key} on {device}: {notices.strip()[-1000:] or 'it was killed'}"
        sys.stderr.write(notices)
        done(spec)
        return ""

    pool = ThreadPoolExecutor(len(found))
    try:
        failures = [failure for failure in pool.map(run, specs) if failure]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:  # if we were stopped; each goes on from its checkpoint next time
            worker.terminate()
        pool.shutdown()
    if failures:
        raise CCTError("\n".join([f"{len(failures)} of {len(specs)} runs failed:", *failures]))


def work() -> None:
    """Train the spec on the standard input, as one process of `spread`."""
    out, fresh = sys.argv[1:]
    try:
        cctlib.Runner(out, fresh=fresh == "True").run(Spec.model_validate_json(sys.stdin.read()))
    except (CCTError, OSError) as error:
        sys.exit(str(error))
