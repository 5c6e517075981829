"""The picture of a model with a concept table: the photo, and the attributes that decided."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from cctlib.explain.picture import AGAINST, FOR, YELLOW, headline, show_photo
from cctlib.explain.style import footnote, styled

# `shown` is a `GroundedExplanation` throughout.
BARS = 5  # attributes that get a bar of their own
GREY = "#999999"
RIM = withStroke(linewidth=4, foreground="white")
VOTES = (
    "The class is computed from the attributes alone. Each bar is an attribute's vote for {} "
    "minus its vote for {}, and the bars add up to the margin of {:.2f}."
)
PLACES = "In each small photo, yellow shows where the attribute was read. A ring marks the peak."
ALONE = "Each region was read from its own pixels, and no others."
CONTEXT = "The model had the whole photo in view, so other pixels may count too."


def deciding(shown: Any) -> dict[str, float]:
    """Return the largest votes, for the answer or against it, by the concept's name."""
    largest = list(shown.reasons.items())[:BARS]
    return {name: vote for name, vote in largest if vote}


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def _draw_votes(axes: Axes, shown: Any) -> None:
    votes = deciding(shown)
    labels = [_wrapped(shown.said(name), 28) for name in votes]
    colours = [FOR if vote > 0 else AGAINST for vote in votes.values()]
    rest = shown.margin - sum(votes.values())
    bars = axes.barh(
        range(len(votes) + 1),
        [*votes.values(), rest],
        height=0.6,
        color=[*colours, GREY],
        tick_label=[*labels, "any others, and the bias"],
    )
    axes.bar_label(bars, fmt="%+.2f", padding=3, size=11)
    reach = 1.5 * max(map(abs, [*votes.values(), rest])) or 1  # with room for the numbers
    axes.set(xlim=(-reach, reach), ylim=(BARS + 0.6, -0.6), xlabel="vote (logits)")
    axes.set_title(_wrapped(f"← for {shown.runner_up}", 18), loc="left", color=AGAINST, size=11)
    axes.set_title(_wrapped(f"for {shown.prediction} →", 18), loc="right", color=FOR, size=11)
    axes.tick_params(axis="y", left=False, labelsize=11)
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color="black", linewidth=0.8)


def _draw_place(axes: Axes, shown: Any, name: str) -> None:
    """Colour a grey photo where one attribute was read, and ring the peak."""
    show_photo(axes, (0.8 * shown.image.float().mean(0, keepdim=True)).byte())
    height, width = shown.image.shape[1:]
    weights = shown.maps[name]
    overlay = np.tile(to_rgba(YELLOW), (*weights.shape, 1))
    overlay[..., 3] = 0.85 * (weights / weights.max().clamp(min=1e-12)).numpy()
    axes.imshow(overlay, extent=(0, width, height, 0), interpolation="bilinear")
    place = next(each.place for each in shown.global_concepts if each.name == name)
    x, y = np.subtract(place, shown.corner)
    axes.plot(x, y, "o", ms=22, mfc="none", mec="black", mew=1.4, path_effects=[RIM])
    axes.set_title(_wrapped(shown.said(name), 24), size=10)


@styled()
def draw(shown: Any, places: bool = False) -> Figure:
    """Draw the photo beside its deciding attributes, and with `places`, where each was read."""
    figure = Figure((11, 7.9 if places else 5.2))
    probability = shown.probabilities[shown.prediction]
    headline(figure, f"{shown.prediction} ({probability:.0%}), and not {shown.runner_up}", shown)
    rows = figure.add_gridspec(2, height_ratios=[5, 2.4]) if places else figure.add_gridspec(1)
    top = rows[0].subgridspec(1, 2, width_ratios=[5, 3.8], wspace=0.06)
    photo, votes = top.subplots(squeeze=False).flat
    show_photo(photo, shown.image)
    _draw_votes(votes, shown)
    footnote(figure, VOTES.format(shown.prediction, shown.runner_up, shown.margin))
    if places:
        cells = rows[1].subgridspec(1, BARS)
        for number, name in enumerate(deciding(shown)):
            _draw_place(figure.add_subplot(cells[number]), shown, name)
        footnote(figure, f"{PLACES} {ALONE if shown.isolated else CONTEXT}")
    return figure
