"""The report's numbers and sentences. `result` is what `cctlib.train` returns."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from torch import Tensor

from cctapp.calibration import calibration_error
from cctapp.origin import Origin
from cctapp.rules import worded
from cctapp.tables import Table, Text
from cctlib.explain.audit_table import audit_table, commonest
from cctlib.registry import label_of
from cctlib.runs import Record

BANDS = (0, 0.5, 0.7, 0.9, 1.01)  # of confidence
PROBE = "Linear probe"


def labels_of(result: Any) -> np.ndarray:
    return result.data.labels[result.data.splits.test].numpy()


def differs(record: Record, probe: Record) -> bool:
    """By more than chance explains: McNemar's exact test on the test photos, two-sided, at 5%."""
    ours, theirs = (each.answers("class_right") for each in (record, probe))
    disputed = int((ours != theirs).sum())
    return disputed > 0 and bool(binomtest(int((theirs & ~ours).sum()), disputed).pvalue < 0.05)


def verdict(result: Any) -> Text:
    """How good the model is; and if it trails the probe, what to try."""
    ours, theirs = (each.metrics["accuracy"] for each in (result.record, result.probe))
    if ours >= theirs or not differs(result.record, result.probe):
        beyond = " That lead is more than chance explains." * differs(result.record, result.probe)
        return Text(
            f"The model is right on {ours:.0f}% of the test photos, and a linear probe, which "
            f"explains nothing, on {theirs:.0f}%.{beyond}"
        )
    advice = "Try more photos, the other --regions, a larger --size, or --no-isolate."
    if any(each.removed for each in Origin.of(result.model).suspects):
        advice = "The probe may be using the mark that was removed: see the table of the repair."
    elif result.record.spec.model != "cct-grounded":
        advice = "Try --model cct-grounded, or more --epochs."
    elif result.data.concept_names:
        advice = (
            "It decides by your concepts alone. Add concepts that tell the confused classes apart, "
            "label more photos, or train with no table."
        )
    return Text(
        f"The model trails a linear probe by more than chance explains: {ours:.0f}% against "
        f"{theirs:.0f}% on the test photos. {advice}"
    )


def accuracy(result: Any) -> Table:
    facts = result.probe.data  # a repair trains on more copies
    spec = result.record.spec
    folds = result.folds.fold.nunique() if result.folds is not None else 0
    titles = {
        "balanced_accuracy": "Balanced",
        "accuracy_with_shared": "With shared subjects",
        "cv_accuracy": f"In {folds} folds",
        "cv_balanced_accuracy": "Balanced, in folds",
    }
    rows: list[dict[str, Any]] = []
    for title, record in {label_of(spec.model): result.record, PROBE: result.probe}.items():
        right = record.answers("class_right")
        low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
        row = {"Model": title, "Test accuracy (%)": 100 * right.mean()}
        row["95% interval"] = f"{100 * low:.0f} to {100 * high:.0f}"
        rows.append(row | {name: record.metrics.get(metric) for metric, name in titles.items()})
    always = {"Model": "Always the commonest class", "Balanced": 100 / len({*labels_of(result)})}
    rows.append(always | {"Test accuracy (%)": result.record.metrics["commonest_class_accuracy"]})
    untrained = ", untrained" if spec.backbone.weights == "untrained" else ""
    shared = len(result.data.shared)
    caption = [
        f"{facts.train:,} training, {facts.validation:,} validation and "
        f"{facts.test:,} test images.",
        facts.caveat,
        "Balanced accuracy is the mean of the classes' own accuracies. The interval is Wilson's.",
        f"Both models read {spec.backbone.name}{untrained}. The probe is a logistic regression.",
    ]
    if shared == len(result.data.given.test):
        caption.append("Every test image shares its subject with training images, so expect less.")
    elif shared:
        caption.append(
            f"{shared:,} more test images share a subject with training images. They count only "
            "under With shared subjects."
        )
    return Table(rows, " ".join(filter(None, caption)), digits=1)


def reading(result: Any) -> Text:
    """The audit in a sentence."""
    spec, metrics = result.record.spec, result.record.metrics
    if spec.model == "cct-grounded":
        alone = "from its own region's pixels alone"
        alone = alone if spec.head.isolate else "with the whole photo in view"
        return Text(f"Each answer is a bias plus the votes in its picture, each computed {alone}.")
    if spec.model in ("ct", "cct-sealed"):
        return Text("This model's classifier sees the attention and nothing else.")
    chance = commonest(labels_of(result))
    own = metrics["accuracy"]
    uniform = metrics.get("uniform_attention_accuracy")
    if uniform is None:
        return Text("This model shows no concepts, so there is no explanation to test.")
    if own - chance < 5:
        return Text("The model is too near chance for the audit to say what it decides by.")
    if own - uniform > (own - chance) / 2:
        return Text(f"The attention carries most of the decision: without it, {uniform:.0f}%.")
    return Text(
        f"With uniform attention this model still scores {uniform:.0f}%. Its concepts show what it "
        "recognises, and not why it decides. If you need the why, train the model cct-grounded."
    )


def audit(result: Any) -> Table:
    return Table(*audit_table(result.record.all_metrics, labels_of(result)))


def labelled(result: Any) -> Text:
    """What the concept scores rest on."""
    data = result.data
    if not data.concept_names:
        return Text("The concepts are the model's own, so there are no labels to score them by.")
    known = data.labelled[data.splits.test]
    if not known.any():
        return Text("No test image has a concept label, so the concepts get no score.")
    return Text(
        f"{int(known.sum()):,} of the {len(known):,} test images have concept labels. A concept "
        "that none of them is known to lack gets no score."
    )


def by_class(result: Any) -> Table:
    right = {"Right": result.record, "Right by the probe": result.probe}
    frame = pd.DataFrame(
        {"Test images": 1} | {x: y.answers("class_right") for x, y in right.items()}
    )
    classes = result.model.names.classes
    counts = frame.groupby(labels_of(result)).sum().reindex(range(len(classes)), fill_value=0)
    return Table(counts.set_axis(pd.Index(classes, name="Class")), "Counts of test images.")


def calibration(shares: Tensor, labels: Tensor, flagged: int) -> Table:
    """From the test photos' probabilities."""
    sure, answers = shares.max(1)
    rows = [
        {
            "The model says": f"{100 * low:.0f} to {min(high, 1):.0%}",
            "Test photos": int(inside.sum()),
            "On average (%)": 100 * sure[inside].mean().item(),
            "It is right (%)": 100 * (answers == labels)[inside].float().mean().item(),
        }
        for low, high in pairwise(BANDS)
        if (inside := (sure >= low) & (sure < high)).any()
    ]
    caption = (
        "What it says and how often it is right differ by "
        f"{calibration_error(shares, labels):.1f} points. It calls {flagged:,} of the "
        f"{len(labels):,} test photos unfamiliar; about one in twenty is usual."
    )
    return Table(rows, caption, digits=0)


def deferral(shares: Tensor, labels: Tensor) -> Table:
    """The accuracy of what is left, as the least certain held-out photos go to a person."""
    sure, answers = shares.max(1)
    order = sure.argsort()
    rows = []
    for share in 0, 0.05, 0.1, 0.2, 0.3, 0.5:
        kept = order[int(share * len(order)) :]
        rows.append(
            {
                "Left to a person (%)": round(100 * share),
                "--min-probability": f"{(1000 * sure[kept[0]]).floor() / 1000 * bool(share):.3f}",
                "Accuracy on the rest (%)": 100 * (answers == labels)[kept].float().mean().item(),
            }
        )
    return Table(rows, f"On {len(order):,} test photos.", digits=1)


def columns(result: Any) -> Table | None:
    data = result.data
    fates = data.fates | {name: f"passed over: {why}" for name, why in data.passed.items()}
    telling = {name for x in data.giveaways() for name in (x, x.split(": ")[0])}
    rows = [
        {"Column": name, "Read as": fate, "Warning": "gives the class away" * (name in telling)}
        for name, fate in fates.items()
    ]
    caption = "Every column of the tables. --ignore, --categorical and --group-column change these."
    return Table(rows, caption) if rows else None


def rules(result: Any) -> Table | None:
    found = pd.DataFrame(Origin.of(result.model).rules)
    if found.empty:
        return None
    caption = (
        "Found on training photos, and scored on test photos, in percent. Coverage is the share of "
        "the class that meets the rule, and precision the share of those meeting it that are of "
        "the class. Agreement is how often the rule and the model say the same about the class."
    )
    return Table(
        worded(found, result.model.names).rename(columns=str.capitalize), caption, digits=0
    )


def summary(result: Any) -> list[Table | Text]:
    parts: list[Table | Text] = [verdict(result), accuracy(result)]
    parts += [Text(f"Found {each}") for each in result.suspects]
    if result.suspects:
        parts.append(
            Text("Look at each in the report. If it is not the object, `cctlib repair` removes it.")
        )
    parts += [result.changes or audit(result), labelled(result), reading(result)]
    saved = f"Saved {result.file.name}, and the report {result.report.name} beside it."
    return [*parts, Text(saved)]
