"""How sure a model may be of its answer, and whether a photo is like those that it knows."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.runs.trained import Confidence
from cctlib.training import Job

TEMPERATURES = torch.logspace(-1.5, 2, 141)
FLAGGED = 0.05  # the share of ordinary photos that may be called unfamiliar


def platt_targets(labels: Tensor, classes: int) -> Tensor:
    """(n + 1) / (n + 2) for an image whose class has n, and the rest for the other classes.

    Without that, a few images that are all right would give certainty.
    """
    doubt = 1 / (labels.bincount()[labels, None] + 2)
    return torch.where(F.one_hot(labels, classes) > 0, 1 - doubt, doubt / (classes - 1))


def temperature_for(logits: Tensor, labels: Tensor) -> float:
    """From held-out logits. Every class counts alike, as it does in the training.

    It minimises Brier's score. Under cross-entropy, smoothed targets would flatten every answer.
    """
    targets, weights = platt_targets(labels, logits.shape[1]), 1 / labels.bincount()[labels]
    losses = [((logits / t).softmax(1) - targets).square().sum(1) @ weights for t in TEMPERATURES]
    return TEMPERATURES[torch.stack(losses).argmin()].item()


def calibration_error(probabilities: Tensor, labels: Tensor, bands: int = 10) -> float:
    """The gap between confidence and accuracy in each band of confidence, weighted: percent."""
    sure, answers = probabilities.max(1)
    band = (sure * bands).long().clamp(max=bands - 1)
    gaps = torch.zeros(bands).index_add(0, band, sure - (answers == labels).float())
    return 100 * gaps.abs().sum().item() / len(labels)


@torch.no_grad()
def summaries_of(job: Job, ids: Tensor) -> Tensor:
    model = job.model.eval()
    each = [model.tokens(batch.inputs).summary.to("cpu", copy=True) for batch in job.in_order(ids)]
    return torch.cat(each).float()


def logits_of(job: Job, ids: Tensor) -> Tensor:
    return torch.cat([output.logits.cpu() for output in job.outputs(ids)])


def confidence_of(job: Job, held_logits: Tensor, held_labels: Tensor) -> Confidence:
    units = F.normalize(summaries_of(job, job.splits.train), dim=1)
    labels = job.data.labels[job.splits.train]
    sums = torch.zeros(len(job.names.classes), units.shape[1]).index_add(0, labels, units)
    means = F.normalize(sums, dim=1).half().float()  # as they will be saved
    rough = Confidence(temperature_for(held_logits, held_labels), means, 0)
    ordinary = rough.nearness(summaries_of(job, job.splits.validation))
    if job.frozen:  # then a training image is as good as new, once it is left out of its mean
        own = F.cosine_similarity(units, sums[labels] - units)
        nearest = (units @ means.T).scatter(1, labels[:, None], own[:, None]).amax(1)
        ordinary = torch.cat([ordinary, nearest])
    rank = max(math.floor(FLAGGED * (len(ordinary) + 1)), 1)
    return rough._replace(least=ordinary.kthvalue(rank).values.item())
