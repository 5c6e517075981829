"""Tables and sentences made from records."""

import math
from collections.abc import Sequence
from typing import get_args

from cctlib.explain.style import MODELS
from cctlib.explain.text import Table, Text
from cctlib.runs.recipe import differences, recipe, setting_of
from cctlib.runs.record import Record
from cctlib.spec import ModelName, RivalName
from cctpaper.released import published
from cctpaper.released.results import (
    by_model,
    difference,
    estimate,
    grouped,
    provenance,
    trial_score,
    values,
)

INTERVALS = "Ours: mean ± 95% interval over seeds (Student's t)."
LINEAR = "Linear is the plain backbone with a linear classifier."
PROBE = " Its concept figure is a separate linear probe on the same features, trained alongside."
AUDIT = {
    "accuracy": "Accuracy",
    "uniform_attention_accuracy": "with uniform attention",
    "follows_forced_concept": "Follows a forced wrong concept",
    "right_class_wrong_concept": "Right class, wrong concept",
    "attention_entropy": "Entropy (nats)",
    "concept_consistency": "Consistency",
}


def cell(records: Sequence[Record], metric: str, digits: int = 2) -> str:
    found = values(records, metric)
    return estimate(found).text(digits) if found else ""


def _methods(records: Sequence[Record]) -> dict[str, list[Record]]:
    """By model, but the plain Wide ResNet is a method of its own."""
    groups: dict[str, list[Record]] = {}
    for model, runs in by_model(records).items():
        for backbone, some in grouped(runs, lambda run: run.spec.backbone.name).items():
            groups[backbone if (model, backbone) == ("linear", "wide-resnet") else model] = some
    return groups


def _beside_published(
    records: Sequence[Record], paper: str, columns: dict[str, str], seeds: bool = False
) -> list[dict[str, str]]:
    rows = []
    for model, runs in _methods(records).items():
        row = {"Model": MODELS[model].label}
        for metric, title in columns.items():
            row[f"{title}, ours"] = cell(runs, metric)
            if seeds:
                row[f"{title}, each seed"] = ", ".join(f"{x:.2f}" for x in values(runs, metric))
            row[f"{title}, published"] = published.stated(paper, model, metric)
        rows.append(row)
    return rows


def accuracy(records: Sequence[Record], paper: str, target: str, concept: str = "") -> Table:
    """Class and concept accuracy beside the numbers published for the data set `paper`."""
    columns = {"accuracy": target} | ({"concept_accuracy": concept} if concept else {})
    rows = _beside_published(records, paper, columns, seeds=True)
    rows += [
        {"Model": f"{name} (quoted)"} | {f"{columns[m]}, published": x for m, x in scores.items()}
        for name, scores in published.QUOTED.get(paper, {}).items()
        if published.OURS.get(name) not in _methods(records)
    ]
    notes = (INTERVALS, provenance(records), LINEAR + PROBE * bool(concept), published.NOTES[paper])
    return Table(rows, " ".join(["Test accuracy (%).", *notes]))


def headline(records: Sequence[Record], profile: str) -> Table:
    """The headline runs of one profile, for every data set that has any."""
    chosen = [run for run in records if run.spec.profile == profile and not setting_of(run.spec)]
    chosen = [run for run in chosen if profile == "smoke" or run.spec.data.name in published.NOTES]
    chosen = [run for run in chosen if run.spec.model not in get_args(RivalName)]
    groups = grouped(chosen, lambda run: run.spec.data.name)
    columns = {
        "accuracy": "Class",
        "concept_accuracy": "Concept",
        "uniform_attention_accuracy": "Class with uniform attention",
    }
    rows, notes = [], []
    for name in sorted(groups, key=lambda name: (name != "mnist", name)):
        title = recipe(name).title if name in published.NOTES else name
        rows += [{"Data": title} | row for row in _beside_published(groups[name], name, columns)]
        notes += [published.NOTES[name]] if name in published.NOTES else []
    source = provenance(chosen) if chosen else "There are no headline runs."
    return Table(rows, " ".join(["Test accuracy (%).", INTERVALS, source, LINEAR + PROBE, *notes]))


def explanations(records: Sequence[Record]) -> Table:
    """How far each model's attention explains its decision."""
    rows = [
        {"Model": MODELS[model].label}
        | {
            title: cell(runs, metric, 3 if "consistency" in metric else 2)
            for metric, title in AUDIT.items()
        }
        for model, runs in by_model(records).items()
        if model != "linear"
    ]
    return Table(
        rows,
        "On the test set; percent, but for the last two columns. Consistency is the share of the "
        "attention's variance that the true concept accounts for. "
        f"{INTERVALS} {provenance(records)}",
    )


def by_train_size(records: Sequence[Record]) -> Table:
    columns = {
        "accuracy": "accuracy",
        "last_epoch_accuracy": "at the last epoch",
        "validation_explanation_loss": "explanation loss",
    }
    rows = [
        {"Training images": f"{size:,}"}
        | {
            f"{MODELS[model].label} {title}": cell(runs, metric)
            for metric, title in columns.items()
            for model, runs in by_model(group).items()
        }
        for size, group in sorted(grouped(records, lambda run: run.data.train).items())
    ]
    caption = "Test accuracy (%) and validation explanation loss."
    return Table(rows, f"{caption} {INTERVALS} {provenance(records)}")


def tuning(trials: Sequence[Record]) -> Table:
    if not trials:
        return Table([{"Trial": "none"}], "This profile takes the paper's settings, untuned.")
    rows = []
    for model, runs in by_model(trials).items():
        varied = dict.fromkeys(name for run in runs for name in differences(run.spec, runs[0].spec))
        for run in runs:
            parts = (name.split(".") for name in varied)
            settings = (f"{name} {getattr(getattr(run.spec, part), name)}" for part, name in parts)
            rows.append(
                {
                    "Model": MODELS[model].label,
                    "Trial": ", ".join(settings).replace("explanation", "lambda"),
                    "Class": cell([run], "validation_accuracy"),
                    "Concept": cell([run], "validation_concept_accuracy"),
                    "Best": "yes" if run is max(runs, key=trial_score) else "",
                }
            )
    caption = "Validation accuracy (%) of every tuning trial."
    if values(trials, "validation_concept_accuracy"):
        caption += " Best is by the mean of the two."
    return Table(rows, f"{caption} {provenance(trials)}")


def _verdicts(records: Sequence[Record], metric: str, rival: Sequence[float]) -> str:
    """Each CCT less the rival, and whether Welch's 95% interval excludes zero."""
    verdicts = []
    for model, runs in by_model(records).items():
        if model.startswith("cct"):
            gap = difference(values(runs, metric), rival)
            verdict = "higher" if gap.mean > 0 else "lower"
            if math.isnan(gap.ci95):
                verdict = "one seed, so no verdict"
            elif abs(gap.mean) <= gap.ci95:
                verdict = "no clear difference"
            digits = 3 if max(abs(gap.mean), gap.ci95) < 0.1 else 2
            verdicts.append(f"{MODELS[model].label} {gap.signed(digits)} ({verdict})")
    return "; ".join(verdicts)


def compare(records: Sequence[Record], metric: str, title: str, rival: ModelName = "ct") -> Text:
    theirs = values(by_model(records)[rival], metric)
    others = [run for run in records if run.spec.model != rival]
    return Text(f"{title}, against {MODELS[rival].label}: {_verdicts(others, metric, theirs)}.")


def against_runs(
    records: Sequence[Record], rivals: Sequence[Record], title: str, metric: str = "accuracy"
) -> Text:
    """Accuracy against a metric of other runs, which `title` names."""
    theirs = values(rivals, metric)
    return Text(
        f"{title}: {estimate(theirs).text()}. Against it: {_verdicts(records, 'accuracy', theirs)}."
    )


def compare_by_train_size(records: Sequence[Record], metric: str, title: str) -> Text:
    groups = sorted(grouped(records, lambda run: run.data.train).items())
    lines = (compare(runs, metric, f"{title} from {size:,} images").text for size, runs in groups)
    return Text("\n".join(lines))


def findings(records: Sequence[Record], target: str, concept: str = "") -> Text:
    """The paper's claim that CCT beats CT and the plain backbone, put to our runs."""
    metrics = {"accuracy": f"{target} accuracy"}
    metrics |= {"concept_accuracy": f"{concept} accuracy"} if concept else {}
    rivals: tuple[ModelName, ...] = ("ct", "linear")
    lines = (compare(records, *pair, rival).text for rival in rivals for pair in metrics.items())
    return Text("\n".join(lines))
