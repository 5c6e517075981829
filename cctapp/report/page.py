"""The report: one HTML page that needs no other file."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jinja2
import torch
from torch import Tensor

from cctapp.baseline import mislabelled
from cctapp.calibration import logits_of, summaries_of
from cctapp.grounded.explanation import GroundedExplanation
from cctapp.origin import Origin
from cctapp.reading.words import tidy
from cctapp.report import summary
from cctapp.report.gallery import Gallery
from cctapp.report.verdict import explains, name, pictures_hold, verdict
from cctapp.shortcuts import suspects
from cctlib.data.splits import sample
from cctlib.explain.occlusion import Occlusion
from cctlib.training import Job

EXAMPLES = 3  # right answers, and as many wrong ones
MOST_LISTED = 200  # files or rows for each notice
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cctapp.report", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def page(
    result: Any,
    job: Job,
    hidden: tuple[Tensor, Occlusion],
    head: str,
) -> str:
    """Render the report of what `cctlib.train` returns.

    Args:
        hidden: the test photos whose regions were hidden, and what happened.
        head: HTML for the page's head, which is the one thing that is not escaped.
    """
    model, data = result.model, result.data
    train, validation, test = data.splits
    gallery = Gallery(job, model)
    looks, parts = gallery.looks() if explains(result) else ({}, {})
    known = torch.cat([train, validation])
    doubts = mislabelled(summaries_of(job, known), data.labels[known])
    sure, answers = model.probabilities(logits_of(job, test)).max(1)
    right = answers == data.labels[test]
    return TEMPLATES.get_template("report.html.jinja").render(
        head=head,
        title=tidy(result.file.name),
        result=result,
        summary=summary,
        gallery=gallery,
        name=name,
        verdict=verdict(result),
        pictures_hold=pictures_hold(result),
        origin=Origin.of(model),
        searched=suspects.MOST,
        pasted=suspects.PASTED,
        looks=looks,
        parts=parts,
        confusions=_confusions(test, data.labels[test], answers),
        doubts=[(int(known[place]), likelier) for place, likelier in doubts],
        calibration=summary.calibration(sure, right),
        deferral=summary.deferral(sure, right),
        unfamiliar=int(model.confidence.unfamiliar(summaries_of(job, test)).sum()),
        hidden=gallery.hidden(*hidden),
        examples=[*_examples(result, gallery)] if explains(result) else [],
        read=data.describe(MOST_LISTED).splitlines(),
    )


def _confusions(
    test: Tensor, labels: Tensor, answers: Tensor
) -> list[tuple[tuple[int, int], list[int]]]:
    """Return the test photos of the commonest pairs of a true class and a wrong answer."""
    photos = defaultdict(list)
    for index, label, answer in zip(test.tolist(), labels.tolist(), answers.tolist(), strict=True):
        if label != answer:
            photos[label, answer].append(index)
    return sorted(photos.items(), key=lambda pair: -len(pair[1]))[:8]


def _examples(result: Any, gallery: Gallery) -> Iterator[dict[str, Any]]:
    """Yield some right answers and some wrong ones, drawn at random."""
    data = result.data
    right = result.record.answers("class_right")
    for outcome, chosen in {"Right": right, "Wrong": ~right}.items():
        for index in sample(data.splits.test[chosen], EXAMPLES).tolist():
            shown = gallery.explained(index)
            about = {"outcome": outcome, "truth": result.model.names.classes[data.labels[index]]}
            if isinstance(shown, GroundedExplanation):
                yield about | gallery.decision(index, shown) | {"figure": None}
            elif gallery.shows_photos:
                from cctlib.explain.style import render  # loads Matplotlib

                figure = base64.b64encode(render(shown.figure(), "jpeg", 110)).decode()
                yield about | {
                    "photo": gallery.photo(index),
                    "figure": f"data:image/jpeg;base64,{figure}",
                }
