"""What training on a user's folder ends with: a summary, and one self-contained HTML page.

The summary needs no plotting library, so what draws is imported where it is used.
"""

import base64
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from scipy.stats import binomtest

from cctlib.explain.findings import audit_table, commonest
from cctlib.explain.legend import look_of
from cctlib.explain.text import Table, Text
from cctlib.own.listing import tidy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cctlib.own.workflow import Trained

EXAMPLES = 3  # right answers, and as many wrong ones
MOST_LISTED = 200  # files or rows for each notice
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cctlib.own", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def accuracy(result: "Trained") -> Table:
    facts = result.record.data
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


def _labels(result: "Trained") -> np.ndarray:
    return result.data.labels[result.data.train_count :].numpy()


def reading(result: "Trained") -> Text:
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


def labelled(result: "Trained") -> Text:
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


def by_class(result: "Trained") -> Table:
    labels = _labels(result)
    counted = {
        "Test images": labels,
        "Right": labels[result.record.answers("class_right")],
        "Right by the probe": labels[result.probe.answers("class_right")],
    }
    rows = [
        {"Class": name} | {title: (each == number).sum() for title, each in counted.items()}
        for number, name in enumerate(result.data.class_names)
    ]
    return Table(rows, "Counts of test images.")


def summary(result: "Trained") -> list[Table | Text]:
    files = Text(f"Saved {result.file.name}, and the report {result.report.name} beside it.")
    audit = audit_table(result.record, _labels(result))
    return [accuracy(result), audit, labelled(result), reading(result), files]


def _embedded(figure: "Figure", kind: str = "jpeg") -> str:
    from cctlib.explain.style import render

    return f"data:image/{kind};base64,{base64.b64encode(render(figure, kind, 110)).decode()}"


def _examples(result: "Trained") -> Iterator[dict[str, str]]:
    data = result.data
    right = result.record.answers("class_right")
    for verdict, chosen in {"Right": right, "Wrong": ~right}.items():
        for position in np.random.RandomState(0).permutation(np.flatnonzero(chosen))[:EXAMPLES]:
            index = data.train_count + int(position)
            yield {
                "verdict": verdict,
                "name": tidy(data.image_digest(index)),
                "truth": data.class_names[data.labels[index]],
                "source": _embedded(result.model.explain(data.image(index)).figure()),
            }


def _latent(result: "Trained") -> str:
    from cctlib.explain.latent_gallery import by_latent_concept, concepts

    cases = by_latent_concept(result.record)
    ids = {at: result.data.train_count + at for case in cases for at in case.shown}
    return _embedded(concepts(cases, result.data, ids, [result.model]))


def page(result: "Trained", head: str) -> str:
    """The report. `head` is HTML for the page's head, and is the one thing not escaped."""
    from cctlib.explain.audit_curves import audit_figure

    record = result.record
    return TEMPLATES.get_template("report.html.jinja").render(
        head=head,
        title=tidy(result.file.name),
        accuracy=accuracy(result),
        reading=reading(result),
        audit=audit_table(record, _labels(result)),
        curves=_embedded(audit_figure(record), "png"),
        latent=_latent(result) if "concept" in record.rankings else None,
        examples=_examples(result),
        by_class=by_class(result),
        labelled=labelled(result),
        read=result.data.describe(MOST_LISTED).splitlines(),
        skipped=result.data.skipped,
        settings=record.spec.model_dump_json(indent=1, exclude_defaults=True),
    )
