"""The tables of the output and the report. `result` is what `cctlib.train` returns."""

from itertools import pairwise
from typing import Any

import pandas as pd
from markupsafe import escape
from torch import Tensor

from cctapp.origin import Origin
from cctapp.report.verdict import CORRELATED, has_attention, shows_places, verdict
from cctapp.rules import MOST, worded
from cctapp.tables import Table, Text
from cctlib.registry import label_of
from cctlib.runs import percent

BANDS = (0, 0.5, 0.7, 0.9, 0.99, 1.01)  # of confidence
ACCURACIES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy_with_shared": "With known subjects",
    "cv_accuracy": "Cross-validated",
    "cv_balanced_accuracy": "Cross-validated, balanced",
}
OF_ATTENTION = {
    "uniform_attention_accuracy": "Accuracy with uniform attention",
    "swapped_attention_accuracy": "Accuracy with another photo's attention",
}
OF_CONCEPTS = {
    "concept_f1": "The concepts' mean F1 score",
    "global_average_precision": "The concepts' mean average precision",
    "given_accuracy": "Accuracy when the model is given the true concepts",
    "pointing": "Pointing: a concept is found at its marked point",
}
PIXEL_ROWS = {
    "": "The model's votes",
    "_by_area": "Baseline: votes in proportion to area",
    "_random": "Baseline: random regions are hidden",
}


def accuracy(result: Any) -> Table:
    spec, metrics = result.record.spec, result.record.metrics
    facts = result.probe.data  # a repair trains on more copies
    rows = [
        {"Model": label_of(spec.model)} | _with_intervals(metrics),
        {"Model": "Linear probe"} | _with_intervals(result.probe.metrics),
        {
            "Model": "Always the commonest class",
            "Accuracy": metrics["commonest_class_accuracy"],
            "Balanced accuracy": metrics["balanced_chance"],
        },
    ]
    untrained = " (untrained)" if spec.backbone.weights == "untrained" else ""
    caption = [
        f"In percent, on {facts.test:,} test photos of {metrics['test_groups']:,.0f} subjects, "
        f"after training on {facts.train:,} photos. The 95% intervals in brackets come from "
        "resampling the subjects. Balanced accuracy is the mean of the classes' accuracies. The "
        "linear probe is a logistic regression on the same backbone, "
        f"{spec.backbone.name}{untrained}, and explains nothing."
    ]
    if len(result.data.given.test) > facts.test:
        caption.append(
            f"With known subjects adds the {len(result.data.shared):,} test photos whose subject "
            "is in the training set too."
        )
    if result.folds is not None:
        folds = result.folds.fold.nunique()
        caption.append(f"Cross-validation tests all {len(result.folds):,} photos in {folds} folds.")
    return Table(rows, " ".join(caption), digits=1)


def _with_intervals(metrics: dict[str, float]) -> dict[str, str]:
    cells = {}
    for metric, title in ACCURACIES.items():
        if metric in metrics:
            cells[title] = f"{metrics[metric]:.1f}"
        if f"{metric}_low" in metrics:
            cells[title] += f" ({metrics[f'{metric}_low']:.0f} to {metrics[f'{metric}_high']:.0f})"
    return cells


def pixels(result: Any) -> Table | None:
    metrics = result.record.metrics
    if not shows_places(result):
        return None
    rows = [
        {
            "Pixel test": title,
            "Correlation": metrics[f"within_photo_correlation{suffix}"] / 100,
            "Top vote costs most (%)": metrics[f"top_is_costliest{suffix}"],
        }
        for suffix, title in PIXEL_ROWS.items()
    ]
    caption = (
        f"Each region of {metrics['hidden_images']:.0f} test photos was hidden in turn. The "
        "correlation is between the regions' votes and what hiding them costs the answer, within "
        f"a photo. To pass, it must reach {CORRELATED / 100:.2f} and beat the votes in proportion "
        "to area. The last column says how often the top vote's region is the one that costs most."
    )
    return Table(rows, caption, digits={"Top vote costs most (%)": 0})


def attention(result: Any) -> Table | None:
    caption = (
        f"On {result.record.data.test:,} test photos. If the attention is the reason for the "
        "answers, both fall to about the accuracy of guessing."
    )
    return _metrics(result, OF_ATTENTION, caption) if has_attention(result) else None


def concepts(result: Any) -> Table | Text | None:
    """Return the scores of the table's concepts, or say why there are none."""
    if not result.data.concept_names:
        return None
    known = result.data.labelled[result.data.splits.test]
    if not known.any():
        return Text("No test image has a concept label, so the concepts get no score.")
    caption = (
        f"{int(known.sum()):,} of the {len(known):,} test images have concept labels. A concept "
        "that none of them is known to lack gets no score."
    )
    return _metrics(result, OF_CONCEPTS, caption) or Text(caption)


def _metrics(result: Any, titles: dict[str, str], caption: str) -> Table | None:
    metrics = result.record.all_metrics
    rows = [
        {"Measure": title, "Percent": metrics[metric]}
        for metric, title in titles.items()
        if metric in metrics
    ]
    return Table(rows, caption, digits=1) if rows else None


def by_class(result: Any) -> Table:
    photos = pd.DataFrame(
        {
            "Test photos": 1,
            "The model is right": result.record.answers("class_right"),
            "The probe is right": result.probe.answers("class_right"),
        }
    )
    classes = result.model.names.classes
    labels = result.data.labels[result.data.splits.test].numpy()
    counts = photos.groupby(labels).sum().reindex(range(len(classes)), fill_value=0)
    return Table(counts.set_axis(pd.Index(classes, name="Class")), "Counts of test photos.")


def calibration(sure: Tensor, right: Tensor) -> Table:
    """Compare the probability of each test photo's answer with whether it is right."""
    rows = []
    for low, high in pairwise(BANDS):
        inside = (sure >= low) & (sure < high)
        if inside.any():
            rows.append(
                {
                    "The model says": f"{100 * low:.0f} to {min(high, 1):.0%}",
                    "Test photos": int(inside.sum()),
                    "It says on average (%)": percent(sure[inside]),
                    "It is right (%)": percent(right[inside]),
                }
            )
    caption = "If the probabilities are honest, the last two columns agree where photos are many."
    return Table(rows, caption, digits=1)


def deferral(sure: Tensor, right: Tensor) -> Table:
    """Return the accuracy of what is left, as the least certain test photos go to a person."""
    rows = [
        {
            "--min-probability": str(least),
            "Left to a person": int((sure < least).sum()),
            "Answered": int((sure >= least).sum()),
            "Accuracy of those answers (%)": percent(right[sure >= least]),
        }
        for least in BANDS[:-1]
    ]
    return Table(rows, f"On the same {len(sure):,} test photos.", digits=1)


def columns(result: Any) -> Table | None:
    data = result.data
    fates = data.fates | {name: f"passed over: {why}" for name, why in data.passed.items()}
    telling = {name for concept in data.giveaways() for name in (concept, concept.split(": ")[0])}
    rows = [
        {
            "Column": name,
            "Read as": fate,
            "Warning": "gives the class away" if name in telling else "",
        }
        for name, fate in fates.items()
    ]
    caption = "To have a column read differently, use --ignore, --categorical or --group-column."
    return Table(rows, caption) if rows else None


def rules(result: Any) -> Table | None:
    found = pd.DataFrame(Origin.of(result.model).rules)
    if found.empty:
        return None
    tested = min(result.record.data.test, MOST)
    caption = (
        f"Each rule was found on training photos, and scored on {tested:,} test photos, in "
        "percent. Coverage is the share of the class that meets the rule. Precision is the share "
        "of the photos that meet it which are of the class. Agreement is how often the rule and "
        "the model say the same about the class."
    )
    return Table(
        worded(found, result.model.names).rename(columns=str.capitalize), caption, digits=0
    )


def summary(result: Any) -> list[Table | Text]:
    """Return what the command prints, and what a notebook shows."""
    judgement, reasons, advice = verdict(result)
    sentences = (escape(sentence).striptags() for sentence in [judgement, *reasons])
    parts = [
        Text(" ".join(sentences)),
        Text(f"What to do: {advice}") if advice else None,
        *(Text(f"Found {suspect}") for suspect in result.suspects),
        accuracy(result),
        result.changes,
        pixels(result),
        attention(result),
        concepts(result),
        Text(f"Saved {result.file.name}, and the report {result.report.name} beside it."),
    ]
    return [part for part in parts if part]
