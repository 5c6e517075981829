"""The model of `cctlib train` as a scikit-learn estimator."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from cctapp.calibration import logits_of
from cctapp.dataset import folder_of
from cctapp.defaults import GROUNDED, Training, spec_for
from cctapp.fitting import fitted, serving_job
from cctapp.groups import find_groups
from cctapp.images.photos import photos_in
from cctapp.images.pixels import Photo
from cctapp.reading import cells
from cctapp.reading.concepts import with_no_concept
from cctapp.reading.faults import Faults
from cctapp.reading.inspection import inspected
from cctapp.reading.options import Reading
from cctlib.errors import InputError
from cctlib.progress import warn
from cctlib.spec import Profile, merge
from cctlib.training import Job


class ConceptClassifier(ClassifierMixin, BaseEstimator):
    """An explainable image classifier. `X` is a list of paths, PIL images or arrays.

    Features are cached by each image's content, so they are extracted once across all folds.
    The parameters are those of `cctlib.train`; `parts` is the number that it finds with no
    concepts. After `fit`, `model_` is the trained model, which can be saved and exported.
    """

    def __init__(
        self,
        model: str = GROUNDED,
        *,
        regions: Literal["parts", "windows"] | None = None,
        isolate: bool | None = None,
        size: int | None = None,
        parts: int | None = None,
        epochs: int | None = None,
        seed: int = 0,
        profile: Profile = "laptop",
        changes: dict[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.regions = regions
        self.isolate = isolate
        self.size = size
        self.parts = parts
        self.epochs = epochs
        self.seed = seed
        self.profile = profile
        self.changes = changes

    def fit(self, X: Any, y: Any, concepts: pd.DataFrame | None = None, groups: Any = None) -> Self:
        """Train on all of the images.

        Args:
            concepts: a row for each image, with columns as in a wide concept table.
            groups: each image's subject. The folds that calibrate keep a subject's images together.
        """
        check_classification_targets(y)
        classes, labels = np.unique(np.asarray(y), return_inverse=True)
        photos, facts = _read(X)
        given = [x for x in (labels, concepts, groups) if x is not None]
        if len(classes) < 2 or any(len(each) != len(photos) for each in given):
            raise InputError(
                "Give two or more classes, and one label, row and group for each image."
            )
        facts = facts.assign(**{"class": labels, "split": "train"})
        subjects = pd.Series([] if groups is None else np.asarray(groups)).dropna()
        facts["group"] = find_groups(facts.astype({"class": str}), subjects, Faults())
        data = folder_of(facts, photos, _marks(concepts, facts))
        data = replace(data, class_names=tuple(map(str, classes)))

        options = self.get_params()
        changes = options.pop("changes") or {}
        parts = options.pop("parts")
        epochs = options.pop("epochs")
        if parts:
            changes = merge(changes, {"head": {"latent_concepts": parts}})
        if epochs is not None:
            changes = merge(changes, {"train": {"epochs": epochs}})
        spec = spec_for(data, Training.parse(options | {"changes": changes}, "these parameters"))
        job = Job(spec, data, splits=data.splits)
        model = fitted(job, data, data.splits.train).model
        self.model_ = replace(model, levels=data.images.levels, trained_on=tuple(data.contents))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        check_is_fitted(self)
        model = self.model_
        photos, facts = _read(X)
        data = folder_of(facts.assign(**{"class": "", "split": "test"}), photos, facts[[]])
        every = torch.arange(len(data))
        job = serving_job(model, data.read_as(model))
        return model.probabilities(logits_of(job, every).double()).numpy()

    def predict(self, X: Any) -> np.ndarray:
        answers = self.predict_proba(X).argmax(1)
        return self.classes_[answers]

    def explain(self, X: Any) -> Any:
        """Return an `Explanation` of one photo, or a list of them for a list of photos."""
        check_is_fitted(self)
        photos = _photos(X)
        shown = [self.model_.explain(photo) for photo in photos]
        one = len(photos) == 1 and (photos[0] is X or isinstance(X, str | os.PathLike))
        return shown[0] if one else shown


def _photos(X: Any) -> list[Photo]:
    if isinstance(X, pd.DataFrame) and X.shape[1] != 1:
        raise InputError("X is the images alone. Give the other columns to fit as concepts.")
    return photos_in([X.iloc[:, 0] if isinstance(X, pd.DataFrame) else X])


def _read(X: Any) -> tuple[list[Photo], pd.DataFrame]:
    photos: list[Photo] = [Path(x).expanduser() if isinstance(x, str) else x for x in _photos(X)]
    if not photos:
        raise InputError("There are no images in X.")
    names = [str(x) if isinstance(x, Path) else f"photo {n}" for n, x in enumerate(photos, 1)]
    facts = inspected(photos).assign(path=names)
    for bad in facts[facts.error != ""].itertuples():
        raise InputError(f"{bad.path}: {bad.error}")
    return photos, facts


def _marks(concepts: pd.DataFrame | None, facts: pd.DataFrame) -> pd.DataFrame:
    """Read the concept labels as a table's cells would be read."""
    marks = [facts[[]]]
    faults = Faults()
    for name, column in pd.DataFrame(concepts).reset_index(drop=True).items():
        values = column.astype(object).where(column.notna(), "").map(str)
        own = pd.DataFrame({"value": values, "x": "", "y": ""})
        kind, concept, _ = cells.read_concept(str(name), own, Reading(), faults)
        if kind in (cells.CATEGORIES, cells.YES_OR_NO):
            marks.append(concept)
        else:
            warn(f"The column {name!r} is passed over, as it holds {kind}.")
    faults.check()
    return with_no_concept(pd.concat(marks, axis=1))
