"""Tables and plots that set the rival methods beside CT and CCT."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cctlib.explain.style import MODELS, footnote, styled
from cctlib.explain.text import Table, Text
from cctlib.runs.benchmark import Benchmark
from cctlib.runs.recipe import recipe
from cctlib.runs.record import Record
from cctlib.runs.scoring.interventions import COUNTS
from cctlib.spec import ModelName, RivalName
from cctpaper.released.concept_reports import Groups, by_setting
from cctpaper.released.reports import INTERVALS, cell
from cctpaper.released.results import (
    by_model,
    difference,
    estimate,
    explanation_size,
    provenance,
    trial_score,
    values,
)

SUSPECT = 10  # points under the probe
SIZES = (
    "A unit is a concept or a prototype. Units an image needs: the fewest of its most present "
    "that, kept alone, come within one point of the accuracy (the median seed; the counts tried "
    "are 1, 2, 3, 5, 10, 20, 30, 50, 75 and all). That flatters a model that is far above chance "
    "with uniform units, as the class then bypasses them; and it is hard on PIP-Net, whose most "
    "present prototypes may have no vote."
)


def accuracy(groups: Groups) -> Table:
    """A row for each model, and a column for each data set."""
    every = [run for runs in groups.values() for run in runs]
    rows = [
        {"Model": MODELS[model].label}
        | {
            name: cell(by_model(runs).get(model, []), "accuracy", 1)
            for name, runs in groups.items()
        }
        for model in by_model(every)
    ]
    caption = "Test accuracy (%). An empty cell: not applicable, or not run."
    return Table(rows, f"{caption} {INTERVALS} {provenance(every)}")


def tuning(groups: Groups) -> Table:
    """A row for each rival, and in each cell its trials."""
    if not (every := [run for runs in groups.values() for run in runs]):
        return Table([{"Trial": "none"}], "This profile's settings are untuned.")

    def trials(runs: Sequence[Record]) -> str:
        best = max(runs, key=trial_score, default=None)
        return "; ".join(
            f"{run.spec.train.lr:g}: {run.metrics['accuracy']:.1f}{' (best)' * (run is best)}"
            for run in runs
        )

    rows = [
        {"Model": MODELS[model].label}
        | {name: trials(by_model(runs).get(model, [])) for name, runs in groups.items()}
        for model in by_model(every)
    ]
    caption = (
        "Each rate, and its validation accuracy (%). With named concepts, best is by the mean of "
        "that and the concept accuracy."
    )
    return Table(rows, f"{caption} {provenance(every)}")


def comparison(name: str, records: Sequence[Record], costs: Benchmark) -> Table:
    """Accuracy, size and cost on one recipe's data."""
    measured, rows = costs.row(data=name) or {"steps": {}}, []
    for model, runs in by_model(records).items():
        row = {"Model": MODELS[model].label, "Accuracy": cell(runs, "accuracy")}
        row["each seed"] = ", ".join(f"{x:.2f}" for x in values(runs, "accuracy"))
        row["with uniform units"] = cell(runs, "uniform_attention_accuracy", 1)
        curve = runs[0].curves.get("top_k")
        row["Units"] = f"{max(curve):,}" if curve else ""
        if curve:
            size = sorted(map(explanation_size, runs))[len(runs) // 2]
            row["an image needs"] = str(size) if size <= COUNTS[-1] else f"over {COUNTS[-1]}"
        else:
            row["an image needs"] = ""
        row["Parameters"] = f"{runs[0].parameters['head']:,}"
        row["Training (s)"] = f"{np.mean([run.seconds for run in runs]):,.0f}"
        if model in measured["steps"]:
            step = np.median(measured["seconds"][model])
            row["its steps alone (s)"] = f"{step * measured['steps'][model]:,.1f}"
            row["Peak memory (MB)"] = f"{measured['megabytes'][model]:,.0f}"
        rows.append(row)
    caption = (
        f"Test accuracy (%). {SIZES} Parameters are the head's, less any last layer that is fixed "
        "or fitted after a push. Training is from the records, with loading, validation and any "
        "push, on busy machines, so it is rough. Its steps alone are the median step, multiplied "
        "by the number of steps; peak memory is that of a step's tensors at the recipe's batch "
        f"size. These two were measured on {costs.hardware}."
    )
    return Table(rows, f"{caption} {INTERVALS} {provenance(records)}")


def constraint(records: Sequence[Record]) -> Table:
    columns = {
        "accuracy": "Super-class",
        "concept_accuracy": "Fine",
        "constraint_satisfied": "Satisfies the constraint",
        "top_concept_in_class": "Top fine class is in it",
    }
    caption = (
        "On the test set, in percent. The constraint: 95% of the fine classes' probability lies in "
        "the predicted super-class. For CT and CCT that probability is the attention; for CBM and "
        "CEM it is the concept scores, scaled to sum to 1."
    )
    chosen = [run for run in records if "constraint_satisfied" in run.metrics]
    every = by_model(records)
    if short := [MODELS[m].label for m, runs in by_model(chosen).items() if runs != every[m]]:
        caption += f" Only some seeds' records have these measures for {', '.join(short)}."
    return by_setting({"": chosen}, "", columns, caption)


def standing(groups: Groups, ours: Mapping[str, ModelName]) -> Text:
    """For each data set, the rivals that a CCT is clearly above, level with, or below."""
    lines = []
    for name, records in groups.items():
        runs = by_model(records)
        own = values(runs[ours[name]], "accuracy")
        sides: dict[str, list[str]] = {"above": [], "not clearly apart from": [], "below": []}
        for model in (each for each in runs if each in get_args(RivalName)):
            gap = difference(own, values(runs[model], "accuracy"))
            clear = "above" if gap.mean > 0 else "below"
            side = clear if abs(gap.mean) > gap.ci95 else "not clearly apart from"
            sides[side].append(f"{MODELS[model].label} ({gap.signed(1)})")
        found = "; ".join(f"{side} {', '.join(them)}" for side, them in sides.items() if them)
        lines.append(f"{name}: {MODELS[ours[name]].label} is {found}.")
    return Text("\n".join(lines))


def suspects(groups: Groups, mean_patch: Groups) -> Table:
    """The rivals that are far under the probe, against a probe that reads only the patches."""
    rows, used = [], []
    for name, on_patches in mean_patch.items():
        runs = by_model(groups[name])
        probes = {"Less the probe": runs["linear"], "Less the probe on the mean patch": on_patches}
        for model in (each for each in runs if each in get_args(RivalName)):
            own = values(runs[model], "accuracy")
            gaps = {title: difference(own, values(x, "accuracy")) for title, x in probes.items()}
            if gaps["Less the probe"].mean < -SUSPECT:
                row = {
                    "Data": name,
                    "Model": MODELS[model].label,
                    "Accuracy": estimate(own).text(1),
                }
                rows.append(row | {title: gap.signed(1) for title, gap in gaps.items()})
        used += [*groups[name], *on_patches]
    caption = f"Rivals over {SUSPECT} points under the probe. Differences have Welch's interval."
    return Table(rows or [{"Model": "none"}], f"{caption} {provenance(used)}")


@styled()
def dots(groups: Groups) -> Figure:
    """Every seed of every model, a panel for each data set."""
    models = [*by_model(run for runs in groups.values() for run in runs)]
    figure = Figure((10.5, 1.2 + 0.25 * len(models)))
    row = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (name, records) in zip(row, groups.items(), strict=True):
        for model, runs in by_model(records).items():
            scores, y = values(runs, "accuracy"), models.index(model)
            rival = model in get_args(RivalName)
            colour, marker = ("#d55e00", "s") if rival else ("#0072b2", "o")
            axes.plot(np.mean(scores), y, marker, c=colour, ms=6, mfc="none" if rival else colour)
            axes.plot(scores, [y] * len(scores), "|", c="black", ms=5, mew=0.6)
            if model == "linear":
                axes.axvline(float(np.mean(scores)), c="#555555", lw=0.8, ls=":")
        axes.set(title=name, xlabel="test accuracy (%)", axisbelow=True)
        axes.grid(axis="y")
    row[0].set_yticks(range(len(models)), [MODELS[model].label for model in models])
    row[0].invert_yaxis()
    title = "Squares: rivals. Ticks: seeds. Dotted: the probe. Each panel has its own scale."
    figure.suptitle(title, size=9)
    return figure


@styled()
def memory(benchmark: Benchmark) -> Figure:
    figure = Figure((7.2, 3.8))
    axes, classes = figure.subplots(), [row["classes"] for row in benchmark.rows]
    for model in benchmark.rows[0]["megabytes"]:
        look, peaks = MODELS[model], [row["megabytes"][model] for row in benchmark.rows]
        axes.plot(classes, peaks, c=look.colour, marker=look.marker, ls=look.line, label=look.label)
    axes.set(xlabel="classes", ylabel="peak memory of a step (MB)", yscale="log", xticks=classes)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.minorticks_off()
    axes.grid(axis="y")
    figure.legend(loc="outside right upper", handlelength=3)
    backbone = recipe("imagenet").spec("ct", "paper").backbone.name
    footnote(
        figure,
        f"The heads of ImageNet's paper recipes, on random tokens of the shape that {backbone} "
        f"gives, {benchmark.rows[0]['batch']} images a step. Weights, gradients, optimiser state, "
        "tokens and activations count; the backbone would add the same to every point.",
    )
    return figure
