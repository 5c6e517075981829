"""Centres, scales and whitens a frozen backbone's features."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cctlib.models.classifier import Classifier
from cctlib.training.batches import Batch

RIDGE = 0.05  # added to each eigenvalue, so that directions with no variance are not blown up


@torch.no_grad()
def standardise(model: Classifier, batches: Iterable[Batch], whiten: float = 0) -> None:
    """Set the model's `centre`, `scale` and `whitening` from some training images."""
    sums = torch.zeros(2, 3, model.backbone.dim, dtype=torch.float64)  # summary, patches; 1, x, x²
    summaries = []
    for batch in batches:
        both = model.eval().tokens(batch.inputs)
        summaries.append(both.summary.to("cpu", copy=True))
        for row, tokens in enumerate([both.summary, both.patches]):
            flat = tokens.flatten(0, -2).cpu().double()
            sums[row, 0] += len(flat)
            sums[row, 1:] += torch.stack([flat.sum(0), flat.square_().sum(0)])
    for row in range(2 if model.head.needs_patches else 1):
        mean, square = sums[row, 1:] / sums[row, 0]
        model.centre[row] = mean.float()
        model.scale[row] = (square - mean**2).clamp(min=1e-8).sqrt().float()
    if model.whitening is not None:
        scaled = (torch.cat(summaries) - model.centre[0].cpu()) / model.scale[0].cpu()
        model.whitening.copy_(whitening(scaled, whiten))


def whitening(centred: Tensor, strength: float) -> Tensor:
    """Return the ZCA matrix that takes each variance v to v ** (1 - strength), at a mean of 1.

    A head of several layers learns the strong directions first, and birds differ in the weak ones.
    """
    variances, axes = torch.linalg.eigh(centred.double().T @ centred.double() / len(centred))
    gains = (variances + RIDGE) ** (-strength / 2)
    gains /= (variances * gains**2).mean().clamp(min=1e-12).sqrt()
    return ((axes * gains) @ axes.T).float()
