"""A benchmark's record as a tidy frame, and what its captions must say."""

import pandas as pd

from cctlib.errors import InputError
from cctpaper.benchmarks.record import Benchmark
from cctpaper.legend import MODELS

QUARTILES = {  # for `.agg(**QUARTILES)`
    "median": ("ms", "median"),
    "q1": ("ms", lambda times: times.quantile(0.25)),
    "q3": ("ms", lambda times: times.quantile(0.75)),
}


def contestants(benchmark: Benchmark) -> pd.DataFrame:
    """List each `contestant` of each `case`, which numbers the record's rows.

    Where the contestant or the case is a model, `method` is its label.
    """
    cases = []
    for case, row in enumerate(benchmark.rows):
        own = {name: value for name, value in row.items() if isinstance(value, dict)}
        shared = {name: value for name, value in row.items() if name not in own}
        cases.append(pd.DataFrame(own).reset_index(names="contestant").assign(case=case, **shared))
    frame = pd.concat(cases, ignore_index=True)
    labels = {model: look.label for model, look in MODELS.items()}
    return frame.assign(method=frame.get("model", frame.contestant).replace(labels))


def rounds(benchmark: Benchmark, against: str = "") -> pd.DataFrame:
    """List each `round` of each contestant that was timed, with its time in `ms`.

    `ratio` is that time over the time of `against` in the same round, and `speedup` the inverse.
    """
    frame = contestants(benchmark).dropna(subset="seconds").explode("seconds")
    frame["round"] = frame.groupby(level=0).cumcount()
    frame["ms"] = 1000 * frame.pop("seconds").astype(float)
    frame = frame.reset_index(drop=True)
    if not against:
        return frame
    is_baseline = frame.contestant == against
    if not is_baseline.any():
        known = ", ".join(frame.contestant.unique())
        raise InputError(f"This benchmark has no contestant {against!r}. Choose from: {known}.")
    baseline = frame.ms.where(is_baseline).groupby([frame.case, frame["round"]]).transform("first")
    ratio = (frame.ms / baseline).mask(is_baseline)
    return frame.assign(ratio=ratio, speedup=1 / ratio)


def how(benchmark: Benchmark, ratios: bool = True) -> str:
    """Say how the times were taken, and on what."""
    notes = []
    times = [row["seconds"] for row in benchmark.rows if isinstance(row.get("seconds"), dict)]
    if times:
        counts = sorted({len(each) for case in times for each in case.values()})
        number = " or ".join(map(str, counts))
        notes.append(f"Times: the median, and the quartiles, of {number} alternating rounds.")
    if times and ratios:
        notes.append("A ratio is the mean over rounds, with its 95% interval.")
    return " ".join([*notes, f"On {benchmark.hardware}."])
