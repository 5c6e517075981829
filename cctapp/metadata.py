"""Tests whether the files' metadata alone predicts the class, as when classes differ in source."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import hypergeom
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

FOLDS = 5
SIGNIFICANCE = 0.005  # for one property, over all the classes
# The balanced accuracy from which a property gives a class away. A photo's shape partly follows
# its subject, as a tall bird gets an upright photo, so it must say more before it counts.
BY_SHAPE = 80
BY_ENCODING = 65


class MetadataLeak(NamedTuple):
    properties: list[str]  # those that give some class away
    label: int  # the class that one of them gives away most clearly
    accuracy: float  # balanced, of telling that class from the others
    photos: int

    def headline(self) -> str:
        *others, last = self.properties
        if others:
            return f"the files' {', '.join(others)} and {last} give the class away"
        return f"the files' {last} gives the class away"

    def evidence(self) -> str:
        """Return a sentence with `{}` in place of the class's name."""
        return (
            "From such metadata alone, a decision tree tells {} from the rest with a balanced "
            f"accuracy of {self.accuracy:.0f}% on {self.photos:,} held-out photos, where guessing "
            "gives 50%, so the model may learn where a photo came from and not what it shows."
        )


def metadata_leak(facts: pd.DataFrame, labels: np.ndarray) -> MetadataLeak | None:
    """Try each property of the files in turn. `facts` has a row for each photo, with its group.

    A file's length in bytes is not tried: it follows what the photo shows.
    """
    # The photos of one subject count as one.
    photos = facts.assign(label=labels).drop_duplicates(["group", "label"])
    properties = {
        "size in pixels": (photos[["width", "height"]], BY_SHAPE),
        "aspect ratio": (photos.width / photos.height, BY_SHAPE),
        "format": (photos["format"], BY_ENCODING),
        "colour mode": (photos["mode"], BY_ENCODING),
        "JPEG quality": (photos.quantisation[photos.quantisation > 0], BY_ENCODING),
        "camera model": (photos.camera, BY_ENCODING),
    }
    leaks = []
    for name, (values, least) in properties.items():
        scores = _scores(pd.DataFrame(values), photos.loc[values.index])
        if scores.max() >= least:
            leaks.append(MetadataLeak([name], int(scores.idxmax()), scores.max(), len(values)))
    if not leaks:
        return None
    clearest = max(leaks, key=lambda leak: leak.accuracy)
    return clearest._replace(properties=[leak.properties[0] for leak in leaks])


def _scores(values: pd.DataFrame, photos: pd.DataFrame) -> pd.Series:
    """Return the balanced accuracy with which the values tell each class from the others in
    held-out groups, for those classes where chance does not explain it."""
    own = pd.get_dummies(photos.label)
    classes = own.shape[1]
    if len(values.drop_duplicates()) < 2 or classes < 2 or photos.group.nunique() < FOLDS:
        return pd.Series(dtype=float)
    tree = DecisionTreeClassifier(
        max_leaf_nodes=8, min_samples_leaf=3, class_weight="balanced", random_state=0
    )
    with warnings.catch_warnings(action="ignore"):  # of a class that some fold lacks
        probabilities = cross_val_predict(
            tree,
            pd.get_dummies(values),
            photos.label,
            groups=photos.group,
            cv=GroupKFold(FOLDS),
            method="predict_proba",
        )
    called = probabilities > 1 / classes
    hits = (own & called).sum()
    rejections = (~own & ~called).sum()
    balanced = 50 * (hits / own.sum() + rejections / (~own).sum())
    p_values = hypergeom.sf(hits - 1, len(own), own.sum(), called.sum(0))  # Fisher's exact test
    return balanced[p_values < SIGNIFICANCE / classes]
