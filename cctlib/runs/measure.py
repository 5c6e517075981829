"""Turns a finished training into a record."""

import platform
import subprocess
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from cctlib.registry import code_of
from cctlib.runs.record import DataFacts, Record, pack
from cctlib.runs.scoring.scores import score
from cctlib.training.device import describe
from cctlib.training.job import Job
from cctlib.training.loop import Fit

LIBRARIES = ("cctlib", "torch", "torchvision", "timm", "numpy")


def measure(job: Job, fitted: Fit, weights: str) -> Record:
    """Score and audit the trained model, so that no later table needs its weights."""
    data = job.data
    metrics, curves, answers, rankings = score(job, job.evaluated)
    if not fitted.diverged:
        last = fitted.last_epoch or metrics
        for name in ("accuracy", "concept_accuracy"):
            if name in last:
                metrics[f"last_epoch_{name}"] = last[name]
    return Record(
        spec=job.spec,
        metrics=_rounded(metrics),
        curves={name: _rounded(curve) for name, curve in curves.items()},
        history=[_rounded(row) for row in fitted.history],
        best_epoch=fitted.kept_epoch,
        diverged=fitted.diverged,
        data=DataFacts(
            fingerprint=data.fingerprint,
            caveat=data.caveat,
            concept_labels="none" if job.spec.head.latent_concepts else data.concept_labels,
            train=len(job.splits.train),
            validation=len(job.splits.validation),
            test=len(job.splits.test),
            classes=len(job.names.classes),
            global_concepts=len(job.names.global_concepts),
            spatial_concepts=len(job.names.spatial_concepts),
        ),
        parameters={
            name: sum(weight.numel() for weight in module.parameters())
            for name, module in job.model.named_children()
        },
        weights=weights,
        versions=versions(),
        commit=COMMIT,
        code=code_of(job.spec),
        device=describe(job.device),
        threads=torch.get_num_threads(),
        processes=job.ranks.world_size,
        precision=str(job.dtype).removeprefix("torch."),
        seconds=round(fitted.seconds, 1),
        per_image={name: pack(values.numpy()) for name, values in answers.items()},
        rankings={name: [pack(row) for row in rows.numpy()] for name, rows in rankings.items()},
    )


def versions() -> dict[str, str]:
    """Read the versions from the modules, as a plain checkout has no installed metadata."""
    found = {name: str(import_module(name).__version__) for name in LIBRARIES}
    return {"python": platform.python_version()} | found


def _rounded(values: dict[Any, float]) -> dict[Any, float]:
    return {name: float(f"{value:.7g}") for name, value in values.items()}


def _commit() -> str | None:
    """Return the library's commit, marked if its code was edited; None outside a clone."""
    package = Path(__file__).parents[1]

    def git(*words: str) -> str:
        done = subprocess.run(["git", *words], cwd=package, capture_output=True, check=True)
        return done.stdout.decode().strip()

    try:
        git("ls-files", "--error-unmatch", "__init__.py")
        edited = git("status", "--porcelain", "--untracked-files=no", ".")
        return git("rev-parse", "--short=12", "HEAD") + ("-edited" if edited else "")
    except (OSError, subprocess.CalledProcessError):
        return None


COMMIT = _commit()  # now, as the clone may move on while a sweep runs the code imported here
