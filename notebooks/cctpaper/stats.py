"""Intervals: over seeds, between two models' seeds, and over the test images."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit  # Student's quantile; scipy.stats is slow to import

from cctlib import Record
from cctlib.errors import InputError


class Estimate(NamedTuple):
    mean: float
    ci95: float  # half the width of the interval; NaN from one value

    def text(self, digits: int = 2) -> str:
        spread = "" if math.isnan(self.ci95) else f" ± {self.ci95:.{digits}f}"
        return f"{self.mean:.{digits}f}{spread}"

    def signed(self, digits: int = 2) -> str:
        return ("+" if self.mean >= 0 else "") + self.text(digits)

    @property
    def reading(self) -> str:
        """Of a difference: whether its interval excludes zero."""
        if math.isnan(self.ci95):
            return "one seed, so no verdict"
        if abs(self.mean) <= self.ci95:
            return "no clear difference"
        return "higher" if self.mean > 0 else "lower"


def ci95(values: Iterable[float]) -> float:
    """Half the width of Student's 95% interval of the mean, as in `.agg(["mean", ci95])`."""
    known = pd.Series([*values], dtype=float).dropna()
    return float(stdtrit(len(known) - 1, 0.975) * known.sem()) if len(known) > 1 else math.nan


def estimate(values: Sequence[float]) -> Estimate:
    return Estimate(float(np.mean(values)), ci95(values))


def difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """The first mean less the second, with Welch's interval."""
    gap = float(np.mean(first) - np.mean(second))
    if min(len(first), len(second)) < 2:
        return Estimate(gap, math.nan)
    a, b = (float(np.var(values, ddof=1)) / len(values) for values in (first, second))
    if not a + b:
        return Estimate(gap, 0.0)
    freedom = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    return Estimate(gap, float(stdtrit(freedom, 0.975) * math.sqrt(a + b)))


def gaps(runs: pd.DataFrame, metric: str, against: pd.Series, by: str = "method") -> pd.DataFrame:
    """Each group's mean of a metric less the mean of `against`, with Welch's 95% interval."""
    groups = runs.dropna(subset=metric).groupby(by, sort=False)[metric]
    found = {name: difference(values, against.dropna()) for name, values in groups}
    rows = [(name, gap.mean, gap.ci95, gap.reading) for name, gap in found.items()]
    return pd.DataFrame(rows, columns=[by, "gap_mean", "gap_ci95", "reading"]).set_index(by)


def paired(first: Sequence[Record], second: Sequence[Record], answer: str = "class") -> Estimate:
    """The first runs' accuracy less the second's, with a 95% interval over the test images.

    It says what other images might have given these very weights, and nothing of other seeds.
    """
    runs = [*first, *second]
    if len({(run.data.fingerprint, run.data.test, run.spec.evaluate) for run in runs}) != 1:
        raise InputError("A paired interval needs runs that were scored on the same images.")
    ours, theirs = (
        np.mean([run.answers(f"{answer}_right") for run in side], 0) for side in (first, second)
    )
    return estimate((100 * (ours - theirs)).tolist())
