"""Images beside each model's attention to the global concepts."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cctlib.data import ImageSet
from cctlib.explain.picture import frame, mark
from cctlib.explain.style import styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.examples import Case
from cctpaper.legend import look_of

MOST_BARS = 10  # more concepts than this are drawn as a grid
SCALE = PowerNorm(0.5, 0, 1)  # a square root, so that the runners-up show
SHADES = "Blues"


@styled()
def examples(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """A block for each case, headed by how common it is; in it, a row for each image."""
    bars = len(data.concept_names) <= MOST_BARS
    rows = max(1, *(len(case.shown) for case in cases))
    blocks_down = math.ceil(len(cases) / 2)
    figure = Figure((10.5, blocks_down * (0.6 + rows * (1.3 if bars else 2.05)) + 0.55))
    heights = [figure.get_figheight() - 0.55, 0.55]
    body, key = figure.subfigures(2, 1, squeeze=False, height_ratios=heights).flat
    blocks = body.subfigures(blocks_down, 2, squeeze=False, wspace=0.05, hspace=0.04)
    for case, block in zip(cases, blocks.flat, strict=False):
        block.suptitle(f"{case.title}: {case.found:,} of {case.total:,}", weight="bold", size=10)
        widths = [0.55 if bars else 1, *[1] * len(models)]
        grid = block.subplots(rows, len(widths), squeeze=False, width_ratios=widths)
        for row, position in zip(grid, case.shown, strict=False):
            _example(row, data, ids[position], models, bars)
        if case.shown:
            headings = ["Truth", *(look_of(model.spec.model).label for model in models)]
            lines = max(axes.get_title().count("\n") + 1 for axes in grid[0])
            for axes, heading in zip(grid[0], headings, strict=True):
                place: Any = {"xycoords": "axes fraction", "textcoords": "offset points"}
                axes.annotate(
                    heading, (0.5, 1), (0, 8 + 10 * lines), ha="center", style="italic", **place
                )
        for axes in grid[len(case.shown) :].flat:
            axes.set_axis_off()
    _key(key, bars, data.class_of_concept is not None)
    return figure


def _example(
    row: Sequence[Axes], data: ImageSet, index: int, models: Sequence[TrainedModel], bars: bool
) -> None:
    image = data.image(index)
    label = int(data.labels[index])
    truth = int(data.concepts[index].argmax())
    row[0].imshow(image.permute(1, 2, 0).numpy(), cmap="gray_r", interpolation="nearest")
    row[0].set_title(f"{_wrapped(data.class_names[label])}\n{data.concept_names[truth]}", size=8)
    frame(row[0])
    for axes, model in zip(row[1:], models, strict=True):
        output = model([image])
        assert output.concept_scores is not None
        attention = output.concept_scores[0].numpy()
        answer = int(output.logits.argmax())
        top = int(attention.argmax())
        axes.set_title(
            f"{_wrapped(data.class_names[answer])} {mark(answer == label)}\n"
            f"{data.concept_names[top]} ({attention[top]:.2f}) {mark(top == truth)}",
            size=8,
        )
        if bars:
            axes.bar(range(len(attention)), attention, color=look_of(model.spec.model).colour)
            axes.add_patch(_outline(truth - 0.5, 0, 1))
            axes.set_xticks(range(len(attention)), data.concept_names, size=7.5)
            axes.set_yticks([0, 1], ["0", "1"], size=7.5)
            axes.set(ylim=(0, 1.05), xlim=(-0.7, len(attention) - 0.3))
        else:
            _grid(axes, attention, truth, data)


def _grid(axes: Axes, attention: np.ndarray, truth: int, data: ImageSet) -> None:
    """Concepts of one class sit together, so that a near miss looks near."""
    classes = data.class_of_concept
    order = np.arange(len(attention)) if classes is None else classes.numpy().argsort(kind="stable")
    side = math.ceil(math.sqrt(len(attention)))
    cells = np.pad(attention[order], (0, -len(attention) % side), constant_values=np.nan)
    axes.imshow(cells.reshape(-1, side), cmap=SHADES, norm=SCALE)
    if classes is not None:
        for cell in np.flatnonzero(np.diff(classes.numpy()[order])) + 1:
            y, x = divmod(int(cell), side)
            axes.vlines(x - 0.5, y - 0.5, y + 0.5, color="#bbbbbb", linewidth=0.5)
    for y in range(1, len(cells) // side):
        axes.axhline(y - 0.5, color="#bbbbbb", linewidth=0.5)
    y, x = divmod(order.tolist().index(truth), side)
    axes.add_patch(_outline(x - 0.5, y - 0.5, 1.4))
    frame(axes)


def _outline(x: float, y: float, width: float) -> Rectangle:
    return Rectangle((x, y), 1, 1, fill=False, color="black", lw=width, zorder=3, clip_on=False)


def _key(area: Any, bars: bool, nested: bool) -> None:
    shape = "Bars: attention to each concept." if bars else "A cell is a concept"
    if not bars:
        shape += ", boxed with its class." if nested else "."
        scale = area.colorbar(
            ScalarMappable(SCALE, SHADES), area.add_axes((0.82, 0.4, 0.16, 0.2)), location="bottom"
        )
        scale.set_ticks([0, 0.1, 0.5, 1], labels=["0", "0.1", "0.5", "1"], size=8)
        scale.ax.set_title("attention", size=8, pad=2)
    text = (
        "Over an image: its true class and concept. Over a model: its class, then its top concept "
        f"and that one's attention.\n{shape} The true concept is outlined. "
        "Shown are the first test images of each kind."
    )
    area.text(0.01, 0.45, text, va="center", size=8.5)


def _wrapped(name: str) -> str:
    return textwrap.fill(name, 21)
