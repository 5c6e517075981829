"""What is rewritten from all the records: `summary.csv`, and the headline table."""

from collections.abc import Iterable

import pandas as pd

import cctlib
from cctapp.tables import Table
from cctpaper.benchmarks.record import Benchmark, ratios
from cctpaper.captions import INTERVALS, provenance
from cctpaper.looks import TITLES, labelled
from cctpaper.stats import ci95, estimate

KEYS = ["dataset", "model", "backbone", "profile", "setting"]


def summary(records: Iterable[cctlib.Record], streams: Benchmark | None = None) -> pd.DataFrame:
    """Return a row for each metric of each tested configuration. Tuning runs are left out.

    The `streams` benchmark adds its speed-ups, with its rounds in the place of seeds.
    """
    tested = [run for run in records if run.spec.evaluate == "test"]
    metrics = sorted({name for run in tested for name in run.all_metrics})
    long = cctlib.results(tested).melt(KEYS, metrics, "metric").dropna(subset="value")
    groups = long.groupby([*KEYS, "metric"]).value
    table = groups.agg(mean="mean", ci95=ci95, seeds="count").reset_index()
    for row in streams.rows if streams else []:
        printed, ours, *_ = row["seconds"]
        found = ratios(row, printed, ours)
        names = ("synthetic", row["model"], "none", "laptop", row["setting"], "speedup")
        table.loc[len(table)] = (*names, *estimate(found), len(found))
    return table.round(4)


def headline(records: Iterable[cctlib.Record], profile: str) -> Table:
    """Return the accuracy of every headline run of one profile."""
    by_key = {run.spec.key: run for run in records if run.spec.profile == profile}
    runs = cctlib.results(by_key.values()).query("setting == '' and evaluate == 'test'")
    if runs.empty:
        return Table([{"Data": "none"}], "There are no headline runs.")
    scores = labelled(runs).groupby(["dataset", "method"], sort=False).last_epoch_accuracy
    table = scores.agg(accuracy_mean="mean", accuracy_ci95=ci95)
    source = provenance([by_key[key] for key in runs.sort_index().index])
    caption = f"Test accuracy (%) at the last epoch. {INTERVALS} {source}"
    return Table(table.sort_index(level="dataset", sort_remaining=False), caption, TITLES)
