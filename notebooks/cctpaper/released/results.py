"""Statistics over lists of records."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

import cctlib
from cctlib import Record, agreement
from cctlib.explain.audit import Audited
from cctlib.explain.style import MODELS
from cctlib.runs.record import with_points
from cctpaper.captions import describe_backbone, provenance
from cctpaper.looks import labelled
from cctpaper.stats import Estimate, difference, estimate
from cctpaper.summary import summary

__all__ = [
    "Audited",
    "Estimate",
    "agreement",
    "describe_backbone",
    "difference",
    "estimate",
    "provenance",
    "summary",
]
Key = TypeVar("Key", bound=Hashable)


class Swept(NamedTuple):
    """An ablation's records, and the fields of the spec, as (part, name), in which they differ."""

    fields: list[tuple[str, str]]
    records: list[Record]

    def point(self, record: Record) -> tuple[object, ...]:
        spec = record.spec
        return tuple(getattr(getattr(spec, part), name) for part, name in self.fields)


def framed(records: Iterable[Record], apart: Sequence[str] = ()) -> pd.DataFrame:
    return labelled(cctlib.results(records), apart)


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def by_model(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = grouped(records, lambda record: record.spec.model)
    return {model: groups[model] for model in [*MODELS, *groups] if model in groups}


def first_seed(records: Iterable[Record], *models: str) -> list[Record]:
    groups = by_model(records)
    return [min(groups[model], key=lambda run: run.spec.seed) for model in models or groups]


def all_metrics(run: Audited) -> dict[str, float]:
    return with_points(run.metrics, run.curves)


def explanation_size(run: Audited) -> int:
    """The fewest of an image's strongest units that keep the accuracy within one point."""
    curve = run.curves["top_k"]
    enough = (count for count, kept in curve.items() if kept >= run.metrics["accuracy"] - 1)
    return min(enough, default=max(curve))


def values(records: Iterable[Record], metric: str) -> list[float]:
    """The metric of each record that has it. A `validation_` name reads the best epoch's row."""
    rows = (
        run.all_metrics | (run.history[run.best_epoch - 1] if run.best_epoch else {})
        for run in records
    )
    return [row[metric] for row in rows if metric in row]


def trial_score(record: Record) -> float:
    names = ("validation_accuracy", "validation_concept_accuracy")
    return float(np.mean([x for name in names for x in values([record], name)] or [0]))
