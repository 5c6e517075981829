"""The audit's plots."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from cctlib.explain.audit_curves import CURVES, audit_figure
from cctlib.explain.style import footnote, styled
from cctlib.runs import frame
from cctpaper.looks import look
from cctpaper.released.shapes import Groups, stacked

single = audit_figure

TESTS = {
    "accuracy": "as trained",
    "uniform_attention_accuracy": "uniform attention",
    "swapped_attention_accuracy": "another image's attention",
    "mean_value_accuracy": "mean votes",
}


def _audited(groups: Groups) -> pd.DataFrame:
    plt.rcParams["figure.constrained_layout.use"] = False  # seaborn lays its grids out itself
    return stacked(groups).query("model != 'linear'")


def _noted(grid: sns.FacetGrid, note: str) -> Figure:
    plt.close(grid.figure)
    footnote(grid.figure, note)
    return grid.figure


@styled()
def leak(groups: Groups) -> Figure:
    """Accuracy after swapping out the attention, or the votes."""
    runs = _audited(groups)
    long = runs.rename(columns=TESTS).melt(["group", "method"], [*TESTS.values()])
    options = look(runs) | {"errorbar": ("pi", 100), "height": 3.6, "aspect": 0.75}
    grid = sns.catplot(long, x="value", y="variable", col="group", kind="bar", **options)
    for name, axes in grid.axes_dict.items():
        axes.axvline(100 / groups[name][0].data.classes, color="grey", linestyle=":")
    grid.set_titles("{col_name}").set_axis_labels("test accuracy (%)", "")
    return _noted(grid, "Dotted: chance. Bars: means over seeds. Whiskers: their range.")


@styled()
def curves(groups: Groups) -> Figure:
    """A row for each data set: keep, delete or correct k concepts."""
    runs = _audited(groups)
    records = {run.spec.key: run for each in groups.values() for run in each}
    panels = {name: label for *names, label in CURVES for name in names}
    points = frame.curves(records.values()).join(runs[["group", "method"]], how="inner")
    points = points.reset_index().assign(panel=lambda rows: rows.curve.map(panels))
    points["order"] = points.curve.str.endswith("random").map({False: "ranked", True: "random"})
    options = look(runs) | {"errorbar": None, "height": 2.4, "aspect": 1.3, "style": "order"}
    options |= {"row": "group", "col": "panel", "facet_kws": {"sharex": False, "sharey": False}}
    grid = sns.relplot(points, x="count", y="value", kind="line", **options)
    for axes in grid.set(xscale="log").axes.flat:
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    grid.set_titles("{row_name}\n{col_name}")
    grid.set_axis_labels("concepts", "test accuracy (%)").tight_layout()
    return _noted(grid, "Means over seeds. Each panel has its own scale.")


@styled()
def against_faithfulness(groups: Groups) -> Figure:
    """Accuracy against what the top k concepts add to uniform attention."""
    runs = _audited(groups).reset_index()
    scores = runs.reindex(columns=["top_1_accuracy", "top_10_accuracy", "follows_forced_concept"])
    top = scores.top_1_accuracy.mask(scores.follows_forced_concept.isna(), scores.top_10_accuracy)
    runs["added"] = top - runs.uniform_attention_accuracy
    options = look(runs, "markers") | {"height": 3, "aspect": 0.9, "facet_kws": {"sharey": False}}
    grid = sns.relplot(runs, x="added", y="accuracy", col="group", **options)
    grid.set_titles("{col_name}")
    grid.set_axis_labels("added by the top k (points)", "test accuracy (%)")
    note = "Accuracy on the top concept (or 10, of many true ones), less with uniform attention."
    return _noted(grid, f"{note} A mark is a seed.")
