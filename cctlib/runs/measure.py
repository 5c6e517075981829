"""Turns a finished training into a record."""

import platform
import subprocess
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cctlib.analysis.audit import Audit, audit
from cctlib.analysis.latent import Findings, Survey
from cctlib.analysis.spatial import Placement
from cctlib.models.backbones import Tokens
from cctlib.models.head import ConceptHead, HeadOutput
from cctlib.models.losses import concept_loss
from cctlib.runs.record import DataFacts, Record, pack
from cctlib.training.batches import Batch
from cctlib.training.device import describe
from cctlib.training.evaluate import Meter, concept_right
from cctlib.training.job import Job
from cctlib.training.loop import Fit

LIBRARIES = ("cctlib", "torch", "torchvision", "timm", "numpy")


@torch.no_grad()
def measure(job: Job, fitted: Fit, weights: str) -> Record:
    """Score and audit the trained model, so that no later table needs its weights."""
    model, data = job.model.eval(), job.data
    ids = job.evaluated
    # Summary tokens are small enough to keep, which spares the backbone the audit's passes.
    kept = None if model.head.needs_patches else list(_summaries(job, job.in_order(ids)))

    def batches() -> Iterable[Batch]:
        return kept or job.in_order(ids)

    meter, predictions, scores = Meter(), [], []
    placement, survey = Placement(job.cache.grid), Survey()
    latent = isinstance(model.head, ConceptHead) and job.spec.head.latent_concepts
    for batch in batches():
        tokens = model.tokens(batch.inputs)
        output = model(tokens)
        meter.add(output, batch, concept_loss(output, batch.labels))
        predictions.append(output.logits.argmax(1).cpu())
        if output.concept_scores is not None:
            scores.append(output.concept_scores.cpu())
        if latent:
            survey.add(output.streams["spatial"], tokens.summary)
        elif data.parts and isinstance(output, HeadOutput):
            placement.add(output, batch.targets)

    labels, metrics = data.labels[ids], meter.means() | placement.metrics()
    if not fitted.diverged:
        last = fitted.last_epoch or metrics
        metrics |= {f"last_epoch_{name}": x for name, x in last.items() if "accuracy" in name}
    answers: dict[str, Tensor] = {"prediction": torch.cat(predictions)}
    answers["class_right"] = answers["prediction"] == labels
    targets = data.concepts[ids] if scores else None
    class_of = data.class_of_concept if scores else None
    if targets is not None:
        answers["top_concept"] = torch.cat(scores).argmax(1)
        answers["concept_right"] = concept_right(torch.cat(scores), targets)
        by_wrong_concept = answers["class_right"] & ~answers["concept_right"]
        annotated = (targets > 0).any(1)
        if annotated.any():
            metrics["right_class_wrong_concept"] = _percent(by_wrong_concept[annotated])
    if class_of is not None:
        metrics["class_of_top_concept_accuracy"] = _percent(
            class_of[answers["top_concept"]] == labels
        )
    audited = Audit({}, {})
    if isinstance(model.head, ConceptHead):
        audited = audit(lambda: (model(b.inputs) for b in batches()), labels, targets, class_of)
    found = survey.findings(labels) if latent else Findings({}, {}, {})

    return Record(
        spec=job.spec,
        metrics=_rounded(metrics | audited.metrics | found.metrics),
        curves={name: _rounded(curve) for name, curve in (audited.curves | found.curves).items()},
        history=[_rounded(row) for row in fitted.history],
        best_epoch=fitted.best_epoch,
        diverged=fitted.diverged,
        data=DataFacts(
            fingerprint=data.fingerprint,
            caveat=data.caveat,
            concept_labels="none" if job.spec.head.latent_concepts else data.concept_labels,
            **{name: len(part) for name, part in job.splits._asdict().items()},
            **{name: len(names) for name, names in job.names},
        ),
        parameters={
            name: sum(weight.numel() for weight in module.parameters())
            for name, module in model.named_children()
        },
        weights=weights,
        versions={"python": platform.python_version()}
        | {name: metadata.version(name) for name in LIBRARIES},
        commit=COMMIT,
        device=describe(job.device),
        threads=torch.get_num_threads(),
        precision=str(job.dtype).removeprefix("torch."),
        seconds=round(fitted.seconds, 1),
        per_image={name: pack(values.numpy()) for name, values in answers.items()},
        rankings={name: [*map(pack, rows.numpy())] for name, rows in found.rankings.items()},
    )


def _summaries(job: Job, batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        summary, patches = job.model.tokens(batch.inputs)
        yield batch._replace(inputs=Tokens(summary.clone(), patches[:, :0, :0].clone()))


def _percent(flags: Tensor) -> float:
    return 100 * flags.double().mean().item()


def _rounded(values: dict[Any, float]) -> dict[Any, float]:
    return {name: float(f"{value:.7g}") for name, value in values.items()}


def _commit() -> str | None:
    """The library's commit, marked if its code was edited; None outside a clone."""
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
