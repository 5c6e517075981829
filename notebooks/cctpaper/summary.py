"""What is rewritten from all the records: `summary.csv`, and the README's and the docs' tables."""

from collections.abc import Iterable

import pandas as pd

import cctlib
from cctapp.tables import Table
from cctpaper import published
from cctpaper.benchmarks.record import Benchmark, ratios
from cctpaper.captions import INTERVALS, briefly, provenance
from cctpaper.legend import look_of
from cctpaper.looks import TITLES, labelled
from cctpaper.rivals.catalog import RIVALS
from cctpaper.stats import ci95, estimate

KEYS = ["dataset", "model", "backbone", "profile", "setting"]
LINEAR = "Linear is the plain backbone with a linear classifier."
PROBE = "Its concept figure is a separate linear probe on the same features, trained alongside."
FRONT = ["linear", "ct", "cct-sa", "cct-grounded"]
FRONT_DATA = {"cub": "Birds", "wbcatt": "Blood cells"}
HEADLINE = {
    "accuracy": "Class, ours",
    "published_accuracy": "Class, published",
    "concept_accuracy": "Concept, ours",
    "published_concept_accuracy": "Concept, published",
    "uniform_attention_accuracy": "Class with uniform attention, ours",
}


def summary(records: Iterable[cctlib.Record], streams: Benchmark | None = None) -> pd.DataFrame:
    """A row for each metric of each tested configuration. Tuning runs are left out.

    The `streams` benchmark adds its speed-ups, with its rounds in the place of seeds.
    """
    tested = [run for run in records if run.spec.evaluate == "test"]
    metrics = sorted({name for run in tested for name in run.all_metrics})
    long = cctlib.results(tested).melt(KEYS, metrics, "metric").dropna(subset="value")
    groups = long.groupby([*KEYS, "metric"]).value
    table = groups.agg(mean="mean", ci95=ci95, seeds="count").reset_index()
    for row in streams.rows if streams else []:
        found = ratios(row, "printed", "folded")
        names = ("synthetic", row["model"], "none", "laptop", row["setting"], "speedup")
        table.loc[len(table)] = (*names, *estimate(found), len(found))
    return table.round(4)


def headline(records: Iterable[cctlib.Record], profile: str) -> Table:
    """The headline runs of one profile, for each of the paper's data sets that has any."""
    by_key = {run.spec.key: run for run in records}
    runs = cctlib.results(by_key.values())
    runs = runs[(runs.profile == profile) & (runs.setting == "") & ~runs.model.isin([*RIVALS])]
    names = [*runs.dataset.unique()] if profile == "smoke" else [*published.NOTES]
    runs = labelled(runs[runs.dataset.isin(names)])
    if runs.empty:
        return Table([{"Data": "none"}], "There are no headline runs.")
    tables = {}
    for name in (name for name in names if name in set(runs.dataset)):
        own = runs[runs.dataset == name].reindex(columns=["method", *HEADLINE])
        table = own.groupby("method", sort=False).agg(["mean", ci95]).dropna(axis=1, how="all")
        title = cctlib.recipe(name).title if name in published.NOTES else name
        tables[title] = table.join(published.beside(name))
    table = pd.concat(tables, names=["dataset"])
    table = table[[stem for stem in HEADLINE if stem in table]]
    notes = [note for name, note in published.NOTES.items() if name in set(runs.dataset)]
    source = provenance([by_key[key] for key in runs.sort_index().index])
    caption = " ".join(["Test accuracy (%).", INTERVALS, source, LINEAR, PROBE, *notes])
    digits = {"published_accuracy": 1, "published_concept_accuracy": 1}
    return Table(table, caption, TITLES | HEADLINE, digits)


def findings(records: Iterable[cctlib.Record]) -> Table:
    """The front page's table: accuracy, and what is left of it with uniform attention."""
    by_key = {run.spec.key: run for run in records}
    runs = cctlib.results(by_key.values()).query("profile == 'laptop' and setting == ''")
    runs = runs[runs.model.isin(FRONT) & runs.dataset.isin(FRONT_DATA)]
    means = runs.groupby(["model", "dataset"])[["accuracy", "uniform_attention_accuracy"]].mean()
    columns: dict[str, pd.Series] = {}
    for name, title in FRONT_DATA.items():
        own = means.xs(name, level="dataset")
        columns |= {
            title: own.accuracy,
            f"{title}, uniform attention": own.uniform_attention_accuracy,
        }
    table = pd.DataFrame(columns).loc[FRONT].rename(index=lambda model: look_of(model).label)
    source = briefly([by_key[key] for key in runs.sort_index().index])
    caption = f"Mean test accuracy (%). Uniform attention weighs all concepts alike. {source}"
    return Table(table.rename_axis("Model"), caption, digits=1)
