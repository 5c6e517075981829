"""How like each class's typical part an image's part is."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Likeness(nn.Module):
    """A cosine, along the axes on which a part varies much between classes and little within.

    It is linear discriminant analysis for each part, so it is fitted and not learned.
    """

    centre: Tensor  # (parts, dim)
    axes: Tensor  # (parts, dim, width)
    typical: Tensor  # (parts, width, classes), each of length 1

    def __init__(self, parts: int, dim: int, width: int, classes: int, shrinkage: float) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.register_buffer("centre", torch.zeros(parts, dim))
        self.register_buffer("axes", torch.eye(dim, width).repeat(parts, 1, 1))
        self.register_buffer("typical", F.normalize(torch.randn(parts, width, classes), dim=1))

    def forward(self, parts: Tensor) -> Tensor:
        """Score parts (batch, parts, dim) for each class, from -1 to 1: (batch, parts, classes)."""
        projected = (parts - self.centre).transpose(0, 1) @ self.axes
        return (F.normalize(projected, dim=-1) @ self.typical).transpose(0, 1)

    @torch.no_grad()
    def fit(self, batches: Iterable[tuple[Tensor, Tensor, Tensor]], balanced: bool = False) -> None:
        """Fit to the training images' parts, their presence, and the classes."""
        count, width, classes = self.typical.shape
        dim = self.centre.shape[1]
        seen = torch.zeros(count, classes, 1, dtype=torch.float64)
        sums = torch.zeros(count, classes, dim, dtype=torch.float64)
        squares = torch.zeros(count, dim, dim, dtype=torch.float64)
        for parts, presence, labels in batches:
            parts = parts.transpose(0, 1)
            weights = presence.T[..., None] + 1e-3  # so that no class lacks a part altogether
            seen.index_add_(1, labels.cpu(), weights.cpu().double())
            sums.index_add_(1, labels.cpu(), (weights * parts).cpu().double())
            squares += ((weights * parts).mT @ parts).cpu()
        total = seen.sum(1, keepdim=True)
        centre = sums.sum(1, keepdim=True) / total
        means = (sums - seen * centre) / seen.clamp(min=1e-12)
        spread = squares / total - centre.mT @ centre
        between = (seen * means).mT @ means / total
        white = self._whitening(spread - between)
        if balanced:  # or a common class would lie at the centre, and have no direction
            shift = means.mean(1, keepdim=True)
            centre, means = centre + shift, means - shift
            between = means.mT @ means / classes
        # With fewer classes than axes, the part's own variance picks the others.
        _, turn = torch.linalg.eigh(white.mT @ (between + 1e-4 * spread) @ white)
        axes = white @ turn[..., -width:]
        self.centre.copy_(centre[:, 0])
        self.axes.copy_(axes / axes.square().mean((1, 2), keepdim=True).sqrt())
        self.typical.copy_(F.normalize(means @ axes, dim=-1).mT)

    def _whitening(self, within: Tensor) -> Tensor:
        """Whiten the covariance within classes, shrunk towards a sphere, as images are few."""
        variance = within.diagonal(dim1=1, dim2=2).mean(1).clamp(min=0) + 1e-4
        eye = torch.eye(within.shape[1], dtype=within.dtype)
        shrunk = (1 - self.shrinkage) * within + self.shrinkage * variance[:, None, None] * eye
        # Not `inv`: MKL's LU of a batch fails or hangs once the number of threads has been set.
        return torch.linalg.solve_triangular(torch.linalg.cholesky(shrunk), eye, upper=False).mT
