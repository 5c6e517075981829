"""How long the commands take: to start, and to run every notebook."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch

from cctlib.cli.reproduce import execute, find_notebooks
from cctlib.data import catalog
from cctlib.data.splits import split
from cctlib.runs.benchmark import Row
from cctlib.runs.record import Record
from cctlib.runs.runner import Runner
from cctlib.training.job import Job
from cctpaper.benchmarks.measuring import alternate, seconds

STARTS = {
    "python -c pass": ["-c", "pass"],
    "import cctlib": ["-c", "import cctlib"],
    "cctlib --help": ["-m", "cctlib", "--help"],
    "import torch": ["-c", "import torch"],
}
SAMPLE = 16  # images behind a backbone's rate


def startup(rounds: int = 7) -> list[Row]:
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    commands = {name: partial(run, [sys.executable, *words]) for name, words in STARTS.items()}
    return [{"seconds": alternate(commands, rounds)}]


def notebooks(runner: Runner, names: tuple[str, ...] = ()) -> list[Row]:
    """Each notebook's redraw, timed; and what a cold start adds, from its records.

    A run, or an image's features, counts for the first notebook that asks for it.
    """
    records = {run.spec.key: run for run in runner.records()}
    extracted: dict[str, set[int]] = defaultdict(set)
    rows = []
    for file in find_notebooks(names):
        if file.stem.endswith("_speed"):  # it shows this very benchmark
            continue
        report: dict[str, list[str]] = defaultdict(list)
        with tempfile.TemporaryDirectory() as out:
            redraw = seconds(partial(execute, file, Path(out, file.name), {"out": out}, report))
        runs = [records.pop(key) for key in report["asked"] if key in records]
        rows.append(
            {
                "notebook": file.stem,
                "redraw": round(redraw, 1),
                "runs": len(runs),
                "training": round(sum(run.seconds for run in runs), 1),
                "extraction": round(sum(_extraction(run, extracted) for run in runs), 1),
            }
        )
    return rows


def _extraction(run: Record, extracted: dict[str, set[int]]) -> float:
    """Seconds for the features that no earlier run has needed, at the rate of a few images."""
    spec = run.spec
    if spec.backbone.finetune != "none" or spec.data.augment != "none":
        return 0
    done = extracted[spec.data.name + spec.backbone.model_dump_json(exclude={"pool", "whiten"})]
    splits = split(catalog.for_spec(spec.data), spec.data, spec.seed)
    ids = torch.cat([splits.train, splits.validation, getattr(splits, spec.evaluate)]).tolist()
    if not (new := set(ids) - done):
        return 0
    done |= new
    cache = Job(spec).cache
    return len(new) * seconds(lambda: [*cache.compute(range(SAMPLE))]) / SAMPLE
