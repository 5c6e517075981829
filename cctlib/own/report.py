"""What training on a user's folder ends with: a summary, and one self-contained HTML page."""

import base64
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binomtest

from cctlib.explain import latent_gallery, style
from cctlib.explain.audit_curves import audit_figure
from cctlib.explain.findings import audit_table, commonest
from cctlib.explain.text import Table, Text
from cctlib.own.folder import tidy
from cctlib.runs.record import Record

if TYPE_CHECKING:
    from cctlib.own.workflow import Trained

EXAMPLES = 3  # right answers, and as many wrong ones
CSS = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse } th, td { padding: .2em 1.2em .2em 0; text-align: left }
th { border-bottom: 1px solid } tbody tr:nth-child(even) { background: #f4f4f4 }
caption { caption-side: bottom; text-align: left; color: #555; font-size: 13px; padding-top: .4em }
img { max-width: 100% } figure { margin: 1.5em 0 } h2 { margin-top: 1.8em }
"""


def accuracy(result: "Trained") -> Table:
    def row(title: str, record: Record) -> dict[str, str]:
        right = record.answers("class_right")
        low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
        return {
            "Model": title,
            "Test accuracy (%)": f"{100 * right.mean():.1f}",
            "95% interval": f"{100 * low:.1f} to {100 * high:.1f}",
        }

    facts, spec = result.record.data, result.record.spec
    rows = [row(style.look_of(spec.model).label, result.record), row("Linear probe", result.probe)]
    untrained = ", untrained" * (spec.backbone.weights == "untrained")
    caption = (
        f"{facts.train:,} training, {facts.validation:,} validation and {facts.test:,} test "
        f"images. {facts.caveat} The interval is Wilson's, over the test images. Both models read "
        f"{spec.backbone.name}{untrained}; the probe has no concepts. Seed {spec.seed}."
    )
    return Table(rows, caption)


def _labels(result: "Trained") -> np.ndarray:
    return result.data.labels[result.data.train_count :].numpy()


def reading(result: "Trained") -> Text:
    """The audit in a sentence."""
    record, chance = result.record, commonest(_labels(result))
    own, uniform = (record.metrics[m] for m in ("accuracy", "uniform_attention_accuracy"))
    if record.spec.model in ("ct", "cct-sealed"):
        return Text("This model's classifier sees the attention and nothing else.")
    if own - chance < 5:
        return Text("The model is too near chance for the audit to say what it decides by.")
    if own - uniform > (own - chance) / 2:
        return Text(f"The attention carries most of the decision: without it, {uniform:.0f}%.")
    return Text(
        f"With uniform attention this model still scores {uniform:.0f}%. Its concepts show what it "
        "recognises, and not why it decides. If you need the why, train the model cct-sealed."
    )


def _audit(result: "Trained") -> Table:
    return audit_table(result.record, _labels(result))


def by_class(result: "Trained") -> Table:
    data, labels = result.data, _labels(result)
    rows = [
        {"Class": name, "Test images": str((labels == n).sum())}
        | {
            title: str(record.answers("class_right")[labels == n].sum())
            for title, record in {
                "Right": result.record,
                "Right by the probe": result.probe,
            }.items()
        }
        for n, name in enumerate(data.class_names)
    ]
    return Table(rows, "Counts of test images.")


def summary(result: "Trained") -> list[Table | Text]:
    files = Text(f"Saved {result.file.name}, and the report {result.report.name} beside it.")
    return [accuracy(result), _audit(result), reading(result), files]


def _image(figure: Figure, caption: str, kind: str = "jpeg") -> str:
    content = base64.b64encode(style.render(figure, kind, 110)).decode()
    return (
        f"<figure><figcaption>{escape(caption)}</figcaption>"
        f'<img alt="{escape(caption)}" src="data:image/{kind};base64,{content}"></figure>'
    )


def _examples(result: "Trained") -> str:
    data, right, shown = result.data, result.record.answers("class_right"), []
    for title, chosen in {"Right": right, "Wrong": ~right}.items():
        for position in np.random.RandomState(0).permutation(np.flatnonzero(chosen))[:EXAMPLES]:
            index = data.train_count + int(position)
            name, truth = tidy(data.image_digest(index)), data.class_names[data.labels[index]]
            figure = result.model.explain(data.image(index)).figure()
            shown.append(_image(figure, f"{title}: {name}, of the class {truth}"))
    return "".join(shown)


def _latent(result: "Trained") -> str:
    if "concept" not in result.record.rankings:
        return ""
    cases, first = latent_gallery.by_latent_concept(result.record), result.data.train_count
    ids = {position: first + position for case in cases for position in case.shown}
    figure = latent_gallery.concepts(cases, result.data, ids, [result.model])
    return _image(figure, "With no concept table, the model finds concepts of its own.")


def page(result: "Trained", head: str) -> str:
    record = result.record
    settings = record.spec.model_dump_json(indent=1, exclude_defaults=True)
    skipped = "".join(f"<li>{escape(line)}</li>" for line in result.data.skipped)
    curves = _image(audit_figure(record), "Keeping, deleting or correcting concepts", "png")
    sections = {
        "Accuracy": accuracy(result).html(),
        "Does the explanation carry the decision?": (
            f"<p>{escape(reading(result).text)}</p>{_audit(result).html()}{curves}"
        ),
        "Latent concepts": _latent(result),
        "Test images, drawn at random": _examples(result),
        "By class": by_class(result).html(),
        "Images left out": skipped and f"<ul>{skipped}</ul>",
        "Settings": f"<pre>{escape(settings)}</pre>",
    }
    body = "".join(f"<h2>{title}</h2>\n{html}\n" for title, html in sections.items() if html)
    title = escape(tidy(result.file.name))
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">{head}\n'
        f'<meta name="viewport" content="width=device-width"><title>{title}</title>'
        f"<style>{CSS}</style></head>\n<body><h1>{title}</h1>\n{body}</body></html>\n"
    )
