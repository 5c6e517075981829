"""Turns the features of a photo or a region into logits, by linear discriminant analysis."""

import torch
from torch import Tensor, nn

AXES = 128  # along which novelty is measured against the regions' own variance
LEAD = 6  # logits by which a class's mean image leads the nearest other class, as a rule


class Discriminant(nn.Module):
    """A linear classifier, fitted in closed form with a shrunk covariance.

    With `novelty`, a region counts for more the less it is like the training regions. That lets
    one small defect outvote a large sound surface.
    """

    centre: Tensor  # this and the next standardise the features
    scale: Tensor
    axes: Tensor | None  # (features, AXES)
    usual: Tensor  # the median novelty
    origin: Tensor  # the mean of the classes' means
    weights: Tensor  # (features, classes)
    offsets: Tensor  # (classes,)
    means: Tensor  # (classes, features)

    def __init__(
        self, features: int, classes: int, shrinkage: float, novelty: bool, keep_means: bool = True
    ) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        for name in "centre", "origin":
            self.register_buffer(name, torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer(
            "axes", torch.zeros(features, min(AXES, features)) if novelty else None
        )
        self.register_buffer("usual", torch.ones(()))
        self.register_buffer("weights", torch.zeros(features, classes))
        self.register_buffer("offsets", torch.zeros(classes))
        self.register_buffer("means", torch.zeros(classes, features), persistent=keep_means)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.scale

    def weighted(self, features: Tensor) -> Tensor:
        units = self.standardised(features)
        if self.axes is None:
            return units
        gate = (self._novelty(units) / self.usual).square()[..., None]
        return units * gate / (1 + gate / 20)

    def _novelty(self, units: Tensor) -> Tensor:
        """Return Mahalanobis's distance, taking the variance off the `axes` to be the same."""
        assert self.axes is not None
        return units.square().sum(-1) - (units @ self.axes).square().sum(-1)

    def forward(self, features: Tensor) -> Tensor:
        """Turn features (..., features) into class scores (..., classes)."""
        return self.scores(self.weighted(features) - self.origin)

    def scores(self, centred: Tensor) -> Tensor:
        return centred @ self.weights + self.offsets

    @torch.no_grad()
    def standardise(self, sample: Tensor) -> None:
        """Set the features' centre and scale from some regions (regions, features)."""
        self.centre.copy_(sample.mean(0))
        self.scale.copy_(sample.std(0, correction=0).clamp(min=1e-4))
        if self.axes is not None:
            units = self.standardised(sample).cpu().double()
            variances, axes = torch.linalg.eigh(units.T @ units / len(units))
            kept = variances[-self.axes.shape[1] :].clamp(min=0)
            floor = kept[0] + 0.3
            self.axes.copy_(axes[:, -len(kept) :] * (1 - floor / (kept + 0.3)).sqrt())
            self.usual.copy_(self._novelty(self.standardised(sample)).median().clamp(min=1e-6))

    @torch.no_grad()
    def fit(self, images: Tensor, labels: Tensor) -> None:
        """Fit to each image's mean `weighted` region. Every class counts alike."""
        images, labels = images.cpu().double(), labels.cpu()
        classes, features = self.means.shape
        counts = labels.bincount(minlength=classes)
        means = images.new_zeros(classes, features).index_add(0, labels, images)
        means = means / counts.clamp(min=1)[:, None]
        residuals = images - means[labels]
        within = residuals.T @ residuals / len(images)
        shrinkage = max(self.shrinkage, features / (features + 2 * len(images)))
        sphere = (within.diag().mean() + 1e-6) * torch.eye(features)
        factor = torch.linalg.cholesky(within.lerp(sphere.double(), shrinkage))
        origin = means[counts > 0].mean(0)
        means = (means - origin) * (counts > 0)[:, None]
        weights = means.T.cholesky_solve(factor)
        logits = means @ weights - (means * weights.T).sum(1) / 2
        best, second = logits[counts > 0].topk(2).values.T
        gain = LEAD / (best - second).median().clamp(min=1e-6)
        self.origin.copy_(origin)
        self.means.copy_(means)
        self.weights.copy_(gain * weights)
        self.offsets.copy_((-gain * (means * weights.T).sum(1) / 2).where(counts > 0, -10 * LEAD))
