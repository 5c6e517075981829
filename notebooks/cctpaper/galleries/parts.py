"""How part locations become patch targets, drawn from the transforms that training uses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from cctlib.data import ImageSet, Preprocessing, Transform
from cctlib.explain.picture import HALO, YELLOW, show_photo
from cctlib.explain.style import styled
from cctlib.runs import TrainedModel
from cctlib.spec import Augmentation
from cctpaper.galleries.examples import Case

RAW = Preprocessing(224, (0, 0, 0), (1, 1, 1), "bilinear")
VIEWS: list[tuple[Augmentation, int]] = [("none", 7), ("flip-rotate", 14), ("flip-rotate", 16)]


def _dots(axes: Axes, points: Tensor) -> None:
    for number, (x, y) in enumerate(points.tolist(), 1):
        if not np.isnan(x):
            axes.plot(x, y, "o", color=YELLOW, mec="black", mew=0.6, ms=3.5)
            axes.annotate(
                str(number), (x, y), (2, 2), textcoords="offset points", size=6.5, path_effects=HALO
            )


@styled()
def through_transforms(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """A row for each image: as stored, then cropped onto three grids, twice with augmentation."""
    assert data.parts and data.boxes is not None
    stored = replace(data, crop=False)
    cropped = data.cropped
    parts = data.parts
    figure = Figure((10.5, 2.65 * len(ids) + 0.6))
    grid = figure.subplots(len(ids), 1 + len(VIEWS), squeeze=False)
    for row, index in zip(grid, ids.values(), strict=True):
        show_photo(row[0], stored.image(index))
        left, top, right, bottom = data.boxes[index].tolist()
        row[0].add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, ec="white"))
        _dots(row[0], stored.points(index))
        row[0].set_title("as stored, with its box")
        for axes, (augment, side) in zip(row[1:], VIEWS, strict=True):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(index + side)
                move = Transform(RAW, augment).with_parts
                image, points = move(cropped.image(index), cropped.points(index))
            show_photo(axes, image)
            targets = parts.targets(torch.tensor([index]), points[None], (side, side))
            cell = RAW.size / side
            for y, x in targets[0].any(-1).view(side, side).nonzero().tolist():
                axes.add_patch(
                    Rectangle((x * cell, y * cell), cell, cell, fill=False, ec="#56b4e9", lw=1.3)
                )
            _dots(axes, points * RAW.size)
            step = "cropped, resized" if augment == "none" else "random flip and turn"
            axes.set_title(f"{step}; {side} × {side}")
    names = ", ".join(f"{number} {name}" for number, name in enumerate(parts.part_names, 1))
    key = "Dots: visible parts. Squares: patches that get a target from this bird's concepts."
    figure.supxlabel(f"{key}\n{names}.", size=8)
    return figure
