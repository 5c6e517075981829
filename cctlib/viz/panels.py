"""Photos with their spatial and global concepts: the paper's panels, and ours with pointers."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.analysis.examples import Case
from cctlib.data.base import ImageSet
from cctlib.runs.explanation import Concept, Explanation
from cctlib.runs.saved import TrainedModel
from cctlib.viz.attention import frame, mark
from cctlib.viz.style import MODELS, footnote, styled

LIT, SPATIAL, GLOBAL = 0.6, 0.3, 0.2  # the paper's thresholds on the attention
POINTERS = 7
LONGEST = 640  # pixels a side that are worth drawing
YELLOW = "#f0e442"
HALO = [patheffects.withStroke(linewidth=2.4, foreground="white")]
Truth = dict[str, bool]  # whether the image has each concept; empty if that is not known
LEAK = (
    "CCT's decision also passes through its concept vectors, so this attention shows what the "
    "model recognises, and not all of why it decides."
)


def show_photo(axes: Axes, image: Tensor) -> None:
    """Draw in the image's own pixel coordinates."""
    height, width = image.shape[1:]
    if max(height, width) > LONGEST:
        image = resize(
            image, [math.ceil(n * LONGEST / max(height, width)) for n in (height, width)]
        )
    axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    frame(axes)


def _label(concept: Concept, truth: Truth) -> str:
    verdict = f" {mark(truth[concept.name])}" if concept.name in truth else ""
    return f"{textwrap.shorten(concept.name, 44)} ({concept.attention:.2f}){verdict}"


def pointed(shown: Explanation) -> list[Concept]:
    """The strongest spatial concepts, at most one a patch and one a kind (`wing color`, say)."""
    chosen: list[Concept] = []
    for concept in shown.spatial_concepts:
        kind = concept.name.partition(":")[0]
        if all(c.place != concept.place and c.name.partition(":")[0] != kind for c in chosen):
            chosen.append(concept)
    return chosen[:POINTERS]


def in_lit_patches(shown: Explanation) -> tuple[Tensor, list[Concept]]:
    """The paper's rule: the lit patches, and the concepts that pass its threshold in any."""
    lit = torch.stack([*shown.maps.values()]).amax(0) > LIT
    peaks = (
        c._replace(attention=(shown.maps[c.name] * lit).max().item())
        for c in shown.spatial_concepts
    )
    return lit, sorted((c for c in peaks if c.attention > SPATIAL), key=lambda c: -c.attention)


def _square(axes: Axes, shown: Explanation) -> float:
    """Draw the photo in the middle of a square, and return the square's side."""
    show_photo(axes, shown.image)
    height, width = shown.image.shape[1:]
    side = max(height, width)
    axes.set(xlim=(width - side, width), ylim=((height + side) / 2, (height - side) / 2))
    axes.set_axis_off()
    return side


def _with_pointers(axes: Axes, shown: Explanation, truth: Truth, low: float = 0.05) -> None:
    """Labels stand right of the photo, down to the share `low` of its height."""
    side, concepts = _square(axes, shown), pointed(shown)
    if not concepts:
        return
    places = np.array([concept.place for concept in concepts]) - shown.corner
    x, bottom = axes.get_xlim()[1] + 0.06 * side, axes.get_ylim()[0]
    spots = np.array([(x, bottom - side * y) for y in np.linspace(0.95, low, len(concepts))])
    # The shortest matching has no crossing lines.
    _, order = linear_sum_assignment(np.linalg.norm(places[:, None] - spots, axis=-1))
    for concept, place, spot in zip(concepts, places, spots[order], strict=True):
        line = np.stack([place, spot]).T
        axes.plot(*line, "k", lw=0.7, clip_on=False, path_effects=HALO, in_layout=False)
        axes.plot(*place, "o", color=YELLOW, mec="black", mew=0.7, ms=5, zorder=3)
        label = axes.text(
            spot[0] + 0.02 * side, spot[1], _label(concept, truth), va="center", size=8
        )
        label.set_in_layout(False)


def _listed(title: str, concepts: Sequence[Concept], truth: Truth, most: int) -> list[str]:
    more = [f"and {len(concepts) - most} more"] if len(concepts) > most else []
    lines = [*(_label(concept, truth) for concept in concepts[:most]), *more] or ["none"]
    return [title, *(f"  {line}" for line in lines)]


def _beside(axes: Axes, lines: list[str], y: float, anchor: str) -> None:
    text = axes.text(1.08, y, "\n".join(lines), transform=axes.transAxes, va=anchor, size=8)
    text.set_in_layout(False)


def _strong_global(shown: Explanation, truth: Truth) -> list[str]:
    return _listed("Global", [c for c in shown.global_concepts if c.attention > GLOBAL], truth, 4)


def _paper_panel(axes: Axes, shown: Explanation, truth: Truth) -> None:
    lit, concepts = in_lit_patches(shown)
    height, width = shown.image.shape[1:]
    _square(axes, shown)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    veil = np.dstack([np.zeros((*lit.shape, 3)), 0.45 * ~lit.numpy()])
    axes.imshow(veil, extent=(0, width, height, 0), interpolation="nearest")
    high, wide = height / lit.shape[0], width / lit.shape[1]
    for y, x in lit.nonzero().tolist():
        axes.add_patch(Rectangle((x * wide, y * high), wide, high, fill=False, ec=YELLOW, lw=0.7))
    axes.set(**limits)
    lines = [*_listed("Spatial", concepts, truth, 6), "", *_strong_global(shown, truth)]
    _beside(axes, lines, 1, "top")


def _pointer_panel(axes: Axes, shown: Explanation, truth: Truth) -> None:
    _with_pointers(axes, shown, truth, low=0.4)
    _beside(axes, _strong_global(shown, truth), 0.32, "top")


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
    body, below = figure.subfigures(
        2, 1, height_ratios=[figure.get_figheight(), 0.5], squeeze=False
    ).flat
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
            answer = f"{MODELS[shown.model].label}: {shown.prediction}"
            heading = axes.set_title(" ", loc="left", size=9)
            text = axes.text(
                0,
                1.03,
                f"{answer} {mark(shown.prediction == name)}",
                transform=axes.transAxes,
                size=heading.get_size(),
                style="italic",
            )
            text.set_in_layout(False)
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


def _bars(axes: Axes, values: dict[str, float], title: str, colour: str) -> None:
    labels = [textwrap.shorten(name, 32) for name in values]
    bars = axes.barh(range(len(values)), [*values.values()], color=colour, tick_label=labels)
    axes.bar_label(bars, fmt="%.2f", padding=2, size=8)
    axes.set(xlim=(0, 1.2), xticks=[0, 0.5, 1], xlabel=title)
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)


@styled()
def explanation(shown: Explanation) -> Figure:
    """One photo: pointers to its spatial concepts, then the classes and the global concepts."""
    look, room = MODELS[shown.model], 2.5 if shown.spatial_concepts else 0.01
    figure = Figure((7.2 + room, 3.7))
    places = figure.subplot_mosaic("PRC;PRG", width_ratios=[3.3, room, 1.7])
    _with_pointers(places["P"], shown, {})
    places["R"].set_axis_off()
    figure.suptitle(f"{look.label}: {shown.prediction}", weight="bold", x=0.01, ha="left")
    _bars(places["C"], shown.probabilities, "class probability", "#555555")
    if strongest := {concept.name: concept.attention for concept in shown.global_concepts[:5]}:
        _bars(places["G"], strongest, "attention to global concepts", look.colour)
    else:
        places["G"].set_axis_off()
    pointers = (
        "Each spatial concept points to the patch that attends to it most, with that attention."
    )
    notes = [pointers * bool(shown.maps), LEAK * shown.model.startswith("cct"), shown.notice]
    footnote(figure, " ".join(filter(None, notes)))
    return figure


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
