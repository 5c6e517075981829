"""The audit's tables."""

from collections.abc import Mapping, Sequence

import numpy as np

from cctlib.explain.style import MODELS
from cctlib.explain.text import Table, Text
from cctlib.runs.record import Record
from cctpaper.released.concept_reports import Groups, by_setting
from cctpaper.released.reports import INTERVALS, cell
from cctpaper.released.results import (
    Audited,
    Swept,
    agreement,
    all_metrics,
    by_model,
    difference,
    provenance,
    values,
)

LEAK = {
    "accuracy": "Accuracy",
    "uniform_attention_accuracy": "with uniform attention",
    "swapped_attention_accuracy": "with another image's attention",
    "mean_value_accuracy": "with mean votes",
    "top_1_accuracy": "on the top concept",
    "top_10_accuracy": "on the top 10",
    "given_accuracy": "with true concepts given",
    "follows_forced_concept": "Follows a forced wrong concept",
}
QUALITY = {
    "concept_accuracy": "Top concept is true",
    "global_average_precision": "Global mAP",
    "spatial_average_precision": "Spatial mAP",
    "pointing": "Pointing",
}
SPREAD = {"attention_entropy": "Entropy (nats)", "class_consistency": "Consistency in a class"}
FAITHFUL = {
    "uniform_attention_accuracy": "near chance",
    "swapped_attention_accuracy": "near chance",
    "mean_value_accuracy": "near the accuracy",
    "top_1_accuracy": "near the accuracy, if an image has one concept",
    "top_10_accuracy": "near the accuracy",
    "given_accuracy": "near 100, if the concepts settle the class",
    "follows_forced_concept": "near 100",
}


def _several(records: Sequence[Record]) -> bool:
    """Whether an image has several true concepts, as on CUB, so that mAP is the fairer score."""
    return records[0].spec.data.name == "cub"


def commonest(labels: np.ndarray) -> float:
    """The accuracy of always naming the commonest class, which is the most that chance can do."""
    return 100 * float(np.bincount(labels).max()) / len(labels)


def single(audit: Audited, labels: np.ndarray) -> Table:
    """One model's audit, with what a faithful model would score."""
    found = all_metrics(audit)
    rows = [
        {
            "Measure": title if title[0].isupper() else f"Accuracy {title}",
            "Result": f"{found[metric]:.2f}",
            "If the attention decides": FAITHFUL.get(metric, ""),
        }
        for metric, title in (LEAK | QUALITY | SPREAD).items()
        if metric in found
    ]
    caption = f"On {len(labels):,} images; percent, but for entropy and consistency (0 to 1). "
    return Table(rows, f"{caption}Chance (the commonest class) is {commonest(labels):.3g}%.")


def leak(groups: Groups, first: str = "Data", concepts: bool = False) -> Table:
    caption = (
        "On the test set, in percent. Mean votes: each concept's vote is its mean over the test "
        "set. True concepts: all global ones are given. A forced concept needs concepts that each "
        "belong to one class, which CUB's do not."
    )
    return by_setting(groups, first, LEAK | (QUALITY if concepts else {}), caption, "accuracy", 1)


def quality(groups: Groups) -> Table:
    rows = []
    for name, records in groups.items():
        for model, runs in by_model(r for r in records if r.spec.model != "linear").items():
            shown = {m: title for m, title in QUALITY.items() if _several(runs) or "accuracy" in m}
            row = {"Data": name, "Model": MODELS[model].label} | dict.fromkeys(QUALITY.values(), "")
            row |= {title: cell(runs, metric, 1) for metric, title in shown.items()}
            row |= {title: cell(runs, metric) for metric, title in SPREAD.items()}
            if len(runs) > 1:
                row["Seeds agree on the top concept"] = f"{agreement(runs):.1f}"
                row["on the class"] = f"{agreement(runs, 'prediction'):.1f}"
            rows.append(row)
    caption = (
        "On the test set; percent, but for entropy and consistency, which is the share of the "
        "attention's variance that the class accounts for. Agreement is the mean over pairs of "
        "seeds; where an image has many true concepts, which comes first is partly luck."
    )
    records = [run for runs in groups.values() for run in runs]
    return Table(rows, f"{caption} {INTERVALS} {provenance(records)}")


def controls(groups: Mapping[str, Groups]) -> Table:
    """`groups` has, for each data set, the runs of each kind of training."""
    rows, used = [], []
    for name, kinds in groups.items():
        concept = "global_average_precision" if _several(kinds["trained"]) else "concept_accuracy"
        columns = {"accuracy": "class", concept: "concepts"}
        for model in by_model([*kinds.values()][-1]):
            row = {"Data": name, "Model": MODELS[model].label}
            for kind, records in kinds.items():
                used += (runs := by_model(records).get(model, []))
                row |= {f"{kind}: {title}": cell(runs, m, 1) for m, title in columns.items()}
            rows.append(row)
    caption = (
        "On the test set, in percent: accuracy on the class, and on the global concepts, for which "
        "CUB has mAP."
    )
    return Table(rows, f"{caption} {INTERVALS} {provenance(used)}")


def changes(base: Sequence[Record], sweeps: Mapping[str, Swept]) -> Table:
    """A model, and the same with one thing changed."""
    groups = {"none": base} | {name: swept.records for name, swept in sweeps.items()}
    names = ("accuracy", "top_10_accuracy", "given_accuracy", "global_average_precision")
    columns = {name: (LEAK | QUALITY)[name] for name in names}
    caption = "On the test set, in percent. A row with no interval is one seed."
    return by_setting(groups, "Change", columns, caption, digits=1)


def effect(before: Sequence[Record], after: Sequence[Record], metrics: Sequence[str]) -> Text:
    """What a change does to each model, with Welch's 95% interval."""
    lines = []
    for model, runs in by_model(after).items():
        base = by_model(before)[model]
        gaps = (
            f"{(LEAK | QUALITY)[m].lower()} {difference(values(runs, m), values(base, m)).signed()}"
            for m in metrics
            if values(runs, m)
        )
        lines.append(f"{MODELS[model].label}: {'; '.join(gaps)}.")
    return Text("\n".join(lines))


def headline(groups: Groups) -> Table:
    """The short form, for the README."""
    columns = {m: LEAK[m] for m in ("accuracy", "uniform_attention_accuracy")}
    columns["follows_forced_concept"] = LEAK["follows_forced_concept"]
    rows = [
        {"Data": name, "Model": MODELS[model].label}
        | {title: cell(runs, metric, 1) for metric, title in columns.items()}
        for name, records in groups.items()
        for model, runs in by_model(records).items()
        if model in ("ct", "cct-sa", "cct-sealed")
    ]
    records = [run for runs in groups.values() for run in runs]
    return Table(rows, f"On the test set, in percent. {INTERVALS} {provenance(records)}")
