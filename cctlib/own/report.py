"""What training on a user's folder ends with: a summary, and one self-contained HTML page.

The summary needs no plotting library, so what draws is imported where it is used.
"""

import base64
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from scipy.stats import binomtest

from cctlib.explain.findings import audit_table, commonest
from cctlib.explain.legend import look_of
from cctlib.explain.text import Table, Text
from cctlib.own import doubts
from cctlib.own.gallery import MOST_CLASSES, Gallery
from cctlib.own.listing import tidy
from cctlib.own.workflow import Trained, serving

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLES = 3  # right answers, and as many wrong ones
MOST_DOUBTS = 12
MOST_LISTED = 200  # files or rows for each notice
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cctlib.own", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def accuracy(result: Trained) -> Table:
    facts = result.probe.data  # a repair trains on more copies
    spec = result.record.spec
    records = {look_of(spec.model).label: result.record, "Linear probe": result.probe}
    rows = []
    for title, record in records.items():
        right = record.answers("class_right")
        low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
        scores = {"Test accuracy (%)": right.mean(), "95% interval, from": low, "to": high}
        rows.append({"Model": title} | {name: 100 * share for name, share in scores.items()})
    untrained = ", untrained" if spec.backbone.weights == "untrained" else ""
    caption = (
        f"{facts.train:,} training, {facts.validation:,} validation and {facts.test:,} test "
        f"images. {facts.caveat} The interval is Wilson's, over the test images. Both models read "
        f"{spec.backbone.name}{untrained}; the probe has no concepts. Seed {spec.seed}."
    )
    return Table(rows, caption, digits=1)


def _labels(result: Trained) -> np.ndarray:
    return result.data.labels[result.data.train_count :].numpy()


def reading(result: Trained) -> Text:
    """The audit in a sentence."""
    if result.record.spec.model == "cct-grounded":
        return Text("Each answer is a bias plus the votes in its picture, and nothing else.")
    if result.record.spec.model in ("ct", "cct-sealed"):
        return Text("This model's classifier sees the attention and nothing else.")
    chance = commonest(_labels(result))
    own = result.record.metrics["accuracy"]
    uniform = result.record.metrics["uniform_attention_accuracy"]
    if own - chance < 5:
        return Text("The model is too near chance for the audit to say what it decides by.")
    if own - uniform > (own - chance) / 2:
        return Text(f"The attention carries most of the decision: without it, {uniform:.0f}%.")
    return Text(
        f"With uniform attention this model still scores {uniform:.0f}%. Its concepts show what it "
        "recognises, and not why it decides. If you need the why, train the model cct-grounded."
    )


def labelled(result: Trained) -> Text:
    """What the concept scores rest on."""
    data = result.data
    if not data.concept_names:
        return Text("The concepts are the model's own, so there are no labels to score them by.")
    known = data.labelled[data.train_count :]
    if not known.any():
        return Text("No test image has a concept label, so the concepts get no score.")
    return Text(
        f"{int(known.sum()):,} of the {len(known):,} test images have concept labels. A concept "
        "that none of them is known to lack gets no score."
    )


def by_class(result: Trained) -> Table:
    labels = _labels(result)
    counted = {
        "Test images": labels,
        "Right": labels[result.record.answers("class_right")],
        "Right by the probe": labels[result.probe.answers("class_right")],
    }
    rows = [
        {"Class": name} | {title: (each == number).sum() for title, each in counted.items()}
        for number, name in enumerate(result.model.names.classes)
    ]
    return Table(rows, "Counts of test images.")


def verdict(result: Trained) -> Text:
    """How good the model is; and if it trails the probe, what to try."""
    ours, theirs = (each.metrics["accuracy"] for each in (result.record, result.probe))
    if not doubts.trails(result.record, result.probe):
        return Text(
            f"The model is right on {ours:.0f}% of the test photos, and a linear probe, which "
            f"explains nothing, on {theirs:.0f}%."
        )
    advice = "Try more photos, more parts (--latent-concepts 16), or more --epochs."
    if any(each.removed for each in result.model.origin.suspects):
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


def summary(result: Trained) -> list[Table | Text]:
    parts: list[Table | Text] = [verdict(result), accuracy(result)]
    parts += [Text(f"Found {each}") for each in result.suspects]
    if result.suspects:
        parts.append(
            Text("Look at each in the report. If it is not the object, `cctlib repair` removes it.")
        )
    audit = audit_table(result.record, _labels(result))
    parts += [result.changes or audit, labelled(result), reading(result)]
    return [
        *parts,
        Text(f"Saved {result.file.name}, and the report {result.report.name} beside it."),
    ]


def _embedded(figure: "Figure", kind: str = "jpeg") -> str:
    from cctlib.explain.style import render

    return f"data:image/{kind};base64,{base64.b64encode(render(figure, kind, 110)).decode()}"


def _examples(result: Trained, gallery: Gallery) -> Iterator[dict[str, Any]]:
    data = result.data
    right = result.record.answers("class_right")
    for outcome, chosen in {"Right": right, "Wrong": ~right}.items():
        for position in np.random.RandomState(0).permutation(np.flatnonzero(chosen))[:EXAMPLES]:
            index = data.train_count + int(position)
            about = {"outcome": outcome, "truth": result.model.names.classes[data.labels[index]]}
            if gallery.job.grounded:
                yield about | gallery.decision(index)
            else:
                figure = _embedded(gallery.explained(index).figure())
                yield about | {"photo": gallery.photo(index), "figure": figure}


def page(result: Trained, head: str) -> str:
    """The report. `head` is HTML for the page's head, and is the one thing not escaped."""
    from cctlib.explain.audit_curves import audit_figure

    record = result.record
    model = result.model
    job = serving(model, result.data)
    gallery = Gallery(job, model)
    looks, parts = gallery.looks()
    return TEMPLATES.get_template("report.html.jinja").render(
        head=head,
        title=tidy(result.file.name),
        classes=model.names.classes,
        labels=result.data.labels.tolist(),
        gallery=gallery,
        grounded=job.grounded,
        verdict=verdict(result),
        accuracy=accuracy(result),
        changes=result.changes,
        origin=model.origin,
        looks=looks,
        parts=parts,
        most_classes=MOST_CLASSES,
        confusions=doubts.confusions(job, record),
        doubts=doubts.mislabelled(job),
        most_doubts=MOST_DOUBTS,
        calibration=doubts.calibration(job, model),
        reading=reading(result),
        audit=audit_table(record, _labels(result)),
        curves=_embedded(audit_figure(record), "png"),
        examples=_examples(result, gallery),
        by_class=by_class(result),
        labelled=labelled(result),
        read=result.data.describe(MOST_LISTED).splitlines(),
        skipped=result.data.skipped,
        settings=record.spec.model_dump_json(indent=1, exclude_defaults=True),
    )
