"""Latent concepts, each shown by the images that attend to it most."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.data import ImageSet
from cctlib.explain import Explanation
from cctlib.explain.style import footnote, styled
from cctlib.runs import Record, TrainedModel
from cctpaper.measures.latent import ALIVE

SIDE = 96  # pixels of a thumbnail
GAP = 4  # pixels between two images
ACROSS = 4  # concepts
FADED = 20  # light is attended and dark is not, as in every other mask


class Case(NamedTuple):
    title: str
    found: int  # evaluated images of this kind
    total: int
    shown: list[int]  # a few, as positions in the evaluated split


def by_latent_concept(record: Record, each: int = 3) -> list[Case]:
    """For each concept, the images that give it most attention. The title says how it fares."""
    total = len(record.answers("prediction"))
    cases = []
    for number, row in enumerate(record.ranking("concept"), 1):
        share = record.curves["patch_share"][number]
        word = "part" if record.spec.model == "cct-grounded" else "latent"
        title = f"{word} {number}: {share:.1f}% of patches"
        if share < 100 * ALIVE:
            title += ", dead"
        elif record.curves["is_duplicate"][number]:
            title += ", duplicate"
        cases.append(Case(title, len(row), total, row[:each]))
    return cases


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
