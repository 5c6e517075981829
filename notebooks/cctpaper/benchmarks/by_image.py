"""Do CUB's models say which attributes are in this photo, or only what its class usually has?"""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from torch import Tensor

import cctlib
from cctlib.data import ImageSet
from cctlib.models import HeadOutput, Output
from cctlib.runs import Runner, TrainedModel
from cctlib.training import Job
from cctpaper.benchmarks.record import Row
from cctpaper.datasets import catalog
from cctpaper.stats import Estimate, estimate

MODELS = ("ct", "cct-sa", "cct-grounded")
SETTINGS = {"class": "", "image": "by-image"}  # by whose labels a model was trained


def by_image(runner: Runner) -> list[Row]:
    """Score each model's first seed on the crowd's labels of the test photos."""
    truth = catalog.load("cub", by_image=True).all_global
    rows = [_probe(truth)]
    for labelled_by, setting in SETTINGS.items():
        for spec in cctlib.recipe("cub").specs(setting=setting, seeds=[0], models=MODELS):
            model = runner.model(runner.run(spec))
            about = {"model": spec.model, "labelled_by": labelled_by, "seed": spec.seed}
            rows.append(about | _model(model, truth))
    return rows


def _model(model: TrainedModel, truth: ImageSet) -> Row:
    """Score what a model shows, and two baselines that recite the classes' usual attributes.

    One recites the predicted class's. The other weights every class's by its probability.
    """
    job = Job(model.spec, model=model.network)
    test = job.splits.test
    job.extract(test)
    shown = []
    logits = []
    for output in job.outputs(test):
        shown.append(shown_concepts(output))
        logits.append(output.logits)
    probabilities = model.probabilities(torch.cat(logits))
    trained_on = catalog.load("cub", by_image=model.spec.data.by_image).all_global
    usual = usual_attributes(trained_on, job.splits.train)
    return (
        _aucs("model", torch.cat(shown), truth, test)
        | _aucs("usual", usual[probabilities.argmax(1)], truth, test)
        | _aucs("weighted", probabilities @ usual, truth, test)
    )


def _probe(truth: ImageSet) -> Row:
    """Score a ridge regression on the summary token, which is trained for this task alone."""
    job = Job(cctlib.recipe("cub").spec("linear", setting="by-image"))
    train = job.splits.train
    labelled = train[truth.concepts[train].isfinite().all(1)]
    test = job.splits.test
    job.extract(torch.cat([labelled, test]))
    probe = RidgeCV(np.logspace(0, 6, 13))
    probe.fit(job.cache.read(labelled, patches=False).summary, truth.concepts[labelled])
    scores = probe.predict(job.cache.read(test, patches=False).summary)
    about: Row = {"model": "linear", "labelled_by": "image", "seed": 0}
    return about | _aucs("model", torch.from_numpy(scores), truth, test)


def _aucs(name: str, scores: Tensor, truth: ImageSet, test: Tensor) -> Row:
    present = truth.concepts[test]
    within = auc_within_classes(present, scores, truth.labels[test])
    return {
        f"{name}_auc": 100 * roc_auc_score(present, scores),
        f"{name}_auc_within_class_mean": 100 * within.mean,
        f"{name}_auc_within_class_ci95": 100 * within.ci95,
    }


def shown_concepts(output: Output) -> Tensor:
    """Return how strongly an explanation shows each concept: (images, global and spatial ones).

    For attention, that is its peak over the patches, as in the paper's figures.
    """
    if not isinstance(output, HeadOutput):
        return output.concept_scores
    peaks = [attention.mean(1).amax(1) for attention in output.attention.values()]
    return torch.cat(peaks, 1)


def usual_attributes(data: ImageSet, train: Tensor) -> Tensor:
    """Return the share of each class's labelled training images that have each attribute."""
    labels = data.labels[train]
    concepts = data.concepts[train]
    return torch.stack([concepts[labels == label].nanmean(0) for label in labels.unique()])


def auc_within_classes(present: Tensor, scores: Tensor, classes: Tensor) -> Estimate:
    """Return the chance that a photo with an attribute outscores one of its class without it.

    A tie counts half. Each class has the mean of the attributes for which it has photos of both
    kinds, and the interval is over the classes.
    """
    aucs = []
    for label in classes.unique():
        has = present[classes == label]  # (photos, attributes)
        own = scores[classes == label]
        pairs = has[:, None] * (1 - has[None])  # the first photo has it, and the second does not
        wins = (1 + (own[:, None] - own[None]).sign()) / 2
        by_attribute = (pairs * wins).sum((0, 1)) / pairs.sum((0, 1))
        aucs.append(by_attribute.nanmean().item())
    return estimate(aucs)
