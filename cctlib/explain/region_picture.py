"""Draws regions on a photo: their outlines, their labels, and their votes as colours."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from cctlib.explain.picture import show_photo
from cctlib.explain.style import styled
from cctlib.models.regions import middles

FINE = 224  # points a side, on which outlines are traced
EDGE = patheffects.withStroke(linewidth=3, foreground="black")


def outline(axes: Axes, image: Tensor, mask: Tensor, colour: str, dashes: str = "solid") -> None:
    """Trace a region just inside its edge, so that the line of a neighbour shows too."""
    if not mask.any():
        return
    inside = F.interpolate(mask[None, None].float(), (FINE, FINE), mode="nearest-exact")
    blurred = F.avg_pool2d(inside, 5, 1, 2)[0, 0].numpy()
    height, width = image.shape[1:]
    xs, ys = np.linspace(0, width, FINE), np.linspace(0, height, FINE)
    lines = axes.contour(xs, ys, blurred, [0.79], colors=colour, linestyles=dashes, linewidths=1.7)
    lines.set_path_effects([EDGE])


def badge(axes: Axes, image: Tensor, mask: Tensor, text: str, colour: str) -> None:
    """Write a label at a region's densest spot."""
    if not mask.any():
        return
    rows, columns = mask.shape
    height, width = image.shape[1:]
    row, column = divmod(int(middles(mask[None])), columns)
    x, y = (column + 0.5) * width / columns, (row + 0.5) * height / rows
    box = {"boxstyle": "round,pad=0.2", "fc": colour, "ec": "black", "lw": 0.6}
    axes.text(x, y, text, ha="center", va="center", size=9, bbox=box, zorder=4)


def tint(axes: Axes, image: Tensor, votes: Tensor) -> None:
    """Colour the cells (rows, columns): blue for the answer, and red against it."""
    largest = votes.abs().max().item() or 1
    height, width = image.shape[1:]
    alpha = (0.55 * votes.abs() / largest).numpy()
    axes.imshow(
        votes.numpy(),
        "RdBu",
        vmin=-largest,
        vmax=largest,
        alpha=alpha,
        extent=(0, width, height, 0),
    )


def show_votes(axes: Axes, measured: Any) -> None:
    """Draw the photo of some `MeasuredVotes`, with each region tinted, outlined and labelled."""
    show_photo(axes, measured.image)
    cells = [vote * measured.maps[name] for name, vote in measured.votes.items()]
    tint(axes, measured.image, torch.stack(cells).sum(0))
    for name, vote in measured.votes.items():
        outline(axes, measured.image, measured.maps[name], "white")
        badge(axes, measured.image, measured.maps[name], f"{vote:+.2f}", "white")


@styled()
def draw_measured(measured: Any) -> Figure:
    figure = Figure((5, 5))
    axes = figure.subplots()
    show_votes(axes, measured)
    axes.set_title(f"{measured.prediction}, and not {measured.runner_up}", weight="bold")
    axes.set_xlabel(
        f"These votes and a base of {measured.base:+.2f} add up to the margin of "
        f"{measured.margin:.2f} logits."
    )
    return figure
