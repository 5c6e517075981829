"""Scores a folder's model beside its baselines. The output and the report only quote this."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cctapp.baseline import probe
from cctapp.calibration import logits_of, summaries_of
from cctapp.dataset import Folder
from cctapp.intervals import accuracy_interval, paired_p_value
from cctlib.runs import Record, percent
from cctlib.runs.record import pack
from cctlib.training import Job


def evaluate(
    job: Job, data: Folder, record: Record, folds: pd.DataFrame | None
) -> tuple[Record, Record]:
    """Return the model's record with its intervals and comparisons, and the linear probe's."""
    train, _, test = data.splits
    features = summaries_of(job, torch.arange(len(data)))
    answers = {
        "model": logits_of(job, data.given.test).argmax(1),
        "probe": probe(features, data.labels, data.groups, train, data.given.test),
    }
    predicted = answers["probe"][torch.isin(data.given.test, test)].numpy()
    labels, groups = data.labels[test].numpy(), data.groups[test].numpy()
    baseline = record.model_copy(
        update={
            "spec": record.spec.update({"model": "linear"}),
            "metrics": {},
            "per_image": {"prediction": pack(predicted), "class_right": pack(predicted == labels)},
            "data": record.data.model_copy(update={"train": len(train)}),
            "parameters": record.parameters
            | {"head": (features.shape[1] + 1) * record.data.classes},
            "curves": {},
            "rankings": {},
            "history": [],
            "best_epoch": 0,
            "weights": "",
        }
    )
    for name, each in {"model": record, "probe": baseline}.items():
        each.metrics.update(_accuracies(each.answers("class_right"), data, test))
        if len(data.shared):
            right = answers[name] == data.labels[data.given.test]
            each.metrics["accuracy_with_shared"] = percent(right)
        if folds is not None:
            in_folds = folds[name].eq(folds.label).to_numpy()
            each.metrics.update(_accuracies(in_folds, data, torch.arange(len(data)), "cv_"))
    record.metrics.update(
        test_groups=len(np.unique(groups)),
        commonest_class_accuracy=100 * float(np.bincount(labels).max()) / len(labels),
        balanced_chance=100 / len(np.unique(labels)),
        probe_p_value=paired_p_value(record.answers("class_right"), predicted == labels, groups),
    )
    return record, baseline


def _accuracies(right: np.ndarray, data: Folder, ids: Tensor, prefix: str = "") -> dict[str, float]:
    """Return the accuracy and the balanced accuracy on these photos, each with its interval."""
    labels, groups = data.labels[ids].numpy(), data.groups[ids].numpy()
    weights = {"accuracy": np.ones(len(ids)), "balanced_accuracy": 1 / np.bincount(labels)[labels]}
    metrics = {}
    for name, weight in weights.items():
        low, high = accuracy_interval(right, groups, weight)
        metrics[prefix + name] = 100 * float(np.average(right, weights=weight))
        metrics[f"{prefix}{name}_low"] = low
        metrics[f"{prefix}{name}_high"] = high
    return metrics
