"""Latent concepts, shown by the images that attend to them most, and by those they retrieve."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.data import ImageSet
from cctlib.explain import Explanation
from cctlib.explain.picture import mark, show_photo
from cctlib.explain.style import footnote, styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.examples import Case

SIDE = 96  # pixels of a thumbnail
GAP = 4  # pixels between two images
ACROSS = 4  # concepts
FADED = 20  # light is attended and dark is not, as in every other mask


def masked(image: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
    """Fade the image where the map (rows, columns) is low against its own peak; and that mask."""
    weights = F.interpolate(attention[None, None], image.shape[1:], mode="bilinear")[0, 0]
    weights = weights / weights.max().clamp(min=1e-12)
    return (FADED + (image.float() - FADED) * (0.25 + 0.75 * weights)).round().byte(), weights


def thumbnail(image: Tensor) -> Tensor:
    return resize(image, [SIDE, SIDE]).expand(3, -1, -1)


def _strip(axes: Axes, images: Sequence[Explanation], concept: str) -> None:
    gap = torch.full((3, SIDE, GAP), 255, dtype=torch.uint8)
    pixels = np.arange(SIDE)
    tiles = []
    for number, shown in enumerate(images):
        faded, weights = masked(thumbnail(shown.image), shown.maps[concept])
        tiles += [faded, gap]
        if weights.min() < 0.5:
            xs = pixels + number * (SIDE + GAP)
            axes.contour(xs, pixels, weights.numpy(), [0.5], colors="white", linewidths=0.6)
    axes.imshow(torch.cat(tiles[:-1], 2).permute(1, 2, 0).numpy())


@styled()
def concepts(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """A strip for each concept: its images, each masked by the concept."""
    (model,) = models
    shown = {position: model.explain(data.image(index)) for position, index in ids.items()}
    down = math.ceil(len(cases) / ACROSS)
    figure = Figure((10, down * (0.3 + 2.4 / len(cases[0].shown))))
    grid = figure.subplots(down, ACROSS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for case, name, axes in zip(cases, model.names.spatial_concepts, grid.flat, strict=False):
        _strip(axes, [shown[position] for position in case.shown], name)
        axes.set_title(case.title, loc="left", size=8.5, pad=3)
    footnote(
        figure,
        "The test images that give each concept most attention. They are light where it is "
        "attended, and outlined at half its peak. A title gives the patches on which it is first.",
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
            show_photo(axes, thumbnail(data.image(ids[position])))
            title = f"{mark(bool(label == wanted))} {name}" if rank else name
            axes.set_title(title, size=7.5, pad=2, weight="normal" if rank else "bold")
        row[0].set_ylabel(textwrap.fill(f"by {case.title}", 12), size=8)
    footnote(
        figure,
        "Left: the query, which is its class's first test image. Then its nearest test images; "
        "✓ marks the same class.",
    )
    return figure
