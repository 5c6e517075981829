"""Latent concepts, shown by the images that they retrieve."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.data.base import ImageSet
from cctlib.explain.picture import show_photo
from cctlib.explain.style import styled
from cctlib.runs.saved import TrainedModel
from cctpaper.galleries.attention import mark
from cctpaper.galleries.examples import Case

SIDE, GAP = 96, 8  # pixels of a thumbnail, and between two pairs
ACROSS = 2
FADED = 235  # a pale grey, on which black birds show; the outline serves the white ones


def masked(image: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
    """Fade the image where the map (rows, columns) is low against its own peak; and that mask."""
    weights = F.interpolate(attention[None, None], image.shape[1:], mode="bilinear")[0, 0]
    weights = weights / weights.max().clamp(min=1e-12)
    return (FADED + (image.float() - FADED) * weights).round().byte(), weights


def _thumbnail(image: Tensor) -> Tensor:
    return resize(image, [SIDE, SIDE]).expand(3, -1, -1)


@styled()
def concepts(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """A strip for each concept: its images, each masked by the concept, beside the original."""
    (model,) = models
    shown = {position: model.explain(data.image(index)) for position, index in ids.items()}
    down, each = math.ceil(len(cases) / ACROSS), len(cases[0].shown)
    figure = Figure((10, down * (0.3 + 2.4 / each) + 0.3))
    grid = figure.subplots(down, ACROSS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    gap = torch.full((3, SIDE, GAP), 255, dtype=torch.uint8)
    for case, name, axes in zip(cases, model.names.spatial_concepts, grid.flat, strict=False):
        tiles = []
        for number, position in enumerate(case.shown):
            original = _thumbnail(shown[position].image)
            faded, weights = masked(original, shown[position].maps[name])
            tiles += [faded, original, gap]
            if weights.min() < 0.5:
                xs, ys = np.arange(SIDE) + number * (2 * SIDE + GAP), np.arange(SIDE)
                axes.contour(xs, ys, weights.numpy(), [0.5], colors="black", linewidths=0.5)
        axes.imshow(torch.cat(tiles[:-1], 2).permute(1, 2, 0).numpy())
        axes.set_title(case.title, loc="left", size=8.5, pad=3)
    figure.supxlabel(
        "The test images that give each concept most attention. Left of each: the image masked by "
        "that attention, outlined at half its peak.",
        size=8.5,
    )
    return figure


@styled()
def retrieval(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """A row for each case: the query, then its nearest images."""
    across = len(cases[0].shown)
    figure = Figure((1.45 * across + 0.4, 1.3 * len(cases) + 0.3))
    for case, row in zip(cases, figure.subplots(len(cases), across, squeeze=False), strict=True):
        wanted = data.labels[ids[case.shown[0]]]
        for rank, (position, axes) in enumerate(zip(case.shown, row, strict=True)):
            label = data.labels[ids[position]]
            name = textwrap.shorten(data.class_names[label], 23, placeholder="…")
            show_photo(axes, _thumbnail(data.image(ids[position])))
            title = f"{mark(bool(label == wanted))} {name}" if rank else name
            axes.set_title(title, size=7.5, pad=2, weight="normal" if rank else "bold")
        row[0].set_ylabel(f"by {case.title}".replace(" ", "\n", 2).replace("\n", " ", 1), size=8)
    figure.supxlabel(
        "Left: the query, which is its class's first test image. Then its nearest test images; "
        "✓ marks the same class.",
        size=8.5,
    )
    return figure
