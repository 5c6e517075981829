"""Divides a folder's images into splits and folds, and keeps each subject's images together."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from cctapp.duplicates import near_copies
from cctapp.reading.faults import Faults
from cctlib.errors import InputError

SPLITS = ("train", "validation", "test")
# The draws, from 0 to 1, that put an image in a split which the folder does not give.
HELD_OUT = {"test": (0.0, 0.2), "validation": (0.2, 0.3)}
EXPORTED = r"^(.+_(?:jpe?g|png|bmp|webp|tiff?))\.rf\.[0-9a-f]+\.\w+$"  # Roboflow's copies
ALIKE = (0.7, 0.85, 0.95, 0.99)  # the likeness of near copies: the first that leaves a class apart
FEWEST = 5  # groups of a class; with fewer, the loosest likeness only finds its varieties


def grouped(manifest: pd.DataFrame, subjects: pd.Series, faults: Faults) -> np.ndarray:
    """Numbers the groups. `subjects` has, by the manifest's index, what a table says it shows."""
    manifest = manifest.assign(place=range(len(manifest)))
    names = manifest.path.str.replace(r".*[/\\]", "", regex=True)
    sources = names.str.lower().str.extract(EXPORTED)[0].dropna()
    sources = sources + manifest["class"][sources.index]  # two classes may each have a 1.jpg
    links = {
        "a value in the table": _links(subjects[subjects.index.isin(manifest.index)], manifest),
        "being copies": np.concatenate([_links(x, manifest) for x in (manifest.digest, sources)]),
        "being near copies": np.concatenate([_near(own) for _, own in manifest.groupby("class")]),
    }
    groups = _components(np.concatenate([*links.values()]), len(manifest))
    if causes := [cause for cause, pairs in links.items() if len(pairs)]:
        sizes = np.bincount(groups)
        faults.notice(
            f"Groups: {len(sizes):,}, the largest of {sizes.max():,} images. Images are grouped by "
            f"{' and by '.join(causes)}, and no split that is drawn divides a group."
        )
    return groups


def _links(keys: pd.Series, manifest: pd.DataFrame) -> np.ndarray:
    """Pairs of places: each image, and the first that has its key."""
    places = manifest.place[keys.index].reset_index(drop=True)
    pairs = np.stack([places, places.groupby(pd.factorize(keys)[0]).transform("first")], 1)
    return pairs[pairs[:, 0] != pairs[:, 1]].astype(int)


def _near(own: pd.DataFrame) -> np.ndarray:
    """If most of a class joins up, that is how the class looks, so the bar is raised."""
    pairs, likeness = near_copies(torch.from_numpy(np.stack(own.thumbnail)))
    most = max(len(own) / 2, min(12, 0.75 * len(own)), 1)
    for least in ALIKE:
        chosen = pairs[likeness > least].numpy()
        sizes = np.bincount(_components(chosen, len(own)))
        if sizes.max() <= most and (len(sizes) >= FEWEST or least > ALIKE[0]):
            return own.place.to_numpy()[chosen]
    return np.empty((0, 2), int)


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return connected_components(graph, directed=False)[1]


def divided(manifest: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The manifest in the order train, validation, test; and a note on how it was divided."""
    notes = []
    if {*manifest.split} == {"train", "validation"}:
        manifest = manifest.assign(split=manifest.split.replace("validation", "test"))
        notes.append("No test set is given, so the validation images are the test set.")
    missing = {split: draws for split, draws in HELD_OUT.items() if split not in {*manifest.split}}
    for split, (low, high) in missing.items():
        notes.append(f"About {high - low:.0%} of each class is held out as the {split} set.")
    drawn = _drawn(manifest[manifest.split == "train"], missing)
    manifest = manifest.assign(split=drawn.reindex(manifest.index).fillna(manifest.split))
    if "test" not in {*manifest.split}:
        raise InputError(
            "Each class is one group of images, so none can be held out. Add other subjects, or "
            "name another column with --group-column; the images' own column groups none."
        )
    return in_split_order(manifest), " ".join(notes)


def in_split_order(manifest: pd.DataFrame) -> pd.DataFrame:
    return manifest.sort_values("split", key=lambda x: x.map(SPLITS.index), kind="stable")


def _drawn(pool: pd.DataFrame, missing: dict[str, tuple[float, float]]) -> pd.Series:
    """A group's own pixels are its draw. So other images move it only where a class would have
    nothing to test on or too little to train on, or no image would validate."""
    draws = pool.groupby("group").digest.agg(_draw)
    splits = pd.Series("train", draws.index, dtype=object)
    for split, (low, high) in missing.items():
        splits[draws.between(low, high, "left")] = split
    sizes = pool.groupby(["class", "group"]).size()
    classes = [own.droplevel(0).sort_index(key=draws.get) for _, own in sizes.groupby(level=0)]
    for own in classes:
        if "test" in missing and len(own) > 1:
            splits[own.index[0]] = "test"
    for own in classes:
        spare = own.index[:0:-1] if len(own) > 1 else own.index
        for rank, group in enumerate(spare):
            if not rank or own[splits[own.index] == "train"].sum() < own.sum() / 3:
                splits[group] = "train"
    drawn = pool.group.map(splits)
    if "validation" in missing and "validation" not in {*splits}:
        training = pool[drawn == "train"]
        crowded = training[training.groupby("class").group.transform("nunique") > 1]
        if len(crowded):
            drawn[pool.group == draws[crowded.group].idxmin()] = "validation"
        else:  # it only watches the training, so it may share a group with that
            others = pool[pool.assign(split=drawn).duplicated(["class", "split"])]
            drawn[(others if len(others) else pool).index[0]] = "validation"
    return drawn


def _draw(digests: pd.Series) -> float:
    """The least of several digests would be a low draw, so that is hashed again."""
    least = digests.min()
    least = least if digests.nunique() == 1 else hashlib.sha256(least.encode()).hexdigest()
    return int(least[:8], 16) / 2**32


def sample(ids: Tensor, count: int) -> Tensor:
    return ids[torch.randperm(len(ids), generator=torch.Generator().manual_seed(0))[:count]]


def folds_of(
    ids: Tensor, labels: Tensor, groups: Tensor, count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The images to train on and those held out, fold by fold. No group is divided.

    Each class's groups are dealt out in turn, the largest first, to the fold that has least of it.
    """
    frame = pd.DataFrame({"label": labels[ids].numpy(), "group": groups[ids].numpy()})
    members = frame.groupby("group").label.agg(size="size", label="first")
    members = members.sample(frac=1, random_state=0)
    members = members.sort_values("size", ascending=False, kind="stable")
    held = np.zeros((int(labels.max()) + 1, count))
    fold_of = {}
    for group, size, label in members.itertuples():
        fold_of[group] = fold = np.lexsort([held.sum(0), held[label]])[0]
        held[label, fold] += size
    folds = torch.tensor(frame.group.map(fold_of).to_numpy())
    for fold in folds.unique() if len(members) > 1 else ():
        yield ids[folds != fold], ids[folds == fold]
