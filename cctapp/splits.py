"""Divides a folder's images into splits and folds, and keeps each group's images together.

Each group draws a number from 0 to 1 from its own pixels, and that number gives its split. So new
photos move an old one only when its class would otherwise have too many test images, or too few.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from cctlib.errors import InputError

SPLITS = ("train", "validation", "test")
TEST = 0.2  # the draws below this are for testing
VALIDATION = 0.1  # and the next so many for validation
WANTED = (0.17, 0.23)  # a class's share of test images
TOLERATED = (0.15, 0.26)  # the same, where its groups are too large for that


def assign_splits(manifest: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Draw the splits that are not given. Return the manifest in their order, and a note."""
    manifest = manifest.copy()
    notes = []
    if set(manifest.split) == {"train", "validation"}:
        manifest["split"] = manifest.split.replace("validation", "test")
        notes.append("No test set is given, so the validation images are the test set.")
    pool = manifest[manifest.split == "train"]
    pool = pool.assign(draw=pool.group.map(pool.groupby("group").digest.agg(_draw)))
    if "test" not in set(manifest.split):
        test = pool.index[pool.group.isin(_test_groups(pool))]
        if test.empty:
            raise InputError(
                "Each class is one group of images, so none can be held out. Add other subjects, "
                "or give --group-column another column, or none."
            )
        manifest.loc[test, "split"] = "test"
        pool = pool.drop(test)
        notes.append(f"About {TEST:.0%} of each class is held out as the test set.")
    if "validation" not in set(manifest.split):
        manifest.loc[_validation_images(pool), "split"] = "validation"
        notes.append(f"About {VALIDATION:.0%} of each class is held out as the validation set.")
    return in_split_order(manifest), " ".join(notes)


def in_split_order(manifest: pd.DataFrame) -> pd.DataFrame:
    return manifest.sort_values("split", key=lambda x: x.map(SPLITS.index), kind="stable")


def _draw(digests: pd.Series) -> float:
    """Turn a group's digests into a number from 0 to 1."""
    least = digests.min()
    if digests.nunique() > 1:  # the least of several would be a low draw
        least = hashlib.sha256(least.encode()).hexdigest()
    return int(least[:8], 16) / 2**32


def _test_groups(pool: pd.DataFrame) -> list[int]:
    """Choose the test set's groups. Only classes that share a group affect one another."""
    labels, groups = pd.factorize(pool["class"])[0], pd.factorize(pool.group)[0]
    members = coo_array((np.ones(len(pool)), (labels, groups)))
    _, families = connected_components(members @ members.T)
    chosen = []
    for _, family in pool.groupby(families[labels]):
        counts = family.groupby(["class", "group"]).size().unstack(fill_value=0)
        draws = family.groupby("group").draw.first()
        chosen += draws.index[_balanced(counts.to_numpy(), draws.to_numpy())].tolist()
    return chosen


def _balanced(counts: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Flag the groups to test on, from their images of each class (classes, groups).

    An integer program overrules as few draws as it can, and those nearest to `TEST` first.
    """
    sizes = counts.sum(1)
    drawn = draws < TEST
    least, most = _limits(sizes, WANTED)
    if np.all((least <= counts @ drawn) & (counts @ drawn <= most)):
        return drawn

    # Each aim is the least and most test images of a class, and the price of one outside these.
    weights = sizes.sum() / sizes
    aims = [
        (least, most, weights),
        (*_limits(sizes, TOLERATED), 30 * weights),
        (np.ones_like(sizes), sizes, 1000 * weights * sizes),
    ]
    least, most, prices = map(np.concatenate, zip(*aims, strict=True))
    # The variables are a flag for each group, then each aim's shortfall, then its excess.
    slack = np.eye(len(prices))
    tested = np.hstack([np.tile(counts, (len(aims), 1)), slack, -slack])
    costs = np.concatenate([(draws - TEST) * counts.sum(0), prices, prices])
    is_flag = np.arange(len(costs)) < len(draws)
    result = milp(
        costs,
        integrality=is_flag,
        bounds=Bounds(0, np.where(is_flag, 1, np.inf)),
        constraints=[
            LinearConstraint(tested, least, most),
            LinearConstraint(tested[: len(sizes)] * is_flag, ub=sizes - 1),  # some must train
        ],
        options={"node_limit": 200},
    )
    return result.x[is_flag] > 0.5


def _limits(sizes: np.ndarray, shares: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Turn shares into the least and most images. The count nearest to `TEST` is always in."""
    nearest = np.round(TEST * sizes)
    least, most = np.ceil(shares[0] * sizes), np.floor(shares[1] * sizes)
    return np.minimum(least, nearest), np.maximum(most, nearest)


def _validation_images(pool: pd.DataFrame) -> pd.Index:
    """Choose the groups whose draw says so, from a twelfth to a quarter of a class; never none."""
    pool = pool.assign(draw=(pool.draw - TEST) % 1).sort_values("draw")
    by_class = pool.groupby("class").group
    share = (by_class.cumcount() + 1) / by_class.transform("size")  # of the class, up to this image
    wanted = pool.group[(pool.draw < VALIDATION) | (share <= 1 / 12)]
    drawn = pool[pool.group.isin(wanted) & ~pool.group.isin(pool.group[share > 1 / 4])]
    if len(drawn):
        return drawn.index
    last_of_class = pool.group[pool.groupby("class").group.transform("nunique") == 1]
    spare = pool[~pool.group.isin(last_of_class)]
    if len(spare):
        spare = spare.assign(size=spare.groupby("group").group.transform("size"))
        return spare.index[spare.group == spare.sort_values(["size", "draw"]).group.iloc[0]]
    # Validation only watches the training, so it may share a group with that.
    commonest = pool["class"].mode()[0]
    return pool.index[pool["class"] == commonest][:1]


def folds_of(
    ids: Tensor, labels: Tensor, groups: Tensor, count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the images to train on and those held out, fold by fold. No group is divided.

    Each class's groups are dealt out in turn, the largest first, to the fold that has least of it.
    """
    frame = pd.DataFrame({"label": labels[ids].numpy(), "group": groups[ids].numpy()})
    members = frame.groupby("group").label.agg(size="size", label="first")
    members = members.sample(frac=1, random_state=0)
    members = members.sort_values("size", ascending=False, kind="stable")
    held = np.zeros((int(labels.max()) + 1, count))
    fold_of = {}
    for group, size, label in members.itertuples():
        fold = np.lexsort([held.sum(0), held[label]])[0]
        fold_of[group] = fold
        held[label, fold] += size
    folds = torch.tensor(frame.group.map(fold_of).to_numpy())
    if len(members) > 1:
        for fold in folds.unique():
            yield ids[folds != fold], ids[folds == fold]
