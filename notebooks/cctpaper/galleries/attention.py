"""Images beside each model's attention to the global concepts."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from cctlib.data import ImageSet
from cctlib.explain.picture import frame, mark
from cctlib.explain.style import footnote, styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.drawing import SMALL, WIDTH
from cctpaper.galleries.examples import Case
from cctpaper.legend import look_of

MOST_BARS = 10  # more concepts than this are drawn as a grid
SCALE = PowerNorm(0.5, 0, 1)  # a square root, so that the runners-up show
SHADES = "BuPu"
BARS = "The bars are the attention to each concept."
GRID = "A cell is a concept, and a box holds those of one class."


@styled()
def examples(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw a block for each case, headed by how common it is, with a row for each image."""
    bars = len(data.concept_names) <= MOST_BARS
    rows = max(1, *(len(case.shown) for case in cases))
    down = math.ceil(len(cases) / 2)
    figure = Figure((WIDTH, down * (0.5 + rows * (1.15 if bars else 1.55))))
    blocks = figure.subfigures(down, 2, squeeze=False, wspace=0.04, hspace=0.04)
    headings = ["Truth", *(look_of(model.spec.model).label for model in models)]
    for case, block in zip(cases, blocks.flat, strict=False):
        block.suptitle(case.heading, weight="bold", size=8.5)
        widths = [0.5 if bars else 1, *[1] * len(models)]
        grid = block.subplots(rows, len(widths), squeeze=False, width_ratios=widths)
        for row, position in zip(grid, case.shown, strict=False):
            _example(row, data, ids[position], models, bars)
        for axes, heading in zip(grid[0], headings, strict=True):
            axes.set_title(heading, size=8.5)
        for axes in grid[len(case.shown) :].flat:
            axes.set_axis_off()
    if not bars:
        below = figure.add_axes((0.35, -0.04, 0.3, 0.015))
        shades = ScalarMappable(SCALE, SHADES)
        figure.colorbar(shades, below, location="bottom", ticks=[0, 0.1, 0.5, 1], label="attention")
    footnote(
        figure,
        "Under an image are its true class and concept. Under a model are its class, and its most "
        f"attended concept with that attention. {BARS if bars else GRID} The true concept is "
        "outlined.",
    )
    return figure


def _example(
    row: Sequence[Axes], data: ImageSet, index: int, models: Sequence[TrainedModel], bars: bool
) -> None:
    image = data.image(index)
    label = int(data.labels[index])
    truth = int(data.concepts[index].argmax())
    row[0].imshow(image.permute(1, 2, 0).numpy(), cmap="gray_r", interpolation="nearest")
    _write_below(row[0], data.class_names[label], data.concept_names[truth])
    frame(row[0])
    for axes, model in zip(row[1:], models, strict=True):
        output = model([image])
        attention = output.concept_scores[0].numpy()
        answer = int(output.logits.argmax())
        top = int(attention.argmax())
        _write_below(
            axes,
            f"{mark(answer == label)} {data.class_names[answer]}",
            f"{mark(top == truth)} {data.concept_names[top]} ({attention[top]:.2f})",
        )
        if bars:
            axes.bar(data.concept_names, attention, color=look_of(model.spec.model).colour)
            axes.bar(truth, 1, 1, fill=False)
            axes.set(yticks=[0, 1], ylim=(0, 1.05))
            axes.tick_params(labelsize=SMALL)
        else:
            _grid(axes, attention, truth, data)


def _write_below(axes: Axes, *lines: str) -> None:
    axes.set_xlabel("\n".join(textwrap.fill(x, 17) for x in lines), size=SMALL, labelpad=2)


def _grid(axes: Axes, attention: np.ndarray, truth: int, data: ImageSet) -> None:
    """Draw the attention as a square, with each class's concepts together."""
    classes = data.class_of_concept
    order = np.arange(len(attention)) if classes is None else classes.numpy().argsort(kind="stable")
    side = math.ceil(math.sqrt(len(attention)))
    cells = np.pad(attention[order], (0, -len(attention) % side), constant_values=np.nan)
    axes.pcolormesh(cells.reshape(-1, side), cmap=SHADES, norm=SCALE)
    if classes is not None:
        y, x = np.divmod(np.flatnonzero(np.diff(classes[order])) + 1, side)
        axes.vlines(x, y, y + 1, "#888888", lw=0.4)
        axes.hlines(y, 0, side, "#888888", lw=0.4)
    y, x = divmod(order.tolist().index(truth), side)
    axes.bar(x, 1, 1, y, align="edge", fill=False, lw=1.3, clip_on=False)
    axes.set(aspect=1, xlim=(0, side), ylim=(len(cells) // side, 0))
    frame(axes)
