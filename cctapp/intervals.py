"""How far an accuracy can be trusted. Photos of one subject rise and fall together, so the unit
that is resampled is the group, and never the photo."""

import numpy as np
import pandas as pd
from scipy.stats import permutation_test

RESAMPLES = 20_000


def accuracy_interval(
    right: np.ndarray, groups: np.ndarray, weights: np.ndarray | float = 1.0
) -> tuple[float, float]:
    """Return the 95% interval of an accuracy, in percent, by a Bayesian bootstrap of the groups.

    Half a right group and half a wrong one are added, so that the interval keeps a width when all
    are right. With one photo in each group, this is Jeffreys' interval.
    """
    photos = pd.DataFrame({"hits": right * weights, "total": weights})
    sums = photos.groupby(groups).sum()
    typical = np.average(sums.total, weights=sums.total)
    # Equal groups share one draw, as a sum of gamma variables is a gamma variable.
    kinds = sums.value_counts()
    hits, totals = np.array([*kinds.index, (typical, typical), (0, typical)]).T
    draws = np.random.default_rng(0).gamma([*kinds, 0.5, 0.5], size=(RESAMPLES, len(hits)))
    low, high = np.quantile(draws @ hits / (draws @ totals), [0.025, 0.975])
    observed = sums.hits.sum() / sums.total.sum()
    return 100 * float(min(low, observed)), 100 * float(max(high, observed))


def paired_p_value(right: np.ndarray, other_right: np.ndarray, groups: np.ndarray) -> float:
    """Test whether two models differ on the same photos, by swapping them group by group.

    The test is two-sided. With one photo in each group, it is McNemar's exact test.
    """
    leads = np.bincount(groups, right.astype(float) - other_right)
    leads = leads[leads != 0]
    if len(leads) < 2:
        return 1.0
    test = permutation_test(
        (leads,), np.sum, permutation_type="samples", batch=1000, random_state=0
    )
    return float(test.pvalue)
