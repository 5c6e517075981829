"""Ablations: metrics against a setting, as plots and as a table."""

from collections.abc import Sequence

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cctlib import Record
from cctlib.explain.style import legend_entries, styled
from cctlib.explain.text import Table
from cctlib.runs.frame import COLUMNS
from cctpaper.looks import AXES, look
from cctpaper.released import shapes
from cctpaper.released.results import Swept, framed, values

FIELDS = METRICS = AXES
BLIND = {"_chance": ("chance", ":"), "_fixed": ("best fixed patch", "--")}  # baselines, by suffix


def _points(swept: Swept) -> pd.DataFrame:
    """`x` is the first swept field, `line` the label with any other, and `point` all of them."""
    fields = [COLUMNS[".".join(field)] for field in swept.fields]
    runs = framed(swept.records, fields)
    texts = runs[fields].map(lambda value: str(value).removesuffix(".0"))
    named = texts.apply(lambda column: f"{AXES.get(column.name, column.name)}: " + column)
    lines = runs[["method"]].join(named[fields[1:]])
    return runs.assign(
        x=texts[fields[0]], line=lines.agg(", ".join, axis=1), point=named.agg(", ".join, axis=1)
    )


def _draw(axes: Axes, swept: Swept, metric: str, base: Sequence[Record]) -> None:
    runs = _points(swept)
    runs = runs.assign(method=runs.line, y=runs.get(metric, float("nan")))
    options = look(runs, "markers", "dashes")
    sns.lineplot(runs, x="x", y="y", errorbar=("pi", 100), ax=axes, **options)
    axes.legend([]).remove()
    lost = runs[runs.diverged]
    if len(lost):
        axes.plot(lost.x, lost.y, "ko", mfc="none", ms=10, label="diverged")
    band = values(base, metric)
    if band:
        axes.axhspan(min(band), max(band), color="0.85", zorder=0, label="base: range of seeds")
    for suffix, (label, line) in BLIND.items():
        if metric + suffix in runs:
            axes.axhline(runs[metric + suffix].mean(), color="0.3", lw=0.8, ls=line, label=label)
    field = swept.fields[0][1]
    axes.set(xlabel=AXES.get(field, field), ylabel=AXES.get(metric, metric))


@styled()
def _grid(panels: Sequence[tuple[Swept, str]], across: int, base: Sequence[Record]) -> Figure:
    down = len(panels) // across
    figure = Figure((max(6.6, 2.8 * across), 1 + 2.5 * down))
    for axes, panel in zip(figure.subplots(down, across, squeeze=False).flat, panels, strict=True):
        _draw(axes, *panel, base)
    entries = legend_entries(figure)
    title = "mean and range of the seeds; settings are spaced evenly"
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=3, title=title)
    return figure


def against(swept: Swept, metrics: Sequence[str], base: Sequence[Record] = ()) -> Figure:
    """One ablation, with a panel for each metric. `base` shows how much seeds alone move them."""
    return _grid([(swept, metric) for metric in metrics], len(metrics), base)


def side_by_side(
    sweeps: Sequence[Swept], metrics: Sequence[str], base: Sequence[Record] = ()
) -> Figure:
    """A column for each ablation, and a row for each metric. Each panel has its own scale."""
    return _grid([(swept, metric) for metric in metrics for swept in sweeps], len(sweeps), base)


def table(sweeps: Sequence[Swept], metrics: Sequence[str]) -> Table:
    """Every point of the ablations."""
    runs = pd.concat(map(_points, sweeps))
    frame = shapes.means(runs, ["point", "method"], metrics)
    lost = runs.groupby(["point", "method"]).diverged.any()
    frame["diverged"] = lost.map({True: "yes", False: ""})
    titles = {name: title[0].upper() + title[1:] for name, title in AXES.items()}
    records = [run for swept in sweeps for run in swept.records]
    caption = "A row with no interval is one seed."
    return shapes.table(frame, titles | {"point": "Setting"}, caption, records)
