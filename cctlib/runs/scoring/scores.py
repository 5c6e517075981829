"""Everything that is measured of a model on a set of images: scores, concept quality, audit."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from cctlib.models.backbones import Tokens
from cctlib.models.classifier import LinearOutput
from cctlib.models.grounded_output import PartsOutput
from cctlib.models.losses import concept_loss
from cctlib.models.output import HeadOutput
from cctlib.rivals.constraint import satisfied
from cctlib.runs.scoring.interventions import audit
from cctlib.runs.scoring.latent import Survey
from cctlib.runs.scoring.placement import Placement, part_nmi
from cctlib.runs.scoring.values import Values
from cctlib.runs.scoring.votes import votes_of
from cctlib.training.batches import Batch
from cctlib.training.evaluate import Meter, can_judge, concept_right
from cctlib.training.job import Job

KEPT_VALUES = 2**26  # tokens are kept for the audit's passes up to this many numbers


class Scores(NamedTuple):
    metrics: dict[str, float]
    curves: dict[str, dict[int, float]]
    answers: dict[str, Tensor]  # for each image
    rankings: dict[str, Tensor]  # latent concepts only


@torch.no_grad()
def score(job: Job, ids: Tensor) -> Scores:
    model, data = job.model.eval(), job.data
    patches = job.cache.shape[1] - 1 if model.head.needs_patches else 0
    small = len(ids) * (1 + patches) * model.backbone.dim <= KEPT_VALUES
    kept = [_encoded(job, batch) for batch in job.in_order(ids)] if small else None

    def batches() -> Iterable[Batch]:
        return kept or job.in_order(ids)

    meter, predictions, scores = Meter(), [], []
    placement, survey = Placement(job.cache.grid), Survey()
    values = Values(data) if job.names.global_concepts and data.concepts[ids].nansum() else None
    unscored = _ticks_only(data.concepts[ids])
    slots = []
    latent = job.spec.head.latent_concepts
    for batch in batches():
        tokens = model.tokens(batch.inputs)
        output = model(tokens)
        meter.add(output, batch, concept_loss(output, batch.labels))
        predictions.append(output.logits.argmax(1).cpu())
        if output.concept_scores is not None:
            scores.append(output.concept_scores.cpu())
        if values:
            marks = batch.targets["global"].cpu().masked_fill(unscored, torch.nan)
            values.add(output, marks, batch.labels.cpu())
        if isinstance(output, PartsOutput):
            survey.add_parts(output, tokens.summary)
            slots.append(output.regions.argmax(-1).clamp(max=latent).cpu())
        elif isinstance(output, HeadOutput) and latent:
            survey.add(output.streams["spatial"], tokens.summary)
        elif not isinstance(output, LinearOutput):
            placement.add(output, batch.targets)

    labels, prediction = data.labels[ids], torch.cat(predictions)
    answers = {"prediction": prediction, "class_right": prediction == labels}
    result = Scores(meter.means() | placement.metrics(), {}, answers, {})
    shown, targets = (torch.cat(scores), data.concepts[ids]) if scores else (None, None)
    class_of = data.class_of_concept if scores else None
    if targets is not None and shown is not None:
        answers["top_concept"] = shown.argmax(1)
        answers["concept_right"] = concept_right(shown, targets)
        by_wrong_concept = answers["class_right"] & ~answers["concept_right"]
        if (annotated := judged(shown, targets)).any():
            result.metrics["concept_accuracy"] = percent(answers["concept_right"][annotated])
            result.metrics["right_class_wrong_concept"] = percent(by_wrong_concept[annotated])
        else:
            result.metrics.pop("concept_accuracy", None)
        if not targets.nansum():  # no concept could be given
            targets = None
    if class_of is not None and shown is not None:
        obeys = satisfied(shown, prediction, class_of)
        result.metrics["constraint_satisfied"] = percent(obeys)
        result.metrics["top_concept_in_class"] = percent(class_of[shown.argmax(1)] == prediction)
        agrees = class_of[answers["top_concept"]] == labels
        result.metrics["class_of_top_concept_accuracy"] = percent(agrees)
    if votes_of(output):
        audited = audit(lambda: (model(b.inputs) for b in batches()), labels, targets, class_of)
        result.metrics.update(audited.metrics)
        result.curves.update(audited.curves)
    if values:
        result.metrics.update(values.metrics())
        result.curves.update(values.curves())
    if slots and data.located:
        points = job.batches.points(ids)
        result.metrics["part_nmi"] = part_nmi(torch.cat(slots), points, job.cache.grid)
    if latent and isinstance(output, HeadOutput | PartsOutput):
        found = survey.findings(labels)
        result.metrics.update(found.metrics)
        result.curves.update(found.curves)
        result.rankings.update(found.rankings)
    return result


def _ticks_only(targets: Tensor) -> Tensor:
    """Flags each concept that has only ticks and gaps. To claim it is never wrong."""
    return targets.isnan().any(0) & ~(targets == 0).any(0)


def judged(shown: Tensor, targets: Tensor) -> Tensor:
    """Whether each image's top concept can be judged."""
    return can_judge(shown, targets.masked_fill(_ticks_only(targets), torch.nan))


def _encoded(job: Job, batch: Batch) -> Batch:
    """The batch with tokens in place of images, so that the backbone runs once."""
    summary, patches = job.model.tokens(batch.inputs)
    patches = patches if job.model.head.needs_patches else patches[:, :0, :0]
    return batch._replace(inputs=Tokens(summary.clone(), patches.clone()))


def percent(flags: Tensor) -> float:
    return 100 * flags.double().mean().item()
