"""Short rules over a model's concepts, one for each class, that say what the model does."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from cctapp.fitting import serving_job
from cctapp.origin import Origin
from cctlib.data import ImageSet, data_for
from cctlib.data.splits import sample
from cctlib.errors import InputError
from cctlib.runs import TrainedModel
from cctlib.training import Job, Names

MOST = 800  # training images that rules are found on, and as many test images
MOST_CLASSES = 200
Rule = tuple[tuple[int, bool], ...]  # each condition's concept, and whether it must be present


def rules(model: TrainedModel, data: ImageSet | None = None, conditions: int = 4) -> pd.DataFrame:
    """Find a rule of at most so many `conditions` for each class, on the training images.

    On held-out images, in percent: `coverage` is the share of the class's images that meet the
    rule; `precision` the share of those meeting it that are of the class; and `agreement` the share
    of all on which meeting it and the model's naming the class go together. A model from
    `cctlib train` keeps its rules, so it needs no `data`.
    """
    if not isinstance(conditions, int) or conditions < 1:
        raise InputError(f"conditions must be a whole number, 1 or more, not {conditions!r}.")
    found = pd.DataFrame(Origin.of(model).rules)
    if model.names.global_concepts and (data is not None or conditions != 4 or found.empty):
        data, test = data_for(model.spec.data, data).unseen_by(model)
        in_task = data.labels < len(model.names.classes)
        train = sample(in_task[: data.train_count].nonzero()[:, 0], MOST)
        test = sample(test[in_task[test]], MOST)
        job = serving_job(model, data, torch.cat([train, test]))
        found = rules_of(job, train, test, conditions)
    if found.empty:
        raise InputError("Rules need concepts that are yes or no. Train cct-grounded with a table.")
    return worded(found, model.names)


def worded(found: pd.DataFrame, names: Names) -> pd.DataFrame:
    """Put the rules of `rules_of` into words. They are kept as numbers, as names may change."""
    texts = [
        " AND ".join(("" if present else "NOT ") + names.global_concepts[n] for n, present in rule)
        for rule in found.rule
    ]
    classes = [names.classes[label] for label in found["class"]]
    found = found.astype({"precision": float, "coverage": float})
    return found.assign(**{"class": classes, "rule": texts})


def _decisions(job: Job, ids: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's concepts, and the model's answer."""
    concepts = []
    answers = []
    for output in job.outputs(ids):
        concepts.append(output.evidence.presence > 0.5)
        answers.append(output.logits.argmax(1))
    return torch.cat(concepts).cpu().numpy(), torch.cat(answers).cpu().numpy()


def rules_of(job: Job, train: Tensor, test: Tensor, conditions: int = 4) -> pd.DataFrame:
    """Find and score a rule for each class. There are none unless the concepts are yes or no."""
    output = next(job.outputs(train[:1]))
    if output.concept_scores is None or not output.evidence:
        return pd.DataFrame()
    known, answers = _decisions(job, sample(train, MOST))
    test = sample(test, MOST)
    held, said = _decisions(job, test)
    labels = job.data.labels[test].numpy()
    rows = []
    for label in np.unique(answers)[:MOST_CLASSES].tolist():
        rule = _best(known, answers == label, conditions)
        met = _meets(held, rule)
        own = labels == label
        shares = {"coverage": met[own], "precision": own[met], "agreement": met == (said == label)}
        scores = {name: 100 * float(x.mean()) if len(x) else None for name, x in shares.items()}
        rows.append({"class": label, "rule": rule} | scores)
    return pd.DataFrame(rows, dtype=object)


def _meets(concepts: np.ndarray, rule: Rule) -> np.ndarray:
    return (concepts[:, [n for n, _ in rule]] == [present for _, present in rule]).all(1)


def _best(concepts: np.ndarray, wanted: np.ndarray, conditions: int) -> Rule:
    """Choose, of the paths through a few shallow trees, the shortest that agrees most."""
    trees = [
        DecisionTreeClassifier(
            max_depth=conditions, class_weight=weights, max_features=share, random_state=n
        )
        for n, share in enumerate([1.0, 0.5, 0.5, 0.5])
        for weights in (None, "balanced")
    ]
    paths = {path for tree in trees for path in _paths(tree.fit(concepts, wanted).tree_)}

    def merit(rule: Rule) -> tuple[int, int, int, Rule]:
        agree = int((_meets(concepts, rule) == wanted).sum())
        return agree, -len(rule), sum(present for _, present in rule), rule

    return max(paths - {()} or paths, key=merit)


def _paths(tree: Any, node: int = 0, path: Rule = ()) -> Iterator[Rule]:
    yield path
    if tree.children_left[node] >= 0:
        concept = int(tree.feature[node])
        yield from _paths(tree, tree.children_left[node], (*path, (concept, False)))
        yield from _paths(tree, tree.children_right[node], (*path, (concept, True)))
