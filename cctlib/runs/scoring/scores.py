"""Everything that is measured of a model on a set of images: scores, concept quality, audit."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cctlib.runs.scoring.base import Measure, Scores, percent, ticks_only
from cctlib.runs.scoring.interventions import audit
from cctlib.runs.scoring.pointing import Pointing
from cctlib.runs.scoring.votes import votes_of
from cctlib.training.batches import Batch
from cctlib.training.evaluate import Meter, batch_totals, can_judge, concept_right
from cctlib.training.job import Job

KEPT_VALUES = 2**26  # tokens are kept for the audit's passes up to this many numbers


@torch.no_grad()
def score(job: Job, ids: Tensor) -> Scores:
    """Score and audit the job's model on these images."""
    model = job.model.eval()
    sample = job.cache.sample
    tokens = sample.patches if model.head.needs_patches else sample.summary
    fits_in_memory = len(ids) * tokens.numel() <= KEPT_VALUES
    kept = [_encoded(job, batch) for batch in job.in_order(ids)] if fits_in_memory else None

    def batches() -> Iterable[Batch]:
        return kept or (_encoded(job, batch) for batch in job.in_order(ids))

    kinds = dict.fromkeys([Pointing, *Measure.__subclasses__()])
    measures = [kind(job, ids) for kind in kinds if kind.applies(job, ids)]
    meter = Meter()
    predictions = []
    shown = []
    for batch in batches():
        output = model(batch.inputs)
        meter.add(batch_totals(output, batch))
        predictions.append(output.logits.argmax(1).cpu())
        if output.concept_scores is not None:
            shown.append(output.concept_scores.cpu())
        for measure in measures:
            measure.add(output, batch)

    labels = job.data.labels[ids]
    targets = job.data.concepts[ids] if shown else None
    scores = plain_scores(torch.cat(predictions), labels, shown, targets)
    scores.metrics.update({name: x for name, x in meter.means().items() if "accuracy" not in name})
    if votes_of(output):
        audited = audit(
            lambda: filter(None, (votes_of(model(batch.inputs)) for batch in batches())),
            labels,
            targets if targets is not None and targets.nansum() else None,
            job.data.class_of_concept if shown else None,
        )
        scores.metrics.update(audited.metrics)
        scores.curves.update(audited.curves)
    for measure in measures:
        measure.finish(scores)
    return scores


def plain_scores(
    predictions: Tensor, labels: Tensor, concept_scores: list[Tensor], targets: Tensor | None
) -> Scores:
    """Score the classes and the top concepts. The concepts' scores come batch by batch."""
    right = predictions == labels
    answers = {"prediction": predictions, "class_right": right}
    by_class = labels.bincount(right.double()) / labels.bincount()
    metrics = {"accuracy": percent(right), "balanced_accuracy": 100 * by_class.nanmean().item()}
    if concept_scores:
        shown = torch.cat(concept_scores)
        answers["top_concept"] = shown.argmax(1)
    if concept_scores and targets is not None:
        true = concept_right(shown, targets)
        answers["concept_right"] = true
        judged = can_judge(shown, targets.masked_fill(ticks_only(targets), torch.nan))
        if judged.any():
            metrics["concept_accuracy"] = percent(true[judged])
            metrics["right_class_wrong_concept"] = percent((right & ~true)[judged])
    return Scores(metrics, {}, answers, {})


def _encoded(job: Job, batch: Batch) -> Batch:
    """Return the batch with tokens in place of images, so that the backbone runs once."""
    tokens = job.model.tokens(batch.inputs)
    if not job.model.head.needs_patches:
        tokens = tokens._replace(patches=tokens.patches[:, :0, :0])
    return batch._replace(inputs=tokens.map(Tensor.clone))
