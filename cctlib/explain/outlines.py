"""A grounded model's picture: its places outlined on the photo, and beside each its vote."""

import re
import textwrap

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from cctlib.explain.picture import AGAINST, FOR, show_photo
from cctlib.explain.reasons import GroundedExplanation
from cctlib.explain.style import footnote, styled
from cctlib.runs.crops import cut, windows

FINE = 160  # points a side, on which outlines are traced
COLOURS = ("#f0e442", "#56b4e9", "#e69f00", "#cc79a7", "#009e73")  # one for each row
MOST_CROPS = 3  # of each class
TALL = 3.1  # inches, of each panel
DECISIONS = 8  # rows, with concept labels
EDGE: list[patheffects.AbstractPathEffect] = [
    patheffects.withStroke(linewidth=3, foreground="black")
]
SUMMED = "A vote is in logits, for {} against {}. The bars sum to the margin of {:.2f}."
LIKENESS = "A part votes by its likeness, from −1 to 1, to a class's typical part."
DECIDED = "Only the decisions reach the class. Each is read where its number stands."


def smooth(maps: Tensor) -> Tensor:
    return F.interpolate(maps[None].cpu(), (FINE, FINE), mode="bicubic")[0]


def outline(axes: Axes, image: Tensor, inside: Tensor, colour: str, width: float) -> None:
    """Trace where `inside` (FINE, FINE) is above 0."""
    if inside.max() > 0:
        padded = F.pad(inside, (1, 1, 1, 1), value=-1)  # closes it along the photo's edges
        ys, xs = (np.linspace(0, side, FINE + 2) for side in image.shape[1:])
        lines = axes.contour(xs, ys, padded.numpy(), [0], colors=colour, linewidths=width)
        lines.set_path_effects(EDGE if width > 1 else [])


def short(name: str) -> str:
    return textwrap.fill(re.sub(r"^part (?=\d+$)", "", name), 12, max_lines=2, placeholder="…")


def badge(axes: Axes, x: float, y: float, text: str, colour: str) -> None:
    box = {"boxstyle": "round,pad=0.2", "fc": colour, "ec": "black", "lw": 0.6}
    axes.text(x, y, text, ha="center", va="center", size=8, bbox=box, zorder=4)


def _regions(axes: Axes, shown: GroundedExplanation, strong: list[str]) -> None:
    shares = smooth(shown.output.regions[0].T.unflatten(1, shown.grid))
    best, second = shares.topk(2, dim=0).values
    height, width = shown.image.shape[1:]
    for concept in sorted(shown.spatial_concepts, key=lambda each: each.name in strong):
        if concept.place:
            number = shown.concept_names.index(concept.name)
            own = shares[number]
            colour = COLOURS[strong.index(concept.name)] if concept.name in strong else "white"
            lead = own - torch.where(own == best, second, best)
            outline(axes, shown.image, lead, colour, 1.6 if concept.name in strong else 0.6)
            x, y, _ = windows(shown.maps[concept.name][None])[0].tolist()
            badge(axes, x * width, y * height, short(concept.name), colour)


def _crops(axes: Axes, shown: GroundedExplanation, strong: list[str], count: int) -> None:
    """A row a part: its crop of this photo, then each of the two classes' typical ones."""
    starts = {shown.answer: 1.5, shown.second: 2.6 + count}
    placed = {concept.name for concept in shown.spatial_concepts if concept.place}
    for row, name in enumerate(strong):
        part = shown.concept_names.index(name)
        tiles = {}
        if name in placed:
            tiles[0.0] = cut(shown.image, windows(shown.maps[name][None])[0], 96)
        else:  # a crop would be of whatever lies at the middle of a faint spread
            axes.text(0.47, row, "hardly\nin view", ha="center", va="center", size=8)
        for label, start in starts.items():
            typical = shown.crops.of(label, part)[:count] if shown.crops else []
            tiles |= {start + n: tile for n, tile in enumerate(typical)}
            likeness = shown.output.likeness[0, part, label]  # type: ignore[attr-defined]
            axes.text(start + count, row, f"{likeness:.2f}", va="center", size=8)
        for x, tile in tiles.items():
            extent = (x, x + 0.94, row + 0.47, row - 0.47)
            axes.imshow(tile.permute(1, 2, 0).numpy(), extent=extent)
        axes.plot(-0.3, row, "s", color=COLOURS[row], mec="black", mew=0.6, ms=9)
    titles = {0.47: "this photo"}
    titles |= {x + count / 2: f"typical {shown.names.classes[n]}" for n, x in starts.items()}
    for x, title in titles.items():
        wrapped = textwrap.fill(title, 8 + 7 * count, max_lines=2, placeholder="…")
        axes.text(x, -0.55, wrapped, ha="center", va="bottom", size=8)
    axes.set(xlim=(-0.7, 3.4 + 2 * count), ylim=(len(COLOURS) + 0.7, -0.5), aspect="auto")
    axes.set_axis_off()


def _places(axes: Axes, shown: GroundedExplanation, strong: list[str]) -> None:
    """Decisions that were read at one patch share a badge."""
    rows: dict[tuple[float, float], list[int]] = {}
    places = {concept.name: concept.place for concept in shown.global_concepts}
    for row, name in enumerate(strong):
        rows.setdefault(places[name] or (0, 0), []).append(row)
    for turn, ((x, y), here) in enumerate(rows.items()):
        colour = COLOURS[turn % len(COLOURS)]
        weights = smooth(shown.maps[strong[here[0]]][None])[0]
        outline(axes, shown.image, weights / weights.max() - 0.5, colour, 1.6)
        numbers = ", ".join(str(row + 1) for row in here)
        badge(axes, x - shown.corner[0], y - shown.corner[1], numbers, colour)


def _votes(axes: Axes, shown: GroundedExplanation, strong: list[str], labels: list[str]) -> None:
    votes = [shown.reasons[name] for name in strong]
    votes += [shown.margin - shown.margin_bias - sum(votes), shown.margin_bias]
    rows = [*range(len(strong)), len(strong) - 0.2, len(strong) + 0.3]
    colours = [FOR if vote >= 0 else AGAINST for vote in votes]
    bars = axes.barh(rows, votes, 0.4, color=colours, tick_label=[*labels, "the others", "bias"])
    axes.bar_label(bars, fmt="%+.2f", padding=2, size=8)
    low = min(0, *votes)
    high = max(0, *votes)
    room = 0.55 * (high - low) or 1
    bottom = max(len(strong), len(COLOURS)) + 0.7
    axes.set(xlim=(low - room, high + room), ylim=(bottom, -0.5), xlabel="vote")
    axes.tick_params(labelsize=8, left=False)
    axes.locator_params(axis="x", nbins=5)
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color="black", linewidth=0.8)


@styled()
def explanation(shown: GroundedExplanation) -> Figure:
    figure = Figure((10.6, 4.2))
    figure.set_layout_engine("none")
    share = shown.probabilities[shown.prediction]
    title = f"{shown.prediction} ({share:.0%}), and not {shown.runner_up}"
    figure.suptitle(title, weight="bold", x=0.01, ha="left")

    def panel(left: float, width: float) -> Axes:
        """In inches, so that the crops are square and level with their bars."""
        return figure.add_axes((left / 10.6, 0.1, width / 10.6, TALL / 4.2))

    photo = panel(0.1, TALL)
    voting = [name for name, vote in shown.reasons.items() if vote]
    if shown.beliefs:
        strong = voting[:DECISIONS]
        _places(photo, shown, strong)
        said = [textwrap.shorten(shown.said(name), 48) for name in strong]
        labels = [f"{row}. {words}" for row, words in enumerate(said, 1)]
        _votes(panel(6.2, 3.2), shown, strong, labels)
    else:
        strong = voting[: len(COLOURS)]
        _regions(photo, shown, strong)
        count = min(shown.crops.shape[2], MOST_CROPS) if shown.crops else 1
        width = (4.1 + 2 * count) * TALL / (len(COLOURS) + 1.2)
        _crops(panel(TALL + 0.3, width), shown, strong, count)
        labels = [textwrap.fill(name, 12, max_lines=2, placeholder="…") for name in strong]
        _votes(panel(TALL + width + 1.1, 1.6), shown, strong, labels)
    show_photo(photo, shown.image)
    summed = SUMMED.format(shown.prediction, shown.runner_up, shown.margin)
    footnote(figure, f"{DECIDED if shown.beliefs else LIKENESS} {summed} {shown.notice}")
    return figure
