"""CT above CCT on chosen images: the paper's panels, and ours with pointers."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from cctlib.data import ImageSet
from cctlib.explain import Concept, Explanation
from cctlib.explain.picture import POINTERS, YELLOW, Truth, caption, mark, point, square
from cctlib.explain.style import styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.examples import Case
from cctpaper.legend import look_of

# The paper's thresholds on the attention.
LIT = 0.6
SPATIAL = 0.3
GLOBAL = 0.2


def in_lit_patches(shown: Explanation) -> tuple[Tensor, list[Concept]]:
    """The paper's rule: the lit patches, and the concepts that pass its threshold in any."""
    lit = torch.stack([*shown.maps.values()]).amax(0) > LIT
    peaks = (
        c._replace(attention=(shown.maps[c.name] * lit).max().item())
        for c in shown.spatial_concepts
    )
    return lit, sorted((c for c in peaks if c.attention > SPATIAL), key=lambda c: -c.attention)


def _listed(title: str, concepts: Sequence[Concept], truth: Truth, most: int) -> list[str]:
    lines = [caption(concept, truth) for concept in concepts[:most]] or ["none"]
    if len(concepts) > most:
        lines.append(f"and {len(concepts) - most} more")
    return [title, *(f"  {line}" for line in lines)]


def _beside(axes: Axes, lines: list[str], y: float) -> None:
    text = axes.text(1.08, y, "\n".join(lines), transform=axes.transAxes, va="top", size=8)
    text.set_in_layout(False)


def _heading(axes: Axes, words: str) -> None:
    """A title that may be wider than its photo: a blank one makes the room."""
    axes.set_title(" ", loc="left", size=9)
    text = axes.text(0, 1.03, words, transform=axes.transAxes, size=9, style="italic")
    text.set_in_layout(False)


def _strong_global(shown: Explanation, truth: Truth) -> list[str]:
    return _listed("Global", [c for c in shown.global_concepts if c.attention > GLOBAL], truth, 4)


def _paper_panel(axes: Axes, shown: Explanation, truth: Truth) -> None:
    lit, concepts = in_lit_patches(shown)
    height, width = shown.image.shape[1:]
    square(axes, shown)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    veil = np.dstack([np.zeros((*lit.shape, 3)), 0.45 * ~lit.numpy()])
    axes.imshow(veil, extent=(0, width, height, 0), interpolation="nearest")
    high = height / lit.shape[0]
    wide = width / lit.shape[1]
    for y, x in lit.nonzero().tolist():
        axes.add_patch(Rectangle((x * wide, y * high), wide, high, fill=False, ec=YELLOW, lw=0.7))
    axes.set(**limits)
    lines = [*_listed("Spatial", concepts, truth, 6), "", *_strong_global(shown, truth)]
    _beside(axes, lines, 1)


def _pointer_panel(axes: Axes, shown: Explanation, truth: Truth) -> None:
    point(axes, shown, truth, low=0.4)
    _beside(axes, _strong_global(shown, truth), 0.32)


@styled()
def _cases(
    panel: Callable[[Axes, Explanation, Truth], None],
    key: str,
    cases: Sequence[Case],
    data: ImageSet,
    ids: dict[int, int],
    models: Sequence[TrainedModel],
) -> Figure:
    """A block for each case, with one image; in it, a row for each model."""
    assert data.parts
    down = math.ceil(len(cases) / 2)
    figure = Figure((10.5, down * (0.55 + 2.35 * len(models)) + 0.5))
    heights = [figure.get_figheight(), 0.5]
    body, below = figure.subfigures(2, 1, height_ratios=heights, squeeze=False).flat
    below.text(0.01, 0.5, textwrap.fill(key, 170), va="center", size=8.5)
    for case, block in zip(cases, body.subfigures(down, 2, squeeze=False).flat, strict=False):
        title = f"{case.title}: {case.found:,} of {case.total:,}"
        if not case.shown:
            block.suptitle(title, weight="bold", size=10)
            continue
        index = ids[case.shown[0]]
        name = data.class_names[data.labels[index]]
        block.suptitle(f"{title}\nTrue class: {name}", weight="bold", size=10)
        marks = torch.cat([data.concepts[index], data.parts.present[index]])
        truth = dict(zip(data.concept_names + data.parts.names, (marks > 0).tolist(), strict=True))
        rows = block.subplots(len(models), 2, squeeze=False, width_ratios=[1, 1.4])
        for (axes, room), model in zip(rows, models, strict=True):
            shown = model.explain(data.image(index))
            panel(axes, shown, truth)
            room.set_axis_off()
            label = look_of(shown.model).label
            _heading(axes, f"{label}: {shown.prediction} {mark(shown.prediction == name)}")
    return figure


TICKS = (
    f"Global concepts are those over {GLOBAL}. In brackets: the attention. ✓ and ✗ say whether the "
    "labels give the image that class or concept. Each image is a random one of its kind."
)
as_in_the_paper = partial(
    _cases,
    _paper_panel,
    f"A patch is lit if its top attention is over {LIT}; spatial concepts are those over {SPATIAL} "
    f"in a lit patch. {TICKS}",
)
with_pointers = partial(
    _cases,
    _pointer_panel,
    f"The {POINTERS} strongest spatial concepts, one a patch and one a kind, each point to the "
    f"patch that attends to them most. {TICKS}",
)


def first_explained(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """What `explain` draws for the first image, under its true class."""
    index = ids[cases[0].shown[0]]
    image = data.image(index)
    figure = models[0].explain(image, box=(0, 0, image.shape[2], image.shape[1])).figure()
    truth = data.class_names[data.labels[index]]
    figure.texts[0].set_text(f"{figure.get_suptitle()} (true class: {truth})")
    return figure
