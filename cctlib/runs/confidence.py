"""How sure a model may be of its answer, and whether a photo is like those that it knows."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.data.base import OWN
from cctlib.training.job import Job

TEMPERATURES = torch.logspace(-1.5, 1.5, 241)
FLAGGED = 0.05  # the share of ordinary photos that may be called unfamiliar


@dataclass(frozen=True, eq=False)
class Confidence:
    temperature: float  # divides the logits
    means: Tensor  # (classes or more, dim): the summary tokens' mean directions
    least: float  # the cosine to the nearest of them, under which a photo is unfamiliar

    def unfamiliar(self, summaries: Tensor) -> Tensor:
        return nearness(summaries, self.means) < self.least

    def state(self) -> dict[str, Tensor]:
        numbers = torch.tensor([self.temperature, self.least], dtype=torch.float64)
        return {"confidence": numbers, "familiar": self.means.half()}

    @classmethod
    def taken_from(cls, state: dict[str, Tensor]) -> "Confidence | None":
        if "confidence" not in state:
            return None
        temperature, least = state.pop("confidence").tolist()
        return cls(temperature, state.pop("familiar").float(), least)


def nearness(summaries: Tensor, means: Tensor) -> Tensor:
    return (F.normalize(summaries.cpu().float(), dim=1) @ means.T).amax(1)


def temperature_for(logits: Tensor, labels: Tensor) -> float:
    """With Platt's smoothed targets, or a few images that are all right would give certainty."""
    doubt = 1 / (len(labels) + 2)
    losses = [F.cross_entropy(logits / t, labels, label_smoothing=doubt) for t in TEMPERATURES]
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


@torch.no_grad()
def logits_of(job: Job, ids: Tensor) -> Tensor:
    return torch.cat([job.model.eval()(batch.inputs).logits.cpu() for batch in job.in_order(ids)])


def calibrated(job: Job) -> Confidence | None:
    """For a grounded model, and for any model of a user's folder."""
    if not job.grounded and job.data.name != OWN:
        return None
    held = job.splits.validation
    temperature = temperature_for(logits_of(job, held), job.data.labels[held])
    units = F.normalize(summaries_of(job, job.examples), dim=1)
    labels = job.data.labels[job.examples]
    sums = torch.zeros(len(job.names.classes), units.shape[1]).index_add(0, labels, units)
    means = F.normalize(sums, dim=1).half().float()  # as they will be saved
    ordinary = nearness(summaries_of(job, held), means)
    if job.frozen:  # then a training image is as good as new, once it is left out of its mean
        own = F.cosine_similarity(units, sums[labels] - units)
        ordinary = torch.cat(
            [ordinary, (units @ means.T).scatter(1, labels[:, None], own[:, None]).amax(1)]
        )
    rank = max(math.floor(FLAGGED * (len(ordinary) + 1)), 1)
    return Confidence(temperature, means, ordinary.kthvalue(rank).values.item())
