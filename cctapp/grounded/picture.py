"""A grounded model's picture: its regions outlined on the photo, and beside each its vote."""

import textwrap
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from cctapp.grounded.crops import crop_of, middles
from cctapp.grounded.regions import in_pixels
from cctlib.explain.picture import AGAINST, FOR, headline, show_photo
from cctlib.explain.style import footnote, styled

# `shown` is a `GroundedExplanation` throughout.
FINE = 224  # points a side, on which outlines are traced
COLOURS = ("#f0e442", "#56b4e9", "#e69f00", "#cc79a7", "#009e73")  # one for each outline
DASHES = ("solid", "dashed", "dashdot", "dotted", "solid")
WIDE, HIGH = 12.6, 5.2  # inches
PHOTO = 4.3
EDGE = patheffects.withStroke(linewidth=3.4, foreground="black")
SUMMED = "Votes are in logits, for {} against {}. The bars add up to the margin of {:.2f}."
ALONE = "Each vote is computed from the pixels inside its outline, and no others."
CONTEXT = (
    "Each region was read with the whole photo in view, so its vote may draw on pixels outside it."
)
MAP = "The map's cells add up to the margin too: blue is for the answer, and red against."


def outline(axes: Axes, image: Tensor, mask: Tensor, number: int) -> None:
    inside = F.pad(in_pixels(mask[None, None], (FINE, FINE))[0, 0].float(), (1, 1, 1, 1))
    if inside.any():
        ys, xs = (np.linspace(0, side, FINE + 2) for side in image.shape[1:])
        smooth = F.avg_pool2d(inside[None], 3, 1, 1)[0].numpy()
        style: dict[str, Any] = {"colors": COLOURS[number % 5], "linestyles": DASHES[number % 5]}
        axes.contour(xs, ys, smooth, [0.5], linewidths=2, **style).set_path_effects([EDGE])


def badge(axes: Axes, image: Tensor, mask: Tensor, text: str, number: int) -> None:
    row, column = divmod(int(middles(mask[None])), mask.shape[1])
    x, y = (column + 0.5) / mask.shape[1] * image.shape[2], (row + 0.5) / len(mask) * image.shape[1]
    box = {"boxstyle": "round,pad=0.2", "fc": COLOURS[number % 5], "ec": "black", "lw": 0.6}
    axes.text(x, y, text, ha="center", va="center", size=9, bbox=box, zorder=4)


def draw_regions(axes: Axes, shown: Any) -> None:
    """The photo with its outlines, each labelled in place; and for windows, the map of evidence."""
    image = shown.image
    rows = shown.strongest_regions
    show_photo(axes, image)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    if shown.regions == "windows":
        cells = shown.evidence.numpy()
        most = np.abs(cells).max() or 1
        extent = (0, image.shape[2], image.shape[1], 0)
        alpha = 0.55 * np.abs(cells) / most
        axes.imshow(cells, "RdBu", vmin=-most, vmax=most, alpha=alpha, extent=extent)
    for number, row in enumerate(rows):
        outline(axes, image, row.mask, number)
        own = row.mask & (torch.stack([each.mask for each in rows]).sum(0) == 1)
        name = textwrap.shorten(row.name.removeprefix("window "), 18, placeholder="…")
        if row.mask.any():
            badge(axes, image, own if own.any() else row.mask, name, number)
    axes.set(**limits)


def _examples(axes: Axes, shown: Any, rows: list[Any], count: int, slots: int) -> None:
    """A row for each region: its crop of this photo, then the two classes' typical ones."""
    starts = {shown.answer: 1.3, shown.second: 1.6 + count} if count else {}
    for number, row in enumerate(rows):
        tiles = {0.0: crop_of(shown.image, row.mask, 128)} if row.mask.any() else {}
        if not tiles:
            axes.text(0.47, number, "hardly\nin view", ha="center", va="center", size=8)
        for label, start in starts.items():
            typical = shown.crops.of(label, row.part)[:count]
            tiles |= {start + n: tile for n, tile in enumerate(typical)}
        for x, tile in tiles.items():
            extent = (x, x + 0.94, number + 0.47, number - 0.47)
            axes.imshow(tile.permute(1, 2, 0).numpy(), extent=extent, interpolation="bicubic")
        axes.plot([-0.1] * 2, [number - 0.44, number + 0.44], color=COLOURS[number], lw=4)
    titles = {x + count / 2: f"typical of {shown.names.classes[n]}" for n, x in starts.items()}
    for x, title in ({0.47: "this photo"} | titles).items():
        wrapped = textwrap.fill(title, 22, max_lines=2, placeholder="…")
        axes.text(x, -0.55, wrapped, ha="center", va="bottom", size=8)
    axes.set(xlim=(-0.2, 1.6 + 2 * count), ylim=(slots + 0.7, -0.5), aspect="auto")
    axes.set_axis_off()


def _bars(axes: Axes, shown: Any, rows: list[Any], labels: list[str], slots: int) -> None:
    votes = [row.vote for row in rows]
    rest = {"the others": shown.margin - shown.margin_bias - sum(votes), "bias": shown.margin_bias}
    rest = {name: vote for name, vote in rest.items() if abs(vote) >= 0.005}
    places = [*range(len(rows)), *(len(rows) - 0.2 + n / 2 for n in range(len(rest)))]
    votes += rest.values()
    colours = [FOR if vote >= 0 else AGAINST for vote in votes]
    bars = axes.barh(places, votes, 0.4, color=colours, tick_label=[*labels, *rest] or None)
    axes.bar_label(bars, fmt="%+.2f", padding=2, size=9)
    low, high = min([0, *votes]), max([0, *votes])
    room = 0.55 * (high - low) or 1
    axes.set(
        xlim=(low - room * (low < 0), high + room), ylim=(slots + 0.7, -0.5), xlabel="vote (logits)"
    )
    axes.tick_params(left=False)
    axes.locator_params(axis="x", nbins=4)
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color="black", linewidth=0.8)


@styled()
def draw(shown: Any) -> Figure:
    figure = Figure((WIDE, HIGH))
    figure.set_layout_engine("none")
    share = shown.probabilities[shown.prediction]
    headline(figure, f"{shown.prediction} ({share:.0%}), and not {shown.runner_up}", shown)

    def panel(left: float, width: float, height: float = PHOTO - 0.4) -> Axes:
        """In inches, so that the crops are square and level with their bars."""
        return figure.add_axes((left / WIDE, 0.09, width / WIDE, height / HIGH))

    draw_regions(panel(0.1, PHOTO, PHOTO), shown)
    rows = shown.strongest_regions
    slots = max(len(rows), 3)
    count = min(shown.crops.shape[2], 2) if shown.crops else 0
    width = (1.8 + 2 * count) * (PHOTO - 0.4) / (slots + 1.2)
    _examples(panel(PHOTO + 0.3, width), shown, rows, count, slots)
    labels = [textwrap.fill(row.name, 12, max_lines=2, placeholder="…") for row in rows]
    _bars(panel(PHOTO + width + 1.2, 1.6), shown, rows, labels, slots)
    notes = [ALONE if shown.isolated else CONTEXT]
    notes.append(SUMMED.format(shown.prediction, shown.runner_up, shown.margin))
    if shown.regions == "windows":
        notes.append(MAP)
    footnote(figure, " ".join(notes))
    return figure
