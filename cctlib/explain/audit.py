"""The audit as a call, on a trained model or on a head of your own."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from cctlib.data.base import ImageSet, class_of_concept
from cctlib.data.photos import ImageFiles
from cctlib.errors import InputError
from cctlib.explain.occlusion import occlusion
from cctlib.models.classifier import LinearHead, Output, as_output
from cctlib.progress import warn
from cctlib.rivals.constraint import NestedRival
from cctlib.runs.saved import TrainedModel, load
from cctlib.runs.scoring import interventions
from cctlib.runs.scoring.scores import Scores, judged, percent, score
from cctlib.runs.scoring.votes import votes_of
from cctlib.training.evaluate import concept_right
from cctlib.training.job import Job

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cctlib.explain.text import Table

BATCH = 64
NOT_A_HEAD = (
    "The audit needs a head that is called as head(summary, patches), and shows how its concepts "
    "vote: a ConceptHead, or a module that returns a HeadOutput or an Evidence."
)


class Audited(Protocol):
    """A record, or the audit of a trained model."""

    @property
    def metrics(self) -> dict[str, float]: ...
    @property
    def curves(self) -> dict[str, dict[int, float]]: ...
    def answers(self, name: str) -> np.ndarray: ...


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """Has a record's `metrics`, `curves` and `answers`, and shows itself as a table."""

    scores: Scores
    labels: Tensor

    @property
    def metrics(self) -> dict[str, float]:
        return self.scores.metrics

    @property
    def curves(self) -> dict[str, dict[int, float]]:
        return self.scores.curves

    def answers(self, name: str) -> np.ndarray:
        return self.scores.answers[name].numpy()

    def table(self) -> "Table":
        from cctlib.explain.findings import audit_table  # pandas is slow to import

        return audit_table(self, self.labels.numpy())

    def figure(self) -> "Figure":
        from cctlib.explain.audit_curves import audit_figure  # loads Matplotlib

        return audit_figure(self)

    def __repr__(self) -> str:
        return self.table().plain()

    def _repr_markdown_(self) -> str:
        return self.table().markdown()


def agreement(runs: Sequence[Audited], name: str = "top_concept") -> float:
    """How often two runs give an image the same `top_concept` or `prediction`.

    In percent, and averaged over all pairs. Give records or audits of the same images.
    """
    answers = [run.answers(name) for run in runs]
    if len(answers) < 2 or len({len(each) for each in answers}) > 1:
        raise InputError("Agreement needs two or more runs, all scored on the same images.")
    return 100 * float(np.mean([a == b for a, b in combinations(answers, 2)]))


def audit(
    model: TrainedModel | str | Path,
    data: ImageSet | None = None,
    *,
    images: int | None = None,
    pixels: int | None = None,
) -> Audit:
    """Score a model on the test images, and test whether its attention carries its decisions.

    Args:
        model: a trained model, or whatever `load` takes.
        data: in place of the data set that it was trained on; the names must be the same.
        images: a fixed random sample of so many. All of them go through the feature cache.
        pixels: also test so many of them in pixels, by hiding what the explanation points to.
            That takes three more passes of the backbone. A linear model is tested by its gradient.
    """
    if not isinstance(model, TrainedModel | str | Path):
        raise InputError(
            "Give a trained model, a path or a shipped name. For a head, use audit_head."
        )
    model = model if isinstance(model, TrainedModel) else load(model)
    if isinstance(model.network.head, LinearHead | NestedRival) and not pixels:
        raise InputError(
            f"A {model.spec.model} model has no attention to audit. Audit a CT, a CCT, or a "
            "prototype or concept method."
        )
    for name, count in {"images": images, "pixels": pixels}.items():
        if count is not None and (not isinstance(count, int) or count < 2):
            raise InputError(f"{name} must be a whole number, 2 or more, not {count!r}.")
    untouched = {"validation": 1, "validation_per_class": None, "train_size": None}  # any size fits
    if data is not None and isinstance(data.images, ImageFiles) and model.levels:
        data = replace(data, images=data.images.under(model.levels))
    data = None if data is None else data.without(model.origin.dropped)
    job = Job(model.spec.update({"data": untouched}), data, model.network)
    if job.names not in (model.names, model.origin.names):
        raise InputError(
            f"The classes or concepts of {job.data.name} are not the model's. Audit it on data "
            "with the names, in the order, of model.names."
        )
    ids = _unseen(model, job.data, job.splits.test)
    if images is None:
        job.extract(ids)
    else:
        ids = _sample(ids, images)
    scores = score(job, ids)
    if pixels:
        inputs = (job.cache.transform(job.data.image(n)) for n in _sample(ids, pixels).tolist())
        scores.metrics.update(occlusion(model.network, inputs))
    return Audit(scores, job.data.labels[ids])


def _sample(ids: Tensor, count: int) -> Tensor:
    return ids[np.sort(np.random.RandomState(0).permutation(len(ids))[:count])]


def _unseen(model: TrainedModel, data: ImageSet, ids: Tensor) -> Tensor:
    """Those of a folder's test images that the model was not trained on."""
    if not isinstance(data.images, ImageFiles) or not data.images.contents:
        return ids
    if not model.trained_on:
        warn(
            "This model does not record its training images, so some of these test images may be "
            "among them, and its scores too high. Train it again, or audit it on new images."
        )
    seen = set(model.trained_on)
    unseen = ids[[data.images.contents[n] not in seen for n in ids.tolist()]]
    if len(unseen) < len(ids):
        told = f"The model was trained on {len(ids) - len(unseen)} of the {len(ids)} test images."
        if len(unseen) < 2:
            raise InputError(f"{told} Audit it on images that it has not seen.")
        warn(f"{told} They are left out.")
    return unseen


@torch.no_grad()
def audit_head(
    head: nn.Module,
    summary: Tensor,
    labels: Tensor,
    patches: Tensor | None = None,
    concepts: Tensor | None = None,
    mask: Tensor | None = None,
) -> Audit:
    """Audit a head on tokens from your own backbone.

    Args:
        head: a `ConceptHead`, or any module that returns a `HeadOutput` or an `Evidence`.
        summary, patches, mask: as the head takes them, for all the images.
        labels: each image's class.
        concepts: (images, global concepts), 0 or 1, if they are known.
    """
    if not isinstance(head, nn.Module):
        raise InputError(f"{NOT_A_HEAD} For a trained model, call cctlib.audit.")
    if not all(isinstance(x, Tensor) for x in (summary, patches, mask) if x is not None):
        raise InputError("Give the summary, patches and mask as torch tensors.")
    if summary is None:
        raise InputError("Give a summary, such as the mean of each image's tokens.")
    labels = torch.as_tensor(labels).cpu()
    concepts = None if concepts is None else torch.as_tensor(concepts).float().cpu()
    device = next(head.parameters(), summary).device

    def outputs() -> Iterator[Output]:
        for start in range(0, len(summary), BATCH):
            tokens = [summary, patches] if mask is None else [summary, patches, mask]
            rows = [None if x is None else x[start : start + BATCH].to(device) for x in tokens]
            yield _audited(head, rows, 0 if concepts is None else concepts.shape[-1])

    was_training = head.training
    head.eval()
    try:
        scores, class_of = _scored(outputs(), labels, concepts)
        tested = interventions.audit(outputs, labels.long(), concepts, class_of)
    finally:
        head.train(was_training)
    metrics = scores.metrics | tested.metrics
    return Audit(scores._replace(metrics=metrics, curves=tested.curves), labels.long())


def _audited(head: nn.Module, tokens: list[Tensor | None], concepts: int) -> Output:
    try:
        inspect.signature(head.forward).bind(*tokens)
    except TypeError:
        raise InputError(NOT_A_HEAD) from None
    output = as_output(head(*tokens), concepts)
    if votes_of(output) is None:
        raise InputError(NOT_A_HEAD)
    return output


def _scored(
    outputs: Iterator[Output], labels: Tensor, concepts: Tensor | None
) -> tuple[Scores, Tensor | None]:
    """The plain scores; and each concept's class, if the concepts nest in the classes."""
    found = [(out.logits.cpu(), out.concept_scores) for out in outputs]
    logits = torch.cat([each for each, _ in found] or [torch.empty(0, 1)])
    count, classes = logits.shape
    if count < 2 or labels.shape != (count,) or not ((labels >= 0) & (labels < classes)).all():
        raise InputError(
            f"Give two or more images, and for each a label from 0 to {classes - 1}. There are "
            f"{count} images, and the labels have the shape {tuple(labels.shape)}."
        )
    answers = {"prediction": logits.argmax(1), "class_right": logits.argmax(1) == labels}
    metrics = {"accuracy": percent(answers["class_right"])}
    scores = [each.cpu() for _, each in found if each is not None]
    shown = torch.cat(scores) if scores else None
    if shown is not None:
        answers["top_concept"] = shown.argmax(1)
    if concepts is None:
        return Scores(metrics, {}, answers, {}), None
    if shown is None or concepts.shape != shown.shape:
        raise InputError(
            f"concepts has the shape {tuple(concepts.shape)}. It needs a row for each image, and a "
            "column for each of the head's global concepts."
        )
    if (counted := judged(shown, concepts)).any():
        metrics["concept_accuracy"] = percent(concept_right(shown, concepts)[counted])
    return Scores(metrics, {}, answers, {}), class_of_concept(concepts, labels.long(), classes)
