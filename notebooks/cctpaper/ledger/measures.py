"""The measurements on runs. Each takes a `Check` and an `Evidence`, and gives a `Finding`."""

import math
from collections.abc import Sequence
from typing import cast

import pandas as pd

from cctpaper.ledger import scoring
from cctpaper.ledger.book import Check, say
from cctpaper.ledger.evidence import Evidence, NoRecords, copies
from cctpaper.ledger.judging import Finding, side
from cctpaper.legend import MODELS
from cctpaper.stats import Estimate, difference, estimate, paired

ENOUGH = 3  # seeds; with fewer, Student's interval is too wide to say anything
NOTED = ("images", "paired images", "nothing")  # intervals that a row names


def level(check: Check, evidence: Evidence) -> Finding:
    """Our score against a bar."""
    runs = best(evidence.frame(check.recipe, check.ours, check.score))
    bar = cast(float, check.bar)
    if isinstance(check.bar, str):
        bar = evidence.column(runs, check.bar).mean()
    beside = evidence.column(runs, check.beside).mean() if check.beside else math.nan
    ours = estimate(runs.value)
    over = "seeds"
    if len(runs) < ENOUGH:
        half = scoring.over_images([*runs.record], runs.score.iloc[0])
        if not math.isnan(half):
            ours = Estimate(ours.mean, half)
            over = "images"
    digits = 2 if check.score.endswith("accuracy") else 1
    text = check.say(ours=ours.text(digits), bar=f"{bar:.3g}", beside=f"{beside:.1f}")
    return _finding(text, ours.mean, bar, ours.ci95, over, runs)


def gap(check: Check, evidence: Evidence) -> Finding:
    """Our score against the best of theirs."""
    ours = evidence.frame(check.recipe, check.ours, check.score)
    theirs = []
    missing = []
    for rival in check.theirs:
        try:
            theirs.append(evidence.frame(check.recipe, rival, check.score))
        except NoRecords:
            missing.append(label(rival.name))
    return compared(check, ours, theirs, missing)


def compared(
    check: Check, ours: pd.DataFrame, theirs: Sequence[pd.DataFrame], missing: Sequence[str] = ()
) -> Finding:
    """`gap`, once the runs are found."""
    if not theirs:
        raise NoRecords
    ours, *theirs = map(best, _same_seeds(ours, *theirs))
    rival = max(theirs, key=lambda runs: runs.value.mean())
    half, over = _interval(ours, rival)
    which = ""
    if len(theirs) + len(missing) > 1:
        which = say("best_of", method=label(rival.model.iloc[0]), count=len(theirs))
    return _gap(check, ours, rival, half, over, which)._replace(missing=missing)


def mean_gap(check: Check, evidence: Evidence) -> Finding:
    """`gap`, of each seed's mean over all the points."""
    ours, rival = _frames(check, evidence)
    return _gap(check, ours, rival, *_interval(ours, rival))


def gap_by_classes(check: Check, evidence: Evidence) -> Finding:
    """The gap at each number of classes. The interval is over these sizes."""
    ours, rival = _frames(check, evidence)
    first, second = (runs.groupby(["classes", "point"]).value.mean() for runs in (ours, rival))
    means = pd.concat([first.groupby("classes").max(), second.groupby("classes").max()], axis=1)
    first, second = means.dropna().to_numpy().T
    found = estimate(first - second)
    text = check.say(ahead=(first > second).sum(), count=len(first), gap=found.signed())
    return _finding(text, first.mean(), second.mean(), found.ci95, "sizes", ours, rival)


def remains(check: Check, evidence: Evidence) -> Finding:
    """Our gain over the first of theirs, against half of our gain over the second."""
    ours, own, released = map(best, _frames(check, evidence))
    gain, released_gain = (
        Estimate(ours.value.mean() - runs.value.mean(), _interval(ours, runs)[0])
        for runs in (own, released)
    )
    # The margin is the mean of the outer two less the middle one, so it is a gap like any other.
    half, over = _interval(pd.concat([ours, released]), own)
    if side(released_gain) <= 0:
        share = say("no_share")
        half = math.nan
    elif gain.mean <= 0:
        share = say("none_left")
    else:
        share = say("share", percent=f"{100 * gain.mean / released_gain.mean:.0f}")
    text = check.say(
        ours=f"{ours.value.mean():.2f}",
        gain=gain.signed(),
        released_gain=released_gain.signed(),
        share=share,
    )
    return _finding(text, gain.mean, released_gain.mean / 2, half, over, ours, own, released)


def best(runs: pd.DataFrame) -> pd.DataFrame:
    """The seeds of the configuration with the highest mean."""
    return runs[runs.point == runs.groupby("point", sort=False).value.mean().idxmax()]


def label(model: str) -> str:
    return MODELS[model].label if model in MODELS else model


def _frames(check: Check, evidence: Evidence) -> list[pd.DataFrame]:
    sides = (check.ours, *check.theirs)
    return _same_seeds(*(evidence.frame(check.recipe, each, check.score) for each in sides))


def _same_seeds(*frames: pd.DataFrame) -> list[pd.DataFrame]:
    """The first N seeds of each, as many as all of them have."""
    count = min(runs.seed.nunique() for runs in frames)
    return [runs[runs.seed.isin(runs.seed.unique()[:count])] for runs in frames]


def _interval(first: pd.DataFrame, second: pd.DataFrame) -> tuple[float, str]:
    """Half of the 95% interval of the gap between two means, and what it is over."""
    if len(copies([*first.record, *second.record])) > 1:
        return math.nan, "nothing"
    score, *others = {*first.score, *second.score}
    same_images = len({*first.test_images, *second.test_images}) == 1
    if first.seed.nunique() < ENOUGH and score in scoring.ANSWERS and same_images and not others:
        found = paired([*first.record], [*second.record], scoring.ANSWERS[score])
        return found.ci95, "paired images"
    by_seed = (runs.groupby("seed").value.mean() for runs in (first, second))
    return difference(*by_seed).ci95, "seeds"


def _gap(
    check: Check, ours: pd.DataFrame, rival: pd.DataFrame, half: float, over: str, which: str = ""
) -> Finding:
    first = ours.value.mean()
    second = rival.value.mean()
    digits = 3 if max(first, second) < 1 else 2
    text = check.say(
        ours=f"{first:.{digits}f}",
        theirs=f"{second:.{digits}f}",
        which=which,
        gap=Estimate(first - second, half).signed(digits),
    )
    return _finding(text, first, second, half, over, ours, rival)


def _finding(
    text: str, ours: float, against: float, half: float, over: str, *frames: pd.DataFrame
) -> Finding:
    if over in NOTED:
        text += say(f"over_{over.replace(' ', '_')}")
    records = [run for runs in frames for run in runs.record]
    margin = Estimate(float(ours - against), half)
    planned = int(frames[0].planned.iloc[0])
    return Finding(text, margin, records, "", float(ours), float(against), over, planned)
