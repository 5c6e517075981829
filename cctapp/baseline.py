"""The linear probe: what a competent user would fit on the same features, with no concepts."""

import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.preprocessing import scale
from torch import Tensor

from cctapp.splits import folds_of

STRENGTHS = (0.003, 0.03, 0.3, 3.0, 30.0)  # scikit-learn's C, on standardised features
MOST_CLASSES = 50  # on which the strength is chosen
CLEARLY = 0.5  # how far another class's ridge score, near -1 or 1, must be above the label's


def probe(features: Tensor, labels: Tensor, groups: Tensor, train: Tensor, test: Tensor) -> Tensor:
    """Return the answers for `test` of a logistic regression with a cross-validated strength."""
    centred = features - features[train].mean(0)
    inputs = (centred / centred[train].std(0).clamp(min=1e-6)).double().numpy()
    classes = labels.numpy()
    chosen = torch.randperm(classes.max() + 1, generator=torch.Generator().manual_seed(0))
    some = train[torch.isin(labels[train], chosen[:MOST_CLASSES])]
    weights = 1 / np.bincount(classes[train], minlength=len(chosen)).clip(1)
    losses = np.zeros(len(STRENGTHS))
    with warnings.catch_warnings(action="ignore"):  # of many classes, and of slow convergence
        for inner, held in folds_of(some, labels, groups, 3):
            known = held[torch.isin(labels[held], labels[inner])].numpy()
            model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=200)
            usable = len(known) and len(labels[inner].unique()) > 1
            for n, strength in enumerate(STRENGTHS if usable else ()):
                model.set_params(C=strength).fit(inputs[inner.numpy()], classes[inner.numpy()])
                own = model.classes_ == classes[known, None]
                right = model.predict_proba(inputs[known])[own].clip(1e-9)
                losses[n] -= weights[classes[known]] @ np.log(right)
        best = STRENGTHS[losses.argmin()]
        model = LogisticRegression(C=best, class_weight="balanced", max_iter=500)
        model.fit(inputs[train.numpy()], classes[train.numpy()])
    return torch.from_numpy(model.predict(inputs[test.numpy()]))


def mislabelled(features: Tensor, labels: Tensor) -> list[tuple[int, int]]:
    """Find the images that a ridge classifier, fitted on all the others, gives another class.

    Returns each one's position and that class, the clearest first.
    """
    ridge = RidgeClassifierCV([features.shape[1]], scoring="accuracy", store_cv_results=True)
    with warnings.catch_warnings(action="ignore"):  # of many classes
        scores = ridge.fit(scale(features.double().numpy()), labels.numpy()).cv_results_[..., 0]
    scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
    gaps = scores.max(1) - scores[ridge.classes_ == labels.numpy()[:, None]]
    doubtful = np.argsort(-gaps)[: (gaps > CLEARLY).sum()]
    return [(int(n), int(ridge.classes_[scores[n].argmax()])) for n in doubtful]
