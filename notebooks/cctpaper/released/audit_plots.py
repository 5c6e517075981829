"""The audit's plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cctlib.explain.style import MODELS, Look, legend_entries, styled
from cctlib.runs.record import Record
from cctpaper.released.concept_reports import Groups
from cctpaper.released.results import Audited, by_model, values

TESTS = {
    "accuracy": "as trained",
    "uniform_attention_accuracy": "uniform attention",
    "swapped_attention_accuracy": "another image's attention",
    "mean_value_accuracy": "mean votes",
}
# Each panel's curve, the same in random order if there is one, and what k counts.
CURVES = [
    ("top_k", "", "most attended concepts kept"),
    ("delete_top", "delete_random", "concepts deleted, most attended first"),
    ("given_uncertain", "given_random", "true concepts given, most uncertain first"),
]


def _concept_models(records: Sequence[Record]) -> list[tuple[Look, list[Record]]]:
    return [(MODELS[model], runs) for model, runs in by_model(records).items() if model != "linear"]


def _widen(axes: Axes, least: float = 2) -> None:
    """So that a few hundredths of a point do not look like an effect."""
    low, high = axes.get_ylim()
    if high - low < least:
        top = min((low + high + least) / 2, 100.1)
        axes.set_ylim(top - least, top)


def _legend(figure: Figure, title: str) -> None:
    entries = legend_entries(figure)
    figure.legend(
        entries.values(), entries, loc="outside upper center", ncols=6, title=title, handlelength=3
    )


@styled()
def leak(groups: Groups) -> Figure:
    """Accuracy after swapping out the attention, or the votes."""
    figure = Figure((1.9 + 2.3 * max(len(groups), 3), 4.6))
    row = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (name, records) in zip(row, groups.items(), strict=True):
        models = _concept_models(records)
        for number, (look, runs) in enumerate(models):
            ys = np.arange(len(TESTS)) + 0.8 * ((number + 0.5) / len(models) - 0.5)
            scores = np.array([values(runs, metric) for metric in TESTS])
            means = scores.mean(1)
            axes.hlines(ys, 0, means, color=look.colour, lw=1.6, alpha=0.55)
            axes.plot(means, ys, look.marker, c=look.colour, label=look.label, ms=5, clip_on=False)
            axes.plot(scores, ys, "|", c=look.colour, ms=5, mew=0.7)
        axes.axvline(100 / records[0].data.classes, c="#555555", lw=0.9, ls=":", label="chance")
        axes.set(title=name, xlim=(-2, 103), xlabel="test accuracy (%)")
    row[0].set_yticks(range(len(TESTS)), TESTS.values())
    row[0].invert_yaxis()
    _legend(figure, "If the attention decides, the two middle rows fall to chance. Ticks: seeds.")
    return figure


def _curves(axes: Axes, runs: Sequence[Audited], look: Look, name: str, random: str) -> None:
    for curve in (each for each in (name, random) if each in runs[0].curves):
        means = np.mean([[*run.curves[curve].values()] for run in runs], 0)
        style: dict[str, Any] = {"marker": look.marker, "ls": look.line, "label": look.label}
        faint = {"lw": 0.9, "alpha": 0.45}
        axes.plot(
            [*runs[0].curves[curve]], means, c=look.colour, **(faint if curve == random else style)
        )
    axes.set(xscale="log", axisbelow=True)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(axis="y")


@styled()
def curves(groups: Groups) -> Figure:
    """A row for each data set: keep, delete or correct k concepts."""
    figure = Figure((10.5, 0.9 + 2.4 * len(groups)))
    grid = figure.subplots(len(groups), len(CURVES), squeeze=False)
    for row, (name, records) in zip(grid, groups.items(), strict=True):
        for axes, (curve, random, label) in zip(row, CURVES, strict=True):
            for look, runs in _concept_models(records):
                _curves(axes, runs, look, curve, random)
            axes.set_xlabel(label)
            _widen(axes)
        row[0].set_ylabel(f"{name}\ntest accuracy (%)")
    _legend(figure, "Means over seeds. Faint lines: random order. Each panel has its own scale.")
    return figure


@styled()
def single(audit: Audited) -> Figure:
    """One model's curves."""
    panels = [panel for panel in CURVES if panel[0] in audit.curves]
    figure = Figure((3.4 * len(panels), 3))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (curve, random, label) in zip(row, panels, strict=True):
        _curves(axes, [audit], Look("", "#0072b2", "o", "-"), curve, random)
        axes.set_xlabel(label)
    row[0].set(ylabel="accuracy (%)", ylim=(-3, 103))
    figure.suptitle("Faint plain lines: the same in random order.", size=9)
    return figure


@styled()
def against_faithfulness(groups: Groups) -> Figure:
    """Accuracy against what the top k concepts add to uniform attention.

    Accuracy on the top k alone would flatter a leaking model, which is right on any k.
    """
    figure = Figure((0.5 + 2.7 * max(len(groups), 3), 3.9))
    row = figure.subplots(1, len(groups), squeeze=False)[0]
    for axes, (name, records) in zip(row, groups.items(), strict=True):
        models = _concept_models(records)
        k = 1 if "follows_forced_concept" in models[0][1][0].metrics else 10
        for look, runs in models:
            own, top, uniform = (
                np.array(values(runs, f"{metric}accuracy"))
                for metric in ("", f"top_{k}_", "uniform_attention_")
            )
            axes.plot(top - uniform, own, look.marker, c=look.colour, ms=3.5, alpha=0.35)
            middle = (top - uniform).mean(), own.mean()
            axes.plot(*middle, look.marker, c=look.colour, ms=8, mec="white", label=look.label)
        if plain := by_model(records).get("linear"):
            level = float(np.mean(values(plain, "accuracy")))
            axes.axhline(level, c=MODELS["linear"].colour, ls=":", lw=1, label="Linear")
        _widen(axes)
        axes.set(title=f"{name}, k = {k}", xlim=(-6, 102 - 100 / records[0].data.classes))
    row[0].set_ylabel("test accuracy (%)")
    figure.supxlabel(
        "top-k faithfulness: accuracy on the k most attended concepts alone, less accuracy with "
        "uniform attention (points)",
        size=9,
    )
    _legend(figure, "Up and to the right is better. Large marks: means; small: each seed.")
    return figure
