"""Fits a model on a folder's features, calibrates it, and cross-validates it."""

from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from cctapp.baseline import probe
from cctapp.calibration import confidence_of, logits_of, summaries_of
from cctapp.dataset import Folder
from cctapp.grounded.base import GroundedHead
from cctapp.grounded.crops import typical_crops
from cctapp.splits import folds_of
from cctlib.data import ImageSet, Splits
from cctlib.errors import CCTError
from cctlib.progress import duration, say
from cctlib.runs import TrainedModel
from cctlib.runs.calibration import fit_temperature
from cctlib.runs.runner import checkpoint_of, forget
from cctlib.training import Job, fit
from cctlib.training.loop import Fit

FOLDS = 4  # for the calibration
ENOUGH = 1000  # held-out predictions, after which no more folds are trained


class Fitted(NamedTuple):
    model: TrainedModel
    course: Fit


def serving_job(model: TrainedModel, data: ImageSet, ids: Tensor | None = None) -> Job:
    """Build the job that runs a trained model on these images, or on all, from cached features."""
    ids = torch.arange(len(data)) if ids is None else ids
    job = model.serving(data, ids)
    job.extract(ids)
    return job


def fitted(job: Job, data: Folder, examples: Tensor) -> Fitted:
    """Train the job's model and calibrate it. Its parts and crops come from the `examples`."""
    say(
        f"Training {job.spec.model} on {len(job.splits.train):,} images: "
        f"about {duration(job.estimate())}."
    )
    checkpoint = checkpoint_of(job)
    course = fit(job, checkpoint)
    forget(checkpoint)
    if course.diverged:
        raise CCTError("The training diverged, so nothing was saved. Lower the learning rate.")
    ids, logits = _calibration_set(job, data)
    crops = None
    if isinstance(job.model.head, GroundedHead):
        job.model.head.find_parts(job, examples)
        crops = typical_crops(job, examples)
    model = TrainedModel(
        job.model,
        job.spec,
        job.names,
        job.preprocessing,
        temperature=fit_temperature(logits, data.labels[ids]),
        confidence=confidence_of(job),
        crops=crops,
    )
    return Fitted(model, course)


def _calibration_set(job: Job, data: Folder) -> tuple[Tensor, Tensor]:
    """Return some photos' ids, and their logits from models that were not trained on them."""
    validation = job.splits.validation
    ids, logits = [validation], [logits_of(job, validation)]
    # To train a backbone once for each fold would take too long.
    folds = folds_of(job.splits.train, data.labels, data.groups, FOLDS) if job.frozen else ()
    for train, held in folds:
        held = held[torch.isin(data.labels[held], data.labels[train])]
        if len(held) and len(data.labels[train].unique()) > 1 and sum(map(len, ids)) < ENOUGH:
            ids.append(held)
            logits.append(_held_out(job, train, held))
    trained_on_validation = torch.isin(validation, job.splits.train).any()
    if trained_on_validation and len(ids) > 1:
        del ids[0], logits[0]
    return torch.cat(ids), torch.cat(logits)


def _held_out(job: Job, train: Tensor, test: Tensor) -> Tensor:
    """Return a new head's logits for `test`. Its epoch is chosen on `train` alone."""
    fold = job.with_splits(Splits(train, train[:: max(1, len(train) // 32)], test))
    head = job.model.head
    if isinstance(head, GroundedHead) and head.inherited:
        fold.model.head.inherit(head.regions.state_dict())
    fit(fold)
    return logits_of(fold, test)


def cross_validated(job: Job, data: Folder, count: int) -> pd.DataFrame:
    """Return each photo's `fold` and `label`, and the answers of the `model` and the `probe`.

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
        logits = _held_out(job, every[~torch.isin(groups, groups[test])], test)
        found = pd.DataFrame({"fold": fold, "label": data.labels[test]}, test.numpy())
        baseline = probe(features, data.labels, data.groups, train, test)
        rows.append(found.assign(model=logits.argmax(1).numpy(), probe=baseline.numpy()))
    return pd.concat(rows).sort_index()
