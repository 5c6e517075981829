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
Truth = dict[str, bool]  # whether the image has each concept; empty if that is not known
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
    """The title; and above it any notice, such as that the photo is unfamiliar."""
    figure.suptitle(title, weight="bold", x=0.01, ha="left")
    if shown.notice:
        box = {"fc": YELLOW, "ec": "none", "pad": 4}
        figure.text(0.015, 1.02, textwrap.fill(shown.notice, 110), va="bottom", bbox=box)


def show_photo(axes: Axes, image: Tensor) -> None:
    """Draw in the image's own pixel coordinates."""
    height, width = image.shape[1:]
    if max(height, width) > LONGEST:
        image = resize(
            image, [math.ceil(n * LONGEST / max(height, width)) for n in (height, width)]
        )
    axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    frame(axes)


def caption(concept: Any, truth: Truth) -> str:
    verdict = f" {mark(truth[concept.name])}" if concept.name in truth else ""
    return f"{textwrap.shorten(concept.name, 44)} ({concept.attention:.2f}){verdict}"


def pointed(shown: Any) -> list[Any]:
    """The strongest spatial concepts that lead on some patch: one a patch, and one a kind."""
    if not shown.maps:
        return []
    leaders = torch.stack([*shown.maps.values()]).argmax(0).unique().tolist()
    seen = {[*shown.maps][number] for number in leaders} - {NO_CONCEPT}
    chosen: list[Any] = []
    for concept in (each for each in shown.spatial_concepts if each.name in seen):
        kind = concept.name.partition(":")[0]
        if all(c.place != concept.place and c.name.partition(":")[0] != kind for c in chosen):
            chosen.append(concept)
    return chosen[:POINTERS]


def square(axes: Axes, shown: Any) -> float:
    """Draw the photo in the middle of a square, and return the square's side."""
    show_photo(axes, shown.image)
    height, width = shown.image.shape[1:]
    side = max(height, width)
    axes.set(xlim=(width - side, width), ylim=((height + side) / 2, (height - side) / 2))
    axes.set_axis_off()
    return side


def point(axes: Axes, shown: Any, truth: Truth, low: float = 0.05) -> None:
    """Labels stand right of the photo, down to the share `low` of its height."""
    side = square(axes, shown)
    concepts = pointed(shown)
    if not concepts:
        return
    places = np.array([concept.place for concept in concepts]) - shown.corner
    x = axes.get_xlim()[1] + 0.06 * side
    bottom = axes.get_ylim()[0]
    spots = np.array([(x, bottom - side * y) for y in np.linspace(0.95, low, len(concepts))])
    # The shortest matching has no crossing lines.
    _, order = linear_sum_assignment(np.linalg.norm(places[:, None] - spots, axis=-1))
    for concept, place, spot in zip(concepts, places, spots[order], strict=True):
        line = np.stack([place, spot]).T
        axes.plot(*line, "k", lw=0.7, clip_on=False, path_effects=HALO, in_layout=False)
        axes.plot(*place, "o", color=YELLOW, mec="black", mew=0.7, ms=5, zorder=3)
        label = axes.text(
            spot[0] + 0.02 * side, spot[1], caption(concept, truth), va="center", size=8
        )
        label.set_in_layout(False)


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
    """One photo: pointers to its spatial concepts; the classes, global concepts and votes."""
    room = 2.5 if shown.spatial_concepts else 0.01  # for the pointers' labels
    panels = ["classes", "attention", "votes"] if shown.global_concepts else ["classes", "votes"]
    figure = Figure((7.7 + room, 4.4))
    rows: Any = [["photo", "room", panel] for panel in panels]
    places = figure.subplot_mosaic(rows, width_ratios=[3.8, room, 1.7])
    headline(figure, f"{label_of(shown.model)}: {shown.prediction}", shown)
    point(places["photo"], shown, {})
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
