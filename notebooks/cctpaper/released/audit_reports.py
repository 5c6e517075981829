"""The audit's tables."""

from collections.abc import Mapping, Sequence

import pandas as pd

from cctlib import Record, agreement
from cctlib.explain.findings import MEASURES, audit_table
from cctlib.explain.findings import commonest as commonest
from cctlib.explain.legend import look_of
from cctlib.explain.text import Table, Text
from cctpaper.looks import TITLES
from cctpaper.released import shapes
from cctpaper.released.concept_reports import by_setting
from cctpaper.released.results import Swept, by_model, values
from cctpaper.released.shapes import Groups
from cctpaper.stats import difference

single = audit_table

_SWAPS = ["uniform_attention_accuracy", "swapped_attention_accuracy", "mean_value_accuracy"]
_FEW = ["top_1_accuracy", "top_10_accuracy", "given_accuracy", "follows_forced_concept"]
_RANKING = ["global_average_precision", "spatial_average_precision", "pointing"]
LEAK = {name: TITLES[name] for name in ["accuracy", *_SWAPS, *_FEW]}
QUALITY = {name: MEASURES[name][0] for name in ["concept_accuracy", *_RANKING]}
SPREAD = {name: TITLES[name] for name in ["attention_entropy", "class_consistency"]}
FAITHFUL = {name: score for name, (_, score) in MEASURES.items() if score}


def leak(groups: Groups, first: str = "Data", concepts: bool = False) -> Table:
    caption = (
        "On the test set, in percent. Mean votes: each concept's vote is its mean over the test "
        "set. True concepts: all global ones are given. A forced concept needs concepts that each "
        "belong to one class, which CUB's do not."
    )
    return by_setting(groups, first, LEAK | (QUALITY if concepts else {}), caption, "accuracy", 1)


def quality(groups: Groups) -> Table:
    records = {run.spec.key: run for runs in groups.values() for run in runs}
    runs = shapes.stacked(groups).query("model != 'linear'")
    runs.loc[runs.dataset != "cub", _RANKING] = None
    table = shapes.means(runs, ["group", "method"], [*QUALITY, *SPREAD])
    agree = {"top_concept": "Seeds agree on the top concept", "prediction": "on the class"}
    for row, same in runs.groupby(["group", "method"]):
        for answer in agree if len(same) > 1 else ():
            table.loc[row, answer] = agreement([records[key] for key in same.index], answer)
    caption = (
        "On the test set; percent, but for entropy and consistency, which is the share of the "
        "attention's variance that the class accounts for. Agreement is the mean over pairs of "
        "seeds; where an image has many true concepts, which comes first is partly luck."
    )
    titles = QUALITY | agree | {"group": "Data"}
    return shapes.table(table, titles, caption, [*records.values()], dict.fromkeys(titles, 1))


def controls(groups: Mapping[str, Groups]) -> Table:
    """`groups` has, for each data set, the runs of each kind of training."""
    tables = {}
    for name, kinds in groups.items():
        runs = shapes.stacked(kinds).query("model != 'linear'")
        concept = "global_average_precision" if "cub" in set(runs.dataset) else "concept_accuracy"
        runs = runs.assign(concepts=runs[concept])
        columns = {
            kind: shapes.means(rows, ["method"], ["accuracy", "concepts"])
            for kind, rows in runs.groupby("group", sort=False)
        }
        tables[name] = pd.concat(columns, axis=1)
    caption = (
        "On the test set, in percent: accuracy on the class, and on the global concepts, for which "
        "CUB has mAP."
    )
    used = [run for kinds in groups.values() for runs in kinds.values() for run in runs]
    return shapes.table(pd.concat(tables, names=["Data"]), {"accuracy": "class"}, caption, used, 1)


def changes(base: Sequence[Record], sweeps: Mapping[str, Swept]) -> Table:
    """A model, and the same with one thing changed."""
    groups = {"none": base} | {name: swept.records for name, swept in sweeps.items()}
    names = ("accuracy", "top_10_accuracy", "given_accuracy", "global_average_precision")
    caption = "On the test set, in percent. A row with no interval is one seed."
    return by_setting(groups, "Change", {name: TITLES[name] for name in names}, caption, digits=1)


def effect(before: Sequence[Record], after: Sequence[Record], metrics: Sequence[str]) -> Text:
    """What a change does to each model, with Welch's 95% interval."""
    lines = []
    for model, runs in by_model(after).items():
        base = by_model(before)[model]
        known = [name for name in metrics if values(runs, name)]
        found = {name: difference(values(runs, name), values(base, name)) for name in known}
        said = (f"{(LEAK | QUALITY)[name].lower()} {gap.signed()}" for name, gap in found.items())
        lines.append(f"{look_of(model).label}: {'; '.join(said)}.")
    return Text("\n".join(lines))


def headline(groups: Groups) -> Table:
    """The short form, for the README."""
    three = ("ct", "cct-sa", "cct-sealed")
    shown = {name: [r for r in runs if r.spec.model in three] for name, runs in groups.items()}
    names = ("accuracy", "uniform_attention_accuracy", "follows_forced_concept")
    columns = {name: TITLES[name] for name in names}
    return by_setting(shown, "Data", columns, "On the test set, in percent.", digits=1)
