"""A claim's score of one run: a column of the frame, a point of a curve, or a function here."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from cctlib import Record
from cctpaper.stats import ci95

ANSWERS = {"accuracy": "class", "concept_accuracy": "concept"}  # scores kept for each test image


def chance(run: Record) -> float:
    return 100 / run.data.classes


def chance_nmi(run: Record) -> float:
    """Of random clusters, which is far above zero when there are many."""
    from sklearn.metrics import normalized_mutual_info_score  # slow, and few claims need it

    labels = np.arange(run.data.test) % run.data.classes
    return 100 * normalized_mutual_info_score(labels, np.random.RandomState(0).permutation(labels))


def early_accuracy(run: Record) -> float:
    """The mean validation accuracy over the first third of the epochs."""
    rows = run.history[: math.ceil(len(run.history) / 3)]
    return float(np.mean([row["validation_accuracy"] for row in rows]))


def still_to_fall(run: Record) -> float:
    """Percent of the explanation loss's fall that comes after accuracy has 90% of its rise."""
    epochs = pd.DataFrame(run.history)
    rise = epochs["validation_accuracy"] - chance(run)
    loss = epochs["validation_explanation_loss"]
    uniform = 1 - 1 / run.data.global_concepts
    learned = np.argmax(rise >= 0.9 * rise.max())
    return float(100 * (loss[learned] - loss.min()) / (uniform - loss.min()))


def _lead(run: Record) -> float:
    return max(run.metrics["accuracy"] - chance(run), 1e-9)


def lead_lost(run: Record) -> float:
    """Percent of the lead over chance that goes when the attention is made uniform."""
    return 100 * (run.metrics["accuracy"] - run.metrics["uniform_attention_accuracy"]) / _lead(run)


DERIVED: dict[str, Callable[[Record], float]] = {
    score.__name__: score
    for score in (chance, chance_nmi, early_accuracy, still_to_fall, lead_lost)
}


def column(runs: pd.DataFrame, score: str) -> pd.Series:
    """Each run's score. Raises KeyError if the records lack it."""
    if score in DERIVED:
        return runs.record.map(DERIVED[score])
    curve, at, count = score.rpartition("_at_")
    if at and count.isdigit():
        return runs.record.map(lambda run: run.curves[curve][int(count)])
    if runs[score].isna().any():
        raise KeyError(score)
    return runs[score]


def over_images(runs: Sequence[Record], score: str) -> float:
    """Half of a 95% interval of the runs' mean score over the test images; NaN if unknown."""
    if score in ANSWERS:
        return ci95(100 * np.mean([run.answers(f"{ANSWERS[score]}_right") for run in runs], 0))
    if score == "lead_lost":
        return float(np.max([_lead_lost_at_most(run) for run in runs]))
    return math.nan


def _lead_lost_at_most(run: Record) -> float:
    """Records keep no answers under uniform attention, so the two errors add, as at worst."""
    accuracies = np.array([run.metrics["accuracy"], run.metrics["uniform_attention_accuracy"]])
    errors = np.sqrt(accuracies * (100 - accuracies) / run.data.test)
    if _lead(run) <= 1.96 * errors[0]:  # a model at chance has no lead to lose
        return math.nan
    return float(100 * 1.96 * errors.sum() / _lead(run))
