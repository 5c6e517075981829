"""The audit as a call, on a trained model or on a head of your own."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from cctlib.data.base import ImageSet, class_of_concept, data_for
from cctlib.data.splits import sample
from cctlib.errors import InputError
from cctlib.explain.audit_table import audit_table, commonest
from cctlib.explain.occlusion import occlusion
from cctlib.models.classifier import as_output
from cctlib.models.evidence import Evidence, PlainOutput
from cctlib.models.output import Output
from cctlib.runs.loading import load
from cctlib.runs.record import with_points
from cctlib.runs.scoring import interventions
from cctlib.runs.scoring.base import Scores, percent
from cctlib.runs.scoring.scores import plain_scores, score
from cctlib.runs.scoring.votes import Presences, Votes, votes_of
from cctlib.runs.trained import TrainedModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BATCH = 64
NOT_A_HEAD = (
    "The audit needs a head that is called as head(summary, patches), and shows how its concepts "
    "vote: a ConceptHead, or a module that returns a HeadOutput or an Evidence. For any other "
    "model, call cctlib.audit_functions."
)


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

    def table(self) -> tuple[pd.DataFrame, str]:
        return audit_table(with_points(self.metrics, self.curves), self.labels.numpy())

    def row(self, model: str, **columns: object) -> pd.DataFrame:
        """Return one row with the columns of `cctlib.results()`, for `pandas.concat`."""
        about = {"model": model, "evaluate": "test", "test_images": len(self.labels)} | columns
        return pd.DataFrame(about | with_points(self.metrics, self.curves), pd.Index([model]))

    def figure(self) -> "Figure":
        from cctlib.explain.audit_curves import audit_figure  # loads Matplotlib

        return audit_figure(self.curves)

    def __repr__(self) -> str:
        rows, caption = self.table()
        return f"{rows.round(2).to_string(index=False)}\n{caption}"

    def _repr_html_(self) -> str:
        rows, caption = self.table()
        return f"{rows.round(2).to_html(index=False)}<p>{caption}</p>"


def agreement(runs: Sequence[Any], name: str = "top_concept") -> float:
    """Return how often two runs give an image the same `top_concept` or `prediction`.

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
    measured: bool = False,
) -> Audit:
    """Score a model on the test images, and test whether its attention carries its decisions.

    Args:
        model: a trained model, or whatever `load` takes.
        data: in place of the data set that it was trained on; the names must be the same.
        images: audit a fixed random sample of this size, in place of all of them.
        pixels: also test this many of them in pixels, by hiding each region in turn. A model with
            no regions, decisions or spatial attention is tested by its gradient.
        measured: test the model's measured votes in pixels, in place of its own explanation.
    """
    if not isinstance(model, TrainedModel | str | Path):
        raise InputError(
            "Give a trained model, a path or a shipped name. For a head, use audit_head."
        )
    model = model if isinstance(model, TrainedModel) else load(model)
    for name, count in {"images": images, "pixels": pixels}.items():
        if count is not None and (not isinstance(count, int) or count < 2):
            raise InputError(f"{name} must be a whole number, 2 or more, not {count!r}.")
    data, ids = data_for(model.spec.data, data).unseen_by(model)
    ids = ids[data.labels[ids] < len(model.names.classes)]
    job = model.serving(data, ids)
    if job.names.model_dump(mode="json") != (
        model.origin.get("names") or model.names.model_dump(mode="json")
    ):
        raise InputError(
            f"The classes or concepts of {job.data.name} are not the model's. Audit it on data "
            "with the names, in the order, of model.names."
        )
    if measured and not pixels:
        raise InputError("Measured votes are tested in pixels. Give a number of images as pixels.")
    if not (pixels or model.spec.head.measured or votes_of(next(job.outputs(ids[:1])))):
        raise InputError(
            f"A {model.spec.model} model has no attention to audit. Audit a CT, a CCT, or a "
            "prototype or concept method."
        )
    if images is None:
        job.extract(ids)
    else:
        ids = sample(ids, images)
    scores = score(job, ids)
    if pixels:
        inputs = (job.cache.transform(job.data.image(n)) for n in sample(ids, pixels).tolist())
        scores.metrics.update(occlusion(model.network, inputs, measured).metrics())
    return Audit(scores, job.data.labels[ids])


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
    device = next(head.parameters(), summary).device
    tokens = [summary, patches] if mask is None else [summary, patches, mask]
    try:
        inspect.signature(head.forward).bind(*tokens)
    except TypeError:
        raise InputError(NOT_A_HEAD) from None

    def batches() -> Iterator[tuple[Output, Votes]]:
        for start in range(0, len(summary), BATCH):
            rows = [None if x is None else x[start : start + BATCH].to(device) for x in tokens]
            output = as_output(head(*rows), 0 if concepts is None else np.shape(concepts)[-1])
            votes = votes_of(output)
            if not votes:
                raise InputError(NOT_A_HEAD)
            yield output, votes

    was_training = head.training
    head.eval()
    try:
        return _audited(batches, labels, concepts)
    finally:
        head.train(was_training)


@torch.no_grad()
def audit_functions(
    encode: Callable[[Any], Tensor],
    classify: Callable[[Tensor, Any], Tensor],
    inputs: Any,
    labels: Tensor,
    concepts: Tensor | None = None,
) -> Audit:
    """Audit any concept model, from any library. Put it in evaluation mode first.

    Args:
        encode: from a batch of inputs to the concepts' values (batch, concepts), from 0 to 1.
        classify: from such values, which the audit edits, and the same inputs to the logits.
        inputs: for all the images; anything that can be sliced into batches.
        labels: each image's class.
        concepts: (images, concepts), 0 or 1, if they are known.
    """

    def batches() -> Iterator[tuple[Output, Votes]]:
        for start in range(0, len(inputs), BATCH):
            votes = _Functions(encode, classify, inputs[start : start + BATCH])
            yield PlainOutput(votes.logits, concept_scores=votes.gamma[:, 0]), votes

    found = _audited(batches, labels, concepts)
    rounded = torch.cat([votes.predict(votes.gamma.round()) for _, votes in batches()])
    found.metrics["rounded_concepts_accuracy"] = percent(rounded == found.labels)
    chance = commonest(found.labels.numpy())
    lead = found.metrics["accuracy"] - chance
    if lead > 0:
        kept = found.metrics["swapped_attention_accuracy"] - chance
        found.metrics["leakage"] = 100 * max(kept, 0) / lead
    return found


class _Functions(Presences):
    """One batch of a model whose logits need not be linear in its concepts."""

    def __init__(self, encode: Callable[..., Any], classify: Callable[..., Any], inputs: Any):
        values = torch.as_tensor(encode(inputs))
        self.answer = lambda edited: torch.as_tensor(classify(edited.to(values), inputs)).cpu()
        self.logits = self.answer(values)
        if values.ndim != 2 or self.logits.ndim != 2 or self.logits.shape[1] < 2:
            raise InputError(
                "encode must give (batch, concepts), and classify a logit for each of two or more "
                f"classes. They gave {tuple(values.shape)} and {tuple(self.logits.shape)}."
            )
        super().__init__(Evidence(values.float(), self.logits[:0]))

    def sums(self) -> tuple[Tensor, ...]:
        return ()  # it has no votes to average

    def predict(self, gamma: Tensor, means: Sequence[Tensor] = ()) -> Tensor:
        trials = gamma.reshape(len(gamma), -1, gamma.shape[-1]).unbind(1)
        answers = [self.answer(values).argmax(1) for values in trials]
        return torch.stack(answers, 1).view(gamma.shape[:-2])


def _audited(
    batches: Callable[[], Iterator[tuple[Output, Votes]]], labels: Tensor, concepts: Tensor | None
) -> Audit:
    labels = torch.as_tensor(labels).cpu()
    concepts = None if concepts is None else torch.as_tensor(concepts).float().cpu()
    found = [(output.logits.cpu(), output.concept_scores) for output, _ in batches()]
    logits = torch.cat([each for each, _ in found] or [torch.empty(0, 1)])
    count, classes = logits.shape
    if count < 2 or labels.shape != (count,) or not ((labels >= 0) & (labels < classes)).all():
        raise InputError(
            f"Give two or more images, and for each a label from 0 to {classes - 1}. There are "
            f"{count} images, and the labels have the shape {tuple(labels.shape)}."
        )
    shown = [each.cpu() for _, each in found if each is not None]
    if concepts is not None and (not shown or concepts.shape != (count, shown[0].shape[1])):
        raise InputError(
            f"concepts has the shape {tuple(concepts.shape)}. It needs a row for each image, and a "
            "column for each of the head's global concepts."
        )
    labels = labels.long()
    scores = plain_scores(logits.argmax(1), labels, shown, concepts)
    class_of = None if concepts is None else class_of_concept(concepts, labels, classes)
    tested = interventions.audit(lambda: (x for _, x in batches()), labels, concepts, class_of)
    scores.metrics.update(tested.metrics)
    return Audit(scores._replace(curves=tested.curves), labels)
