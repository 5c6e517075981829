"""How sure a model may be of its answer, and whether a photo is like those that it knows."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.runs.calibration import logits_of as logits_of
from cctlib.runs.trained import Confidence
from cctlib.training import Job

FLAGGED = 0.05  # the share of ordinary photos that may be called unfamiliar


def calibration_error(probabilities: Tensor, labels: Tensor, bands: int = 10) -> float:
    """Compute the expected calibration error, over equal bands of probability, in points."""
    sure, answers = probabilities.max(1)
    band = (sure * bands).long().clamp(max=bands - 1)
    gaps = torch.zeros(bands).index_add(0, band, sure - (answers == labels).float())
    return 100 * gaps.abs().sum().item() / len(labels)


@torch.no_grad()
def summaries_of(job: Job, ids: Tensor) -> Tensor:
    """Return the backbone's summary token for each of these images."""
    model = job.model.eval()
    each = [model.tokens(batch.inputs).summary.to("cpu", copy=True) for batch in job.in_order(ids)]
    return torch.cat(each).float()


def confidence_of(job: Job) -> Confidence:
    """Fit the test for unfamiliar photos, so that it flags about `FLAGGED` of ordinary ones."""
    units = F.normalize(summaries_of(job, job.splits.train), dim=1)
    labels = job.data.labels[job.splits.train]
    sums = torch.zeros(len(job.names.classes), units.shape[1]).index_add(0, labels, units)
    means = F.normalize(sums, dim=1).half().float()  # as they will be saved
    rough = Confidence(means, 0)
    ordinary = rough.nearness(summaries_of(job, job.splits.validation))
    if job.frozen:  # then a training image is as good as new, once it is left out of its mean
        own = F.cosine_similarity(units, sums[labels] - units)
        nearest = (units @ means.T).scatter(1, labels[:, None], own[:, None]).amax(1)
        ordinary = torch.cat([ordinary, nearest])
    rank = max(math.floor(FLAGGED * (len(ordinary) + 1)), 1)
    return rough._replace(least=ordinary.kthvalue(rank).values.item())
