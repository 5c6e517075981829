"""Temperature scaling, which makes a model as sure of its answers as it is right."""

from bisect import bisect_left
from dataclasses import replace

import torch
from torch import Tensor

from cctlib.runs.trained import TrainedModel
from cctlib.training.job import Job

TEMPERATURES = torch.logspace(3, -3, 2001).tolist()  # from the least sure to the surest


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Find the temperature at which the answers' mean probability equals their accuracy.

    The images must be held out of the training. The accuracy follows Laplace's rule, which adds
    one right and one wrong answer, so a few images that are all right do not give certainty.
    """
    right = (logits.argmax(1) == labels).sum().item()
    accuracy = (right + 1) / (len(labels) + 2)

    def mean_probability(temperature: float) -> float:
        return (logits.float() / temperature).softmax(1).amax(1).mean().item()

    last = len(TEMPERATURES) - 1
    return TEMPERATURES[bisect_left(TEMPERATURES, accuracy, hi=last, key=mean_probability)]


def logits_of(job: Job, ids: Tensor) -> Tensor:
    """Compute the logits that the job's model gives these images."""
    return torch.cat([output.logits.cpu() for output in job.outputs(ids)])


def calibrated(model: TrainedModel, job: Job) -> TrainedModel:
    """Copy the model, with a temperature that is fitted on the job's validation images."""
    ids = job.splits.validation
    temperature = fit_temperature(logits_of(job, ids), job.data.labels[ids])
    return replace(model, temperature=temperature)
