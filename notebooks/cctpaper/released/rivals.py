"""Tables and plots that set the rival methods beside CT and CCT."""

from collections.abc import Mapping, Sequence

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cctlib import Record, recipe
from cctlib.explain.legend import look_of
from cctlib.explain.style import footnote, styled
from cctlib.explain.text import Table, Text
from cctlib.rivals.names import RIVALS
from cctlib.runs.benchmark import Benchmark
from cctlib.runs.scoring.interventions import COUNTS
from cctpaper import timings
from cctpaper.captions import provenance
from cctpaper.looks import look
from cctpaper.released import shapes
from cctpaper.released.concept_reports import by_setting
from cctpaper.released.results import by_model, explanation_size, framed, trial_score
from cctpaper.released.shapes import Groups
from cctpaper.stats import Estimate, gaps

SUSPECT = 10  # points under the probe
SIZES = (
    "A unit is a concept or a prototype. Units an image needs: the fewest of its most present "
    "that, kept alone, come within one point of the accuracy (the median seed; the counts tried "
    "are 1, 2, 3, 5, 10, 20, 30, 50, 75 and all). That flatters a model that is far above chance "
    "with uniform units, as the class then bypasses them; and it is hard on PIP-Net, whose most "
    "present prototypes may have no vote."
)


def _every(groups: Groups) -> list[Record]:
    return [run for runs in groups.values() for run in runs]


def _rivals(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs.model.isin([*RIVALS])]


def accuracy(groups: Groups) -> Table:
    """A row for each model, and a column for each data set."""
    columns = {
        name: shapes.means(framed(runs), ["method"], ["accuracy"]).accuracy
        for name, runs in groups.items()
    }
    caption = "Test accuracy (%). An empty cell: not applicable, or not run."
    return shapes.table(pd.concat(columns, axis=1), {}, caption, _every(groups), 1)


def tuning(groups: Groups) -> Table:
    """A row for each rival, and in each cell its trials."""
    if not _every(groups):
        return Table([{"Trial": "none"}], "This profile's settings are untuned.")
    cells: dict[str, dict[str, str]] = {name: {} for name in groups}
    for name, records in groups.items():
        for model, runs in by_model(records).items():
            trials = [f"{run.spec.train.lr:g}: {run.metrics['accuracy']:.1f}" for run in runs]
            trials[runs.index(max(runs, key=trial_score))] += " (best)"
            cells[name][look_of(model).label] = "; ".join(trials)
    caption = (
        "Each rate, and its validation accuracy (%). With named concepts, best is by the mean of "
        f"that and the concept accuracy. {provenance(_every(groups))}"
    )
    return Table(pd.DataFrame(cells).rename_axis("Model"), caption)


def comparison(name: str, records: Sequence[Record], costs: Benchmark) -> Table:
    """Accuracy, size and cost on one recipe's data."""
    runs = framed(records)
    audited = {run.spec.key: run for run in records if "top_k" in run.curves}
    runs["units"] = pd.Series({key: max(run.curves["top_k"]) for key, run in audited.items()})
    runs["needs"] = pd.Series({key: explanation_size(run) for key, run in audited.items()})
    groups = runs.groupby("method", sort=False)
    table = shapes.means(runs, ["method"], ["accuracy", "uniform_attention_accuracy"])
    table["each seed"] = groups.accuracy.agg(lambda scores: ", ".join(f"{x:.2f}" for x in scores))
    for column in ("units", "needs", "head_parameters"):
        table[column] = groups[column].quantile(interpolation="higher")
    table["needs"] = table.needs.astype(object).mask(table.needs > COUNTS[-1], f"over {COUNTS[-1]}")
    table["seconds"] = groups.seconds.mean()
    steps = timings.rounds(costs)
    steps = steps[steps.data == name].groupby("method")[["ms", "steps", "megabytes"]].median()
    table["steps"] = steps.ms * steps.steps / 1000
    table["megabytes"] = steps.megabytes
    titles = {
        "uniform_attention_accuracy": "with uniform units",
        "units": "Units",
        "needs": "an image needs",
        "head_parameters": "Parameters",
        "seconds": "Training (s)",
        "steps": "its steps alone (s)",
        "megabytes": "Peak memory (MB)",
    }
    caption = (
        f"Test accuracy (%). {SIZES} Parameters are the head's, less any last layer that is fixed "
        "or fitted after a push. Training is from the records, with loading, validation and any "
        "push, on busy machines, so it is rough. Its steps alone are the median step, multiplied "
        "by the number of steps; peak memory is that of a step's tensors at the recipe's batch "
        f"size. These two were measured on {costs.hardware}."
    )
    digits = dict.fromkeys(titles, 0) | {"uniform_attention_accuracy": 1, "steps": 1}
    return shapes.table(table, titles, caption, records, digits)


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
        "CEM it is the concept scores, scaled to sum to 1. Only the seeds whose records have these "
        "measures count."
    )
    chosen = [run for run in records if "constraint_satisfied" in run.metrics]
    return by_setting({"": chosen}, "", columns, caption)


def standing(groups: Groups, ours: Mapping[str, str]) -> Text:
    """For each data set, the rivals that a CCT is clearly above, level with, or below."""
    lines = []
    for name, records in groups.items():
        runs = framed(records)
        found = gaps(_rivals(runs), "accuracy", runs.accuracy[runs.model == ours[name]])
        sides = found.reading.map({"lower": "above", "higher": "below"})
        said = []
        for side, rows in found.groupby(sides.fillna("not clearly apart from")):
            leads = map(Estimate, -rows.gap_mean, rows.gap_ci95)
            named = (f"{rival} ({x.signed(1)})" for rival, x in zip(rows.index, leads, strict=True))
            said.append(f"{side} {', '.join(named)}")
        lines.append(f"{name}: {look_of(ours[name]).label} is {'; '.join(said)}.")
    return Text("\n".join(lines))


def suspects(groups: Groups, mean_patch: Groups) -> Table:
    """The rivals that are far under the probe, against a probe that reads only the patches."""
    tables = {}
    for name, on_patches in mean_patch.items():
        runs = framed(groups[name])
        own = _rivals(runs)
        table = shapes.means(own, ["method"], ["accuracy"]).accuracy.add_prefix("accuracy_")
        table = table.join(gaps(own, "accuracy", runs.accuracy[runs.model == "linear"]))
        patches = gaps(own, "accuracy", framed(on_patches).accuracy)
        tables[name] = table.join(patches.add_prefix("patch_"))
    table = pd.concat(tables, names=["Data"]).filter(regex="mean|ci95")
    titles = {"gap": "Less the probe", "patch_gap": "Less the probe on the mean patch"}
    caption = f"Rivals over {SUSPECT} points under the probe. Differences have Welch's interval."
    used = [run for name, runs in mean_patch.items() for run in [*groups[name], *runs]]
    return shapes.table(table[table.gap_mean < -SUSPECT], titles, caption, used, 1)


@styled()
def dots(groups: Groups) -> Figure:
    """Every seed of every model, a panel for each data set."""
    order = shapes.stacked(groups).method.unique()
    figure = Figure((10.5, 1.2 + 0.25 * len(order)))
    row = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (name, runs) in zip(row, groups.items(), strict=True):
        sns.stripplot(framed(runs), x="accuracy", y="method", order=order, jitter=False, ax=axes)
        axes.set(title=name, xlabel="test accuracy (%)", ylabel="")
        axes.grid(axis="y")
    footnote(figure, "A mark is a seed. Each panel has its own scale.")
    return figure


@styled()
def memory(benchmark: Benchmark) -> Figure:
    peaks = timings.contestants(benchmark)
    figure = Figure((7.2, 3.8))
    axes = figure.subplots()
    sns.lineplot(peaks, x="classes", y="megabytes", ax=axes, **look(peaks, "markers", "dashes"))
    axes.set(ylabel="peak memory of a step (MB)", yscale="log")
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,g}")
    axes.minorticks_off()
    sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), title=None)
    backbone = recipe("imagenet").spec("ct", "paper").backbone.name
    footnote(
        figure,
        f"The heads of ImageNet's paper recipes, on random tokens of the shape that {backbone} "
        f"gives, {peaks.batch[0]} images a step. Weights, gradients, optimiser state, "
        "tokens and activations count; the backbone would add the same to every point.",
    )
    return figure
