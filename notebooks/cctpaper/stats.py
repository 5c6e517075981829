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
        sign = "+" if self.mean >= 0 else ""
        return sign + self.text(digits)

    @property
    def reading(self) -> str:
        """Whether a difference's interval excludes zero, in words."""
        if math.isnan(self.ci95):
            return "one seed, so no verdict"
        if abs(self.mean) <= self.ci95:
            return "no clear difference"
        return "higher" if self.mean > 0 else "lower"


def ci95(values: Iterable[float]) -> float:
    """Return half the width of Student's 95% interval, as in `.agg(["mean", ci95])`."""
    known = pd.Series([*values], dtype=float).dropna()
    if len(known) < 2:
        return math.nan
    return float(stdtrit(len(known) - 1, 0.975) * known.sem())


def estimate(values: Sequence[float]) -> Estimate:
    """Return the mean, with Student's interval."""
    return Estimate(float(np.mean(values)), ci95(values))


def difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Return the first mean minus the second, with Welch's interval."""
    gap = float(np.mean(first) - np.mean(second))
    if min(len(first), len(second)) < 2:
        return Estimate(gap, math.nan)
    a = float(np.var(first, ddof=1)) / len(first)
    b = float(np.var(second, ddof=1)) / len(second)
    if a + b == 0:
        return Estimate(gap, 0.0)
    freedom = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    return Estimate(gap, float(stdtrit(freedom, 0.975) * math.sqrt(a + b)))


def over_seeds(runs: pd.DataFrame, metric: str = "last_epoch_accuracy") -> pd.DataFrame:
    """Return each method's mean of a metric, with its interval and every seed's value."""
    values = runs.dropna(subset=metric).groupby("method", sort=False)[metric]
    table = values.agg(Ours_mean="mean", Ours_ci95=ci95)
    table["Each seed"] = values.agg(lambda own: ", ".join(f"{x:.1f}" for x in own))
    return table


def gaps(runs: pd.DataFrame, metric: str, against: pd.Series, by: str = "method") -> pd.DataFrame:
    """Return each group's mean of a metric minus that of `against`, with Welch's interval."""
    groups = runs.dropna(subset=metric).groupby(by, sort=False)[metric]
    found = {name: difference(values, against.dropna()) for name, values in groups}
    rows = [(name, gap.mean, gap.ci95, gap.reading) for name, gap in found.items()]
    return pd.DataFrame(rows, columns=[by, "gap_mean", "gap_ci95", "reading"]).set_index(by)


def paired(first: Sequence[Record], second: Sequence[Record], answer: str = "class") -> Estimate:
    """Return the first runs' accuracy minus the second's, with an interval over the test images.

    It says what other images might have given these very weights, and nothing of other seeds.
    """
    runs = [*first, *second]
    if len({(run.data.fingerprint, run.data.test, run.spec.evaluate) for run in runs}) != 1:
        raise InputError("A paired interval needs runs that were scored on the same images.")
    ours = np.mean([run.answers(f"{answer}_right") for run in first], axis=0)
    theirs = np.mean([run.answers(f"{answer}_right") for run in second], axis=0)
    return estimate((100 * (ours - theirs)).tolist())
