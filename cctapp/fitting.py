"""Fits a model on a folder's features, calibrates it, and scores it beside the linear probe."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from cctapp.baseline import probe
from cctapp.calibration import confidence_of, logits_of, summaries_of
from cctapp.dataset import Folder
from cctapp.splits import folds_of
from cctlib.data import ImageSet, Splits
from cctlib.errors import CCTError
from cctlib.progress import duration, say
from cctlib.runs import Record, TrainedModel
from cctlib.runs.record import pack
from cctlib.runs.runner import checkpoint_of, forget
from cctlib.runs.scoring.scores import plain_scores
from cctlib.training import Job, fit
from cctlib.training.loop import Fit

FOLDS = 4  # for the calibration
ENOUGH = 1000  # held-out predictions, after which no more folds are trained
Slots = dict[str, Tensor]  # an earlier model's, for a grounded head to keep


class Fitted(NamedTuple):
    model: TrainedModel
    course: Fit
    held: Tensor  # ids of photos that have a held-out prediction
    logits: Tensor  # those predictions


def serving_job(model: TrainedModel, data: ImageSet, ids: Tensor | None = None) -> Job:
    """Build the job that runs a trained model on these images, or on all, from cached features."""
    ids = torch.arange(len(data)) if ids is None else ids
    job = model.serving(data, ids)
    job.extract(ids)
    return job


def fitted(job: Job, data: Folder, slots: Slots) -> Fitted:
    """`data` is the job's, as it was read."""
    say(
        f"Training {job.spec.model} on {len(job.splits.train):,} images: "
        f"about {duration(job.estimate())}."
    )
    if slots:
        job.model.head.inherit(slots)
    course = fit(job, checkpoint := checkpoint_of(job))
    forget(checkpoint)
    if course.diverged:
        raise CCTError("The training diverged, so nothing was saved. Lower the learning rate.")
    held = [job.splits.validation]
    logits = [logits_of(job, held[0])]
    kept = slice(bool(torch.isin(held[0], job.splits.train).any()), None)  # it may not be held out
    # To train a backbone once for each fold would take too long.
    folds = folds_of(job.splits.train, data.labels, data.groups, FOLDS) if job.frozen else ()
    for train, rest in folds:
        rest = rest[torch.isin(data.labels[rest], data.labels[train])]
        if len(rest) and len(data.labels[train].unique()) > 1 and sum(map(len, held)) < ENOUGH:
            held.append(rest)
            logits.append(_held_out(job, train, rest, slots))
    ids, found = torch.cat(held[kept] or held), torch.cat(logits[kept] or logits)
    model = TrainedModel(job.model, job.spec, job.names, job.preprocessing)
    confidence = confidence_of(job, found, data.labels[ids])
    return Fitted(replace(model, confidence=confidence), course, ids, found)


def _held_out(job: Job, train: Tensor, test: Tensor, slots: Slots) -> Tensor:
    """The logits for `test` of a new head. Its epoch is chosen on `train`, so it sees no `test`."""
    fold = job.on(Splits(train, train[:: max(1, len(train) // 32)], test))
    if slots:
        fold.model.head.inherit(slots)
    fit(fold)
    return logits_of(fold, test)


def probe_record(job: Job, data: Folder, like: Record) -> Record:
    """The linear probe's, on the folder's own photos."""
    train, _, test = data.splits
    features = summaries_of(job, torch.arange(len(data)))
    answers = probe(features, data.labels, data.groups, train, data.given.test)
    scores = plain_scores(answers[torch.isin(data.given.test, test)], data.labels[test], [], None)
    return like.model_copy(
        update={
            "spec": like.spec.update({"model": "linear"}),
            "metrics": scores.metrics | with_shared(answers, data),
            "per_image": {name: pack(each.numpy()) for name, each in scores.answers.items()},
            "data": like.data.model_copy(update={"train": len(train)}),
            "parameters": like.parameters | {"head": (features.shape[1] + 1) * like.data.classes},
        }
        | {"curves": {}, "rankings": {}, "history": [], "best_epoch": 0, "weights": ""}
    )


def with_shared(answers: Tensor, data: Folder) -> dict[str, float]:
    """From the answers for all the given test images, if some share a group with training ones."""
    accuracy = 100 * (answers == data.labels[data.given.test]).double().mean().item()
    return {"accuracy_with_shared": accuracy} if len(data.shared) else {}


def cross_validated(job: Job, data: Folder, count: int, slots: Slots) -> pd.DataFrame:
    """A row for each photo: its `fold` and `label`, and the answers of the `model` and `probe`.

    The job's data may have retouched copies after the folder's photos. Those only train.
    """
    every = torch.arange(len(job.data))
    job.extract(every)
    features = summaries_of(job, every[: len(data)])
    groups = job.data.groups  # type: ignore[attr-defined]
    rows = []
    folds = folds_of(every[: len(data)], data.labels, data.groups, count)
    for fold, (train, test) in enumerate(folds, 1):
        if len(data.labels[train].unique()) < 2:
            raise CCTError(f"There are too few groups of images for {count} folds. Ask for fewer.")
        logits = _held_out(job, every[~torch.isin(groups, groups[test])], test, slots)
        found = pd.DataFrame({"fold": fold, "label": data.labels[test]}, test.numpy())
        baseline = probe(features, data.labels, data.groups, train, test)
        rows.append(found.assign(model=logits.argmax(1).numpy(), probe=baseline.numpy()))
    return pd.concat(rows).sort_index()


def fold_metrics(folds: pd.DataFrame, column: str) -> dict[str, float]:
    right = 100 * folds[column].eq(folds.label)
    return {
        "cv_accuracy": float(right.mean()),
        "cv_balanced_accuracy": float(right.groupby(folds.label).mean().mean()),
    }
