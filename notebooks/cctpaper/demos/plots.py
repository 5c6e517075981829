"""Plots that several demos use. They are quick enough to follow a slider."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import InterpolationMode, resize

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000"]
FOR = "#0072b2"
AGAINST = "#d55e00"
WIDTH = 9.5  # inches
TILE = 128  # pixels a side of each image in a row


def panels(layout: Any, height: float = 3.2, **grid: Any) -> tuple[Figure, dict[str, Axes]]:
    """Return a figure and its axes by name, for a layout that `subplot_mosaic` takes."""
    figure = Figure((WIDTH, height))
    margins = {"left": 0.06, "right": 0.98, "bottom": 0.45 / height, "top": 1 - 0.45 / height}
    return figure, figure.subplot_mosaic(layout, gridspec_kw=margins | grid)


def shortened(name: str, length: int) -> str:
    """Return the name, cut to this many characters."""
    return name if len(name) <= length else name[: length - 1] + "…"


def bars(
    axes: Axes,
    values: Mapping[str, float],
    title: str,
    colour: str | list[str] | None = None,
    starts: Sequence[float] | None = None,
) -> None:
    """Draw a named bar for each value.

    With a `colour`, or one for each, the values are shares from 0 to 1. Otherwise they are votes:
    blue if positive, and orange if negative. The bars begin at `starts`, or else at 0.
    """
    lengths = [float(value) for value in values.values()]
    starts = starts or [0.0] * len(lengths)
    ends = [start + length for start, length in zip(starts, lengths, strict=True)]
    if colour:
        low, high, form = 0.0, 1.0, ".2f"
    else:
        low, high, form = min(0, *ends), max(1e-9, *ends), "+.2f"
    colours = colour or [FOR if length >= 0 else AGAINST for length in lengths]
    axes.barh(range(len(lengths)), lengths, left=starts, color=colours)
    axes.axvline(0, color="black", linewidth=0.6)
    span = high - low
    for row, (name, value) in enumerate(values.items()):
        label = f"{shortened(name, 30)}   {value:{form}}"
        axes.text(low - 0.04 * span, row, label, ha="right", va="center")
    axes.set(xlim=(low - 1.5 * span, high), ylim=(len(lengths) - 0.5, -0.5))  # room for the names
    axes.set_title(title, y=1)  # a given height spares Matplotlib a search for one
    axes.set_axis_off()


def show_image(axes: Axes, image: Tensor, title: str) -> None:
    """Draw a uint8 image (1 or 3, height, width). The axes count its pixels."""
    height, width = image.shape[1:]
    if max(height, width) > 640:
        image = resize(image, None, max_size=640)
    axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    axes.set_title(title, y=1)
    axes.set_axis_off()


def show_row(axes: Axes, images: Sequence[Tensor], labels: Sequence[str], title: str) -> None:
    """Draw images side by side, each as a square above its label."""
    gap = torch.full((3, TILE, TILE // 16), 255, dtype=torch.uint8)
    tiles = []
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        tiles += [resize(image, [TILE, TILE]).expand(3, -1, -1), gap]
        lines = [shortened(line, 20) for line in label.splitlines()]
        left = number * (TILE + gap.shape[2])
        axes.text(left, 1.04 * TILE, "\n".join(lines), va="top", size=8)
    show_image(axes, torch.cat(tiles, dim=2), title)


def dimmed(image: Tensor, light: Tensor, strength: float = 0.7) -> Tensor:
    """Return the image, darkened where a map (rows, columns) of values from 0 to 1 is low."""
    light = resize(light[None].float(), list(image.shape[1:]), InterpolationMode.NEAREST_EXACT)
    return (image * (1 - strength * (1 - light))).byte()
