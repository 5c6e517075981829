"""The report: one HTML page that needs no other file."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
import torch
from torch import Tensor

from cctapp.baseline import mislabelled
from cctapp.calibration import logits_of, summaries_of
from cctapp.grounded.explanation import GroundedExplanation
from cctapp.origin import Origin
from cctapp.reading.words import tidy
from cctapp.report import summary
from cctapp.report.gallery import MOST_CLASSES, Gallery
from cctlib.explain.occlusion import Occlusion
from cctlib.training import Job

EXAMPLES = 3  # right answers, and as many wrong ones
MOST_DOUBTS = 12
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
    """The report of what `cctlib.train` returns.

    Args:
        hidden: the test photos whose regions were hidden, and what happened.
        head: HTML for the page's head, which is the one thing that is not escaped.
    """
    model, data = result.model, result.data
    train, validation, test = data.splits
    gallery = Gallery(job, model)
    explains = "uniform_attention_accuracy" in result.record.metrics
    looks, parts = gallery.looks() if explains else ({}, {})
    known = torch.cat([train, validation])
    doubts = mislabelled(summaries_of(job, known), data.labels[known])
    shares, labels = model.probabilities(logits_of(job, test)), data.labels[test]
    flagged = int(model.confidence.unfamiliar(summaries_of(job, test)).sum())
    tables = ("verdict", "accuracy", "reading", "audit", "by_class", "labelled", "columns", "rules")
    return TEMPLATES.get_template("report.html.jinja").render(
        {name: getattr(summary, name)(result) for name in tables},
        head=head,
        title=tidy(result.file.name),
        classes=model.names.classes,
        labels=data.labels.tolist(),
        gallery=gallery,
        metrics=result.record.metrics,
        changes=result.changes,
        origin=Origin.of(model),
        suspects=result.suspects,
        giveaways=data.giveaways(),
        looks=looks,
        parts=parts,
        most_classes=MOST_CLASSES,
        confusions=_confusions(test, labels, shares.argmax(1)),
        doubts=[(int(known[place]), likelier) for place, likelier in doubts],
        most_doubts=MOST_DOUBTS,
        calibration=summary.calibration(shares, labels, flagged),
        deferral=summary.deferral(shares, labels),
        hidden=gallery.hidden(*hidden),
        windows=model.spec.head.regions == "windows",
        hidden_count=len(hidden[0]),
        examples=_examples(result, gallery) if explains else [],
        read=data.describe(MOST_LISTED).splitlines(),
        skipped=data.skipped,
        settings=model.spec.model_dump_json(indent=1, exclude_defaults=True),
    )


def _confusions(
    test: Tensor, labels: Tensor, answers: Tensor
) -> list[tuple[tuple[int, int], list[int]]]:
    """For each true class and wrong answer, the test photos; the commonest first."""
    photos = defaultdict(list)
    for index, label, answer in zip(test.tolist(), labels.tolist(), answers.tolist(), strict=True):
        if label != answer:
            photos[label, answer].append(index)
    return sorted(photos.items(), key=lambda pair: -len(pair[1]))[:8]


def _examples(result: Any, gallery: Gallery) -> Iterator[dict[str, Any]]:
    data = result.data
    right = result.record.answers("class_right")
    for outcome, chosen in {"Right": right, "Wrong": ~right}.items():
        for position in np.random.RandomState(0).permutation(np.flatnonzero(chosen))[:EXAMPLES]:
            index = int(data.splits.test[position])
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
