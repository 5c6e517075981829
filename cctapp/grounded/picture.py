"""A grounded model's picture: its regions outlined on the photo, and beside each its vote."""

import textwrap
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cctapp.grounded.crops import crop_of
from cctlib.explain.picture import AGAINST, FOR, headline, show_photo
from cctlib.explain.region_picture import badge, outline, tint
from cctlib.explain.style import footnote, styled

# `shown` is a `GroundedExplanation` throughout.
COLOURS = ("#f0e442", "#56b4e9", "#e69f00", "#cc79a7", "#009e73")  # one for each outline
DASHES = ("solid", "dashed", "dashdot", "dotted", "solid")
WIDE, HIGH = 12.6, 5.2  # inches
PHOTO = 4.3
LONGEST = 3  # a photo is drawn at most this many times as long as it is wide
SUMMED = "Votes are in logits, for {} against {}. The bars add up to the margin of {:.2f}."
ALONE = "Each vote is computed from the pixels inside its outline, and no others."
MEASURED = "Each vote is measured by running the model with and without that region."
CONTEXT = (
    "Each region was read with the whole photo in view, so its vote may draw on pixels outside it."
)
MAP = "The map's cells add up to the margin too: blue is for the answer, and red against."


def draw_regions(axes: Axes, shown: Any) -> None:
    """Draw the photo with its labelled outlines; and for windows, the map of evidence."""
    image = shown.image
    rows = shown.strongest_regions
    show_photo(axes, image)
    if shown.regions == "windows":
        tint(axes, image, shown.evidence)
    for row, colour, dashes in zip(rows, COLOURS, DASHES, strict=False):
        outline(axes, image, row.mask, colour, dashes)
        unshared = row.mask & (torch.stack([each.mask for each in rows]).sum(0) == 1)
        name = textwrap.shorten(row.name.removeprefix("window "), 18, placeholder="…")
        badge(axes, image, unshared if unshared.any() else row.mask, name, colour)
    height, width = image.shape[1:]
    shape = min(max(height / width, 1 / LONGEST), LONGEST)
    axes.set(xlim=(0, width), ylim=(height, 0), aspect=shape * width / height)


def _examples(axes: Axes, shown: Any, rows: list[Any], count: int, slots: int) -> None:
    """Draw a row for each region: its crop of this photo, then the two classes' typical ones."""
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
        wrapped = textwrap.fill(title, 8 * count + 6, max_lines=3, placeholder="…")
        axes.text(x, -0.55, wrapped, ha="center", va="bottom", size=8)
    axes.set(xlim=(-0.2, 1.6 + 2 * count), ylim=(slots + 0.7, -0.5), aspect="auto")
    axes.set_axis_off()


def _bars(axes: Axes, shown: Any, rows: list[Any], labels: list[str], slots: int) -> None:
    votes = [row.vote for row in rows]
    base = "base" if shown.measured else "bias"
    others = shown.margin - shown.margin_bias - sum(votes)
    rest = {"the others": others} if abs(others) >= 0.005 else {}
    rest[base] = shown.margin_bias
    places = [*range(len(rows)), *(len(rows) - 0.2 + n / 2 for n in range(len(rest)))]
    votes += rest.values()
    colours = [FOR if vote >= 0 else AGAINST for vote in votes]
    bars = axes.barh(places, votes, 0.4, color=colours, tick_label=[*labels, *rest] or None)
    axes.bar_label(bars, fmt="%+.2f", padding=2, size=9)
    low, high = min([0, *votes]), max([0, *votes])
    room = 0.55 * (high - low) or 1
    left = low - room if low < 0 else 0
    axes.set(xlim=(left, high + room), ylim=(slots + 0.7, -0.5), xlabel="vote (logits)")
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
        """Add axes, placed in inches so that the crops are square and level with their bars."""
        return figure.add_axes((left / WIDE, 0.09, width / WIDE, height / HIGH))

    draw_regions(panel(0.1, PHOTO, PHOTO), shown)
    rows = shown.strongest_regions
    slots = max(len(rows), 3)
    count = min(shown.crops.shape[2], 2) if shown.crops else 0
    width = (1.8 + 2 * count) * (PHOTO - 0.4) / (slots + 1.2)
    _examples(panel(PHOTO + 0.3, width), shown, rows, count, slots)
    labels = [textwrap.fill(row.name, 12, max_lines=2, placeholder="…") for row in rows]
    _bars(panel(PHOTO + width + 1.2, 1.6), shown, rows, labels, slots)
    if shown.measured:
        notes = [MEASURED]
    elif shown.isolated:
        notes = [ALONE]
    else:
        notes = [CONTEXT]
    notes.append(SUMMED.format(shown.prediction, shown.runner_up, shown.margin))
    if shown.regions == "windows":
        notes.append(MAP)
    footnote(figure, " ".join(notes))
    return figure
