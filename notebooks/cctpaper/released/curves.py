"""Metrics against epochs, and against the size of the training set."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cctlib.explain.style import MODELS, styled
from cctlib.runs.record import Record
from cctpaper.released.results import by_model, estimate, grouped, values

Series = dict[float, list[float]]  # x -> a value for each seed


def _panels(
    records: Sequence[Record],
    panels: dict[str, str],
    x_label: str,
    series: Callable[[list[Record], str], Series],
) -> tuple[Figure, Any]:
    """A panel for each metric: the mean as a line, and every seed as a faint mark."""
    figure = Figure((3.3 * len(panels), 3.7))
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (metric, label) in zip(all_axes, panels.items(), strict=True):
        for model, runs in by_model(records).items():
            _line(axes, model, {x: ys for x, ys in series(runs, metric).items() if ys})
        axes.set(xlabel=x_label, ylabel=label, axisbelow=True)
        axes.grid(axis="y")
        if metric.endswith("loss"):
            axes.set_ylim(bottom=0)
    handles, labels = all_axes[0].get_legend_handles_labels()
    title = "lines: mean over seeds; faint marks: each seed"
    figure.legend(handles, labels, loc="outside upper center", ncols=6, title=title, handlelength=3)
    return figure, all_axes


def _line(axes: Axes, model: str, series: Series) -> None:
    look = MODELS[model]
    means = [estimate(ys).mean for ys in series.values()]
    axes.plot(
        list(series),
        means,
        label=look.label,
        color=look.colour,
        marker=look.marker,
        linestyle=look.line,
        markevery=max(1, len(means) // 15),
    )
    points = np.array([(x, y) for x, ys in series.items() for y in ys]).reshape(-1, 2)
    axes.scatter(points[:, 0], points[:, 1], s=7, color=look.colour, marker=look.marker, alpha=0.35)


@styled()
def learning_curves(records: Sequence[Record], target: str, concept: str) -> Figure:
    """`target` and `concept` say what the classes and the concepts are."""

    def series(runs: list[Record], metric: str) -> Series:
        found: Series = {}
        for run in runs:
            train = run.spec.train
            length = train.epoch_steps * train.batch / run.data.train if train.epoch_steps else 1
            for row in run.history:
                if metric in row:
                    found.setdefault(row["epoch"] * length, []).append(row[metric])
        return found

    panels = {
        "validation_accuracy": f"validation {target} accuracy (%)",
        "validation_concept_accuracy": f"validation {concept} accuracy (%)",
        "validation_explanation_loss": "validation explanation loss",
    }
    figure, all_axes = _panels(records, panels, "passes over the training set", series)
    for axes in all_axes:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return figure


@styled()
def against_train_size(records: Sequence[Record], target: str, concept: str) -> Figure:
    def series(runs: list[Record], metric: str) -> Series:
        groups = grouped(runs, lambda run: run.data.train)
        return {size: values(group, metric) for size, group in sorted(groups.items())}

    panels = {
        "accuracy": f"test {target} accuracy (%)",
        "concept_accuracy": f"test {concept} accuracy (%)",
        "validation_explanation_loss": "validation explanation loss",
    }
    figure, all_axes = _panels(records, panels, "training images (log scale)", series)
    sizes = sorted({record.data.train for record in records})
    for axes in all_axes:
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
    return figure
