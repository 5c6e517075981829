"""One photo, with each of its strongest spatial concepts pointing to its place."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.data.base import NO_CONCEPT
from cctlib.explain.style import footnote, styled
from cctlib.registry import label_of

# `shown` is an `Explanation` throughout, and a `concept` is one of its own.
POINTERS = 7
LONGEST = 640  # pixels a side that are worth drawing
BARS = 5
YELLOW = "#f0e442"
FOR = "#0072b2"
AGAINST = "#d55e00"
HALO = [patheffects.withStroke(linewidth=2.4, foreground="white")]
LEAKY = ("cct-sa", "cct-isa", "cct-boqsa")
LEAK = (
    "CCT's decision also passes through its concept vectors, so this attention shows what the "
    "model recognises, and not all of why it decides."
)
POINTED = "Each spatial concept points to the patch that attends to it most, with that attention."
VOTED = (
    "Votes are weighted by the attention: each is what a concept adds to this class's logit, less "
    "the mean of what it adds to the others."
)


def mark(right: bool) -> str:
    return "✓" if right else "✗"


def frame(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#bbbbbb")


def headline(figure: Figure, title: str, shown: Any) -> None:
    """Write the title, and above it any notice, such as that the photo is unfamiliar."""
    figure.suptitle(title, weight="bold", x=0.01, ha="left")
    if shown.notice:
        box = {"fc": YELLOW, "ec": "none", "pad": 4}
        figure.text(0.015, 1.02, textwrap.fill(shown.notice, 110), va="bottom", bbox=box)


def show_photo(axes: Axes, image: Tensor) -> None:
    """Draw the photo in its own pixel coordinates."""
    height, width = image.shape[1:]
    if max(height, width) > LONGEST:
        scale = LONGEST / max(height, width)
        image = resize(image, [math.ceil(height * scale), math.ceil(width * scale)])
    axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    frame(axes)


def pointed(shown: Any) -> list[Any]:
    """Choose the strongest spatial concepts that lead somewhere: one a patch, and one a kind."""
    if not shown.maps:
        return []
    leaders = torch.stack([*shown.maps.values()]).argmax(0).unique().tolist()
    seen = {[*shown.maps][number] for number in leaders} - {NO_CONCEPT}
    by_kind: dict[str, Any] = {}
    for concept in shown.spatial_concepts:
        kind = concept.name.partition(":")[0]
        taken = [each.place for each in by_kind.values()]
        if concept.name in seen and concept.place not in taken:
            by_kind.setdefault(kind, concept)
    return list(by_kind.values())[:POINTERS]


def _point(axes: Axes, shown: Any) -> None:
    """Draw the photo in a square, with a line from each concept's place to its label."""
    show_photo(axes, shown.image)
    height, width = shown.image.shape[1:]
    side = max(height, width)
    bottom = (height + side) / 2
    axes.set(xlim=(width - side, width), ylim=(bottom, bottom - side))
    axes.set_axis_off()
    concepts = pointed(shown)
    if not concepts:
        return
    places = np.array([concept.place for concept in concepts]) - shown.corner
    x = width + 0.06 * side
    spots = np.array([(x, bottom - side * y) for y in np.linspace(0.95, 0.05, len(concepts))])
    # The shortest matching has no crossing lines.
    _, order = linear_sum_assignment(np.linalg.norm(places[:, None] - spots, axis=-1))
    for concept, place, spot in zip(concepts, places, spots[order], strict=True):
        line = np.stack([place, spot]).T
        axes.plot(*line, "k", lw=0.7, clip_on=False, path_effects=HALO, in_layout=False)
        axes.plot(*place, "o", color=YELLOW, mec="black", mew=0.7, ms=5, zorder=3)
        label = f"{textwrap.shorten(concept.name, 44)} ({concept.attention:.2f})"
        axes.text(x + 0.02 * side, spot[1], label, va="center", size=8, in_layout=False)


def _bars(
    axes: Axes, values: Sequence[tuple[str, float]], colour: str | list[str], form: str
) -> None:
    labels = [textwrap.shorten(name, 32) for name, _ in values]
    bars = axes.barh(range(len(values)), [x for _, x in values], color=colour, tick_label=labels)
    axes.bar_label(bars, fmt=form, padding=2, size=8)
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)


def _shares(axes: Axes, values: Sequence[tuple[str, float]], title: str, colour: str) -> None:
    _bars(axes, values, colour, "%.2f")
    axes.set(xlim=(0, 1.2), xticks=[0, 0.5, 1])
    axes.set_title(title, size=9)


def _votes(axes: Axes, votes: Sequence[tuple[str, float]]) -> None:
    values = [value for _, value in votes]
    _bars(axes, votes, [FOR if value >= 0 else AGAINST for value in values], "%+.2f")
    low = min(0, *values)
    high = max(0, *values)
    room = 0.55 * (high - low) or 1  # for the numbers at the bars' ends
    axes.set_xlim(low - room if low else 0, high + room)
    axes.set_title("largest votes (logits)", size=9)
    axes.axvline(0, color="black", linewidth=0.8)


@styled()
def draw(shown: Any) -> Figure:
    """Draw the photo with its spatial concepts and bars for classes, global concepts and votes."""
    room = 2.5 if shown.spatial_concepts else 0.01  # for the pointers' labels
    panels = ["classes", "attention", "votes"] if shown.global_concepts else ["classes", "votes"]
    figure = Figure((7.7 + room, 4.4))
    rows: Any = [["photo", "room", panel] for panel in panels]
    places = figure.subplot_mosaic(rows, width_ratios=[3.8, room, 1.7])
    headline(figure, f"{label_of(shown.model)}: {shown.prediction}", shown)
    _point(places["photo"], shown)
    places["room"].set_axis_off()
    _shares(places["classes"], [*shown.probabilities.items()], "class probability", "#555555")
    if shown.global_concepts:
        strongest = [(each.name, each.attention) for each in shown.global_concepts[:BARS]]
        _shares(places["attention"], strongest, "attention to global concepts", FOR)
    _votes(places["votes"], shown.votes[:BARS])
    notes = [POINTED, VOTED] if shown.maps else [VOTED]
    if shown.model in LEAKY:
        notes.append(LEAK)
    footnote(figure, " ".join(notes))
    return figure
