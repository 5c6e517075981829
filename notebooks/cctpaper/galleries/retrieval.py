"""Latent concepts, shown by the images that attend to them most, and by those they retrieve."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from cctlib.data import ImageSet
from cctlib.explain.picture import mark
from cctlib.explain.style import footnote, styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.drawing import NEAR_PEAK, SMALL, WIDTH, fill_region, square_photo
from cctpaper.galleries.examples import Case


@styled()
def concepts(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw each concept on the images that give it most attention, two concepts to a row."""
    rows = math.ceil(len(cases) / 2)
    figure = Figure((WIDTH, 1.38 * rows))
    blocks = figure.subfigures(rows, 2, squeeze=False, wspace=0.03)
    for case, block in zip(cases, blocks.flat, strict=False):
        block.suptitle(case.title, x=0.015, ha="left", size=8.5)
        for position, axes in zip(case.shown, block.subplots(1, len(case.shown)), strict=True):
            shown = models[0].explain(data.image(ids[position]))
            square_photo(axes, shown.image)
            fill_region(axes, [*shown.maps.values()][case.concept])
    footnote(
        figure,
        f"A concept is tinted where its attention is over {NEAR_PEAK:.0%} of its peak there. "
        "Its title gives the share of all test patches that attend to it more than to any other.",
    )
    return figure


@styled()
def retrieval(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw a row for each case: the query, and then its nearest images."""
    figure = Figure((WIDTH, 1.35 * len(cases)))
    grid = figure.subplots(len(cases), len(cases[0].shown), squeeze=False)
    for case, row in zip(cases, grid, strict=True):
        names = [data.class_names[data.labels[ids[position]]] for position in case.shown]
        for position, name, axes in zip(case.shown, names, row, strict=True):
            square_photo(axes, data.image(ids[position]))
            axes.set_title(textwrap.fill(f"{mark(name == names[0])} {name}", 18), size=SMALL, pad=2)
        row[0].set_title(textwrap.fill(names[0], 16), size=SMALL, pad=2, weight="bold")
        row[0].set_ylabel(f"by {case.title}", size=SMALL)
    footnote(
        figure,
        "The query, on the left, is the first test image of its class. Its nearest test images "
        "follow, and ✓ marks those of the same class.",
    )
    return figure
