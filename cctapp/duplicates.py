"""Finds near copies: a photo cropped, flipped, turned or saved again, or a fixed camera's shots.

It compares pixels, because a backbone's features of two cells of one type are as alike as those of
two copies. A k-d tree of small descriptors proposes pairs. Each pair is then aligned, and its
distance is how far its fine detail disagrees.

A window is an affine map (3, 3) from the square [-1, 1]² into a thumbnail, as `affine_grid` takes.
"""

import math
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import DisjointSet
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree
from torch import Tensor

from cctlib.data.splits import sample

UNRELATED = 0.4  # the distance that photos of different things reach by chance
PROMISING = 0.3  # the coarse distance under which a pair is aligned finely
RATIO = 0.5  # near copies are at most this share as far apart as different subjects are
MOST = 0.75  # of a class; photos that are alike in such numbers show what the class looks like
OTHERS = 1000  # photos of other classes that a photo is compared with
CANDIDATES = 3  # pairs that each search proposes for a photo
MIDDLE = 0.8  # the share of each side that is compared, as crops and turns spoil the edges
SMALL_TREE = 24_000  # descriptors, which is about a thousand photos of one class
BATCH = 256


def _window(width: float, height: float, x: float = 0, y: float = 0, degrees: float = 0) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return torch.tensor(
        [[width * cos, -height * sin, x], [width * sin, height * cos, y], [0, 0, 1]]
    )


def _crop_windows() -> Tensor:
    """Return the places in a photo where the middle of a crop of it may lie."""
    spans = [(1.0, 0.0)]
    for share, count in (0.87, 3), (0.75, 3), (0.63, 5):
        spans += [(share, centre) for centre in np.linspace(share - 1, 1 - share, count).tolist()]
    windows = []
    for (width, x), (height, y) in product(spans, repeat=2):
        if abs(width - height) <= 0.25:
            windows.append(_window(MIDDLE * width, MIDDLE * height, x, y))
    return torch.stack(windows)


def _turned_windows() -> Tensor:
    """Return a photo's middle in every mirror image and quarter turn, level and tilted."""
    ways = product((MIDDLE, -MIDDLE), (0, 90, 180, 270), (-12, 0, 12))
    return torch.stack([_window(width, MIDDLE, degrees=turn + tilt) for width, turn, tilt in ways])


CENTRE = _window(MIDDLE, MIDDLE)
# Whatever moves before a fixed camera leaves some ninth of the frame as it was.
NINTHS = torch.stack([_window(0.3, 0.3, x, y) for x, y in product((-0.6, 0, 0.6), repeat=2)])
# The windows of one photo that are looked up among those of the others.
SEARCHES = [(_crop_windows(), _turned_windows()), (NINTHS, NINTHS)]


def near_copies(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the pairs (pairs, 2) of near copies among grey thumbnails (photos, side, side).

    No fixed distance will do, since two boards of one design are closer than a photo and its crop.
    So a pair must be much closer than different subjects are in this folder: than either photo is
    to one of another class, and than the distance at which most of their own class joins up.
    """
    images = torch.from_numpy(thumbnails)
    ids = torch.arange(len(images))
    found = []
    for label in np.unique(labels):
        own, others = ids[labels == label], ids[labels != label]
        pairs = closest_pairs(images, own, own)
        pairs = pairs[pairs.distance < RATIO * _joining_distance(pairs, own)]
        if len(pairs) and len(others):
            paired = torch.tensor(np.union1d(pairs.source, pairs.target))
            across = closest_pairs(images, paired, sample(others, OTHERS))
            nearest = across.groupby("source").distance.min()
            nearest = nearest.reindex(paired.numpy(), fill_value=UNRELATED)
            # A likeness that seldom crosses classes is a copy's, as of a tile with two defects.
            nearest = nearest.clip(lower=nearest.quantile(0.25))
            apart = np.minimum(pairs.source.map(nearest), pairs.target.map(nearest))
            pairs = pairs[pairs.distance < RATIO * apart]
        found.append(pairs[["source", "target"]].to_numpy(int))
    return np.concatenate(found)


def _joining_distance(pairs: pd.DataFrame, ids: Tensor) -> float:
    """Return the distance at which single linkage joins `MOST` of the photos."""
    clusters = DisjointSet(ids.tolist())
    for pair in pairs.sort_values("distance").itertuples():
        clusters.merge(pair.source, pair.target)
        if clusters.subset_size(pair.source) > MOST * len(ids):
            return pair.distance
    return UNRELATED


def closest_pairs(images: Tensor, sources: Tensor, targets: Tensor) -> pd.DataFrame:
    """Pair each `source` with the few `target`s that look most like it, at their `distance`."""
    found, windows = [], []
    for queried, indexed in SEARCHES:
        hits = candidates(images, sources, targets, queried, indexed)
        # Where the target's middle lies in the source, if the two windows show the same.
        inverses = indexed.inverse()[hits.indexed.tolist()]
        windows.append(queried[hits.queried.tolist()] @ inverses @ CENTRE)
        found.append(hits[["source", "target"]])
    pairs = pd.concat(found, ignore_index=True)
    ends = torch.tensor(pairs.to_numpy(int))
    distances = []
    for batch, start in zip(ends.split(BATCH), torch.cat(windows).split(BATCH), strict=True):
        if len(batch):
            distances += _distances(images[batch[:, 0]], images[batch[:, 1]], start).tolist()
    return pairs.assign(distance=np.array(distances))


def candidates(
    images: Tensor, sources: Tensor, targets: Tensor, queried: Tensor, indexed: Tensor
) -> pd.DataFrame:
    """Find each source's nearest targets by descriptor, and the two windows that match."""
    photo, window, descriptors = _describe(images, targets, indexed)
    tree = KDTree(descriptors)
    # A larger tree is searched more loosely, which keeps the time of a query about level.
    slack = 3 * max(1, math.sqrt(len(descriptors) / SMALL_TREE))
    found = []
    for batch in sources.split(BATCH):
        source, own_window, queries = _describe(images, batch, queried)
        gaps, nearest = tree.query(queries, k=4, eps=slack, workers=torch.get_num_threads())
        row, rank = np.isfinite(gaps).nonzero()
        hit = nearest[row, rank]
        hits = pd.DataFrame({"source": source[row], "target": photo[hit], "gap": gaps[row, rank]})
        hits = hits.assign(queried=own_window[row], indexed=window[hit])
        hits = hits[hits.source != hits.target].sort_values("gap")
        found.append(hits.drop_duplicates(["source", "target"]).groupby("source").head(CANDIDATES))
    return pd.concat(found)


def _describe(images: Tensor, ids: Tensor, windows: Tensor) -> tuple[np.ndarray, ...]:
    """Return the photo, the number and the descriptor of every window that is not blank.

    A descriptor is the window's 20 lowest frequencies. Each is weighted by its frequency, as a
    photo's amplitudes fall in proportion to that.
    """
    grid = F.affine_grid(windows[:, :2], [len(windows), 1, 8, 8], align_corners=False)
    frequency = np.add.outer(range(8), range(8)).astype("f4")
    low = (frequency > 0) & (frequency <= 5)
    found = []
    for batch in ids.split(BATCH):
        smooth = _blur(images[batch] / 255, 2)
        patches = F.grid_sample(smooth[None], grid.view(1, -1, 8, 2), align_corners=False)
        spectra = dctn(patches.view(len(batch), -1, 8, 8).numpy(), axes=(2, 3), norm="ortho")
        found.append(spectra[..., low] * frequency[low])
    descriptors = np.concatenate(found)
    lengths = np.linalg.norm(descriptors, axis=2, keepdims=True)
    photo, window = (lengths[..., 0] > 0.05).nonzero()
    return ids.numpy()[photo], window, descriptors[photo, window] / lengths[photo, window]


def _distances(sources: Tensor, targets: Tensor, windows: Tensor) -> Tensor:
    """Align each pair coarsely and then finely. Return distances from 0 to `UNRELATED`."""
    sources, targets = sources / 255, targets / 255
    windows, distances = _align(_blur(sources, 1), _blur(targets, 1), windows, side=24)
    close = distances < PROMISING
    distances[~close] = UNRELATED
    if close.any():
        _, distances[close] = _align(sources[close], targets[close], windows[close], side=48)
    return distances.clamp(max=UNRELATED)


def _align(sources: Tensor, targets: Tensor, windows: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Refine the sources' windows by Lucas and Kanade's method; return them and the distances."""
    wanted = _detail(targets, CENTRE.expand_as(windows), side)
    down, across = torch.gradient(wanted, spacing=2 / side, dim=(1, 2))
    slopes = torch.stack([across, down], 1).flatten(2)
    jacobian = (slopes[:, :, None] * _points(side).T).flatten(1, 2)  # (pairs, 6, pixels)
    solver = (jacobian @ jacobian.mT + 10 * torch.eye(6)).inverse() @ jacobian
    for _ in range(5):
        error = wanted - _detail(sources, windows, side)
        step = (solver @ error.flatten(1)[..., None]).view(-1, 2, 3)
        windows = windows + windows[:, :, :2] @ step
    return windows, _disagreement(_detail(sources, windows, side), wanted)


def _disagreement(first: Tensor, second: Tensor) -> Tensor:
    """Return the lower quartile, over the blocks that have texture, of one minus the correlation.

    It overlooks what differs in some places only: an animal that has moved, or a missing part.
    """
    difference = _blocks((first - second).square())
    energy = _blocks(first.square() + second.square())
    texture = _texture(first) + _texture(second)
    blank = texture <= texture.mean(1, keepdim=True) / 4
    quartile = (difference / energy).masked_fill(blank, torch.nan).nanquantile(0.25, dim=1)
    return quartile.nan_to_num(1) + 0.001  # or the ratio of two rounding errors would count


def _texture(images: Tensor) -> Tensor:
    """Measure each block as Harris's corner detector does, since any two horizons are alike."""
    down, across = torch.gradient(images, dim=(1, 2))
    yy, xx, xy = _blocks(down * down), _blocks(across * across), _blocks(down * across)
    return (xx * yy - xy * xy) / (xx + yy + 1e-6)


def _blocks(images: Tensor) -> Tensor:
    """Average over 6 by 6 blocks."""
    return F.adaptive_avg_pool2d(images, 6).flatten(1)


def _detail(images: Tensor, windows: Tensor, side: int) -> Tensor:
    """Band-pass each image's window, so that faint places count as much as bold ones."""
    grid = (_points(side) @ windows[:, :2].mT).view(-1, side, side, 2)
    seen = F.grid_sample(images[:, None], grid, padding_mode="border", align_corners=False)[:, 0]
    band = _blur(seen, 1) - _blur(seen, 2)
    return band / (_blur(band.square(), 3).sqrt() + 0.004)


@cache
def _points(side: int) -> Tensor:
    """Return x, y and 1 for each pixel of a square."""
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, 1, side, side], align_corners=False)
    return F.pad(grid.view(-1, 2), (0, 1), value=1)


def _blur(images: Tensor, deviation: float) -> Tensor:
    """Blur by two matrix products, which on thumbnails is much faster than a convolution."""
    identity = np.eye(images.shape[-1], dtype="f4")
    matrix = torch.from_numpy(gaussian_filter1d(identity, deviation))
    return matrix.T @ images @ matrix
