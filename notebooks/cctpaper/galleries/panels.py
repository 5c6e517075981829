"""Birds with each spatial concept labelled at its place."""

import textwrap
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

from cctlib.data import ImageSet
from cctlib.explain import Concept, Explanation
from cctlib.explain.picture import HALO, YELLOW, mark, pointed, show_photo
from cctlib.explain.style import footnote, styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.drawing import SMALL, WIDTH
from cctpaper.galleries.examples import Case
from cctpaper.legend import look_of

# The paper's thresholds on the attention.
LIT = 0.6
SPATIAL = 0.3
GLOBAL = 0.2
# Where a label may stand, in shares of the photo's side: four on each of its edges.
SPOTS = np.array([(x, y) for x in (-0.04, 1.04) for y in (0.1, 0.37, 0.63, 0.9)])
KEY = (
    f"A line leads from each spatial concept with attention over {SPATIAL} to the patch that "
    "attends to it most, with one concept for a patch and one for an attribute. ✓ and ✗ say "
    "whether the labels agree."
)


def lit_patches(shown: Explanation) -> Tensor:
    """Flag the patches that the paper's figures light up."""
    return torch.stack([*shown.maps.values()]).amax(0) > LIT


def truth_of(data: ImageSet, index: int) -> dict[str, bool]:
    """Return whether the labels give an image each concept."""
    whole = data.all_global if data.parts else data
    return dict(zip(whole.concept_names, (whole.concepts[index] > 0).tolist(), strict=True))


def _label(concept: Concept, truth: dict[str, bool]) -> str:
    return f"{concept.name} {concept.attention:.2f}\u00a0{mark(truth[concept.name])}"


def _labelled_photo(axes: Axes, shown: Explanation, truth: dict[str, bool], size: float) -> None:
    show_photo(axes, shown.image)
    axes.set_autoscale_on(False)
    concepts = [concept for concept in pointed(shown) if concept.attention > SPATIAL]
    places = np.reshape([concept.place for concept in concepts], (-1, 2)) - shown.corner
    height, width = shown.image.shape[1:]
    spots = SPOTS * (width, height)
    # The shortest matching of places to spots has no crossing lines.
    _, chosen = linear_sum_assignment(cdist(places, spots))
    for concept, place, spot in zip(concepts, places, spots[chosen], strict=True):
        axes.plot(*np.c_[place, spot], "k", lw=0.8, clip_on=False, path_effects=HALO)
        axes.plot(*place, "o", color=YELLOW, mec="black", mew=0.7, ms=5.5)
        x, y = spot
        side = "right" if x < 0 else "left"
        axes.text(x, y, textwrap.fill(_label(concept, truth), 15), ha=side, va="center", size=size)


@styled()
def as_in_the_paper(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw a row for the first image of each case, with a panel for each model."""
    cases = [case for case in cases if case.shown]
    figure = Figure((WIDTH + 0.6, 3 * len(cases) or 1))
    blocks = figure.subfigures(len(cases) or 1, squeeze=False)
    for case, block in zip(cases, blocks.flat, strict=False):
        index = ids[case.shown[0]]
        name = data.class_names[data.labels[index]]
        truth = truth_of(data, index)
        block.suptitle(f"{case.heading}. True class: {name}", weight="bold", size=9.5)
        for axes, model in zip(
            block.subplots(1, len(models), gridspec_kw={"wspace": 0.12}), models, strict=True
        ):
            shown = model.explain(data.image(index))
            _labelled_photo(axes, shown, truth, SMALL)
            lit = lit_patches(shown)
            cell = np.divide(shown.image.shape[1:], lit.shape)
            y, x = (cell * lit.nonzero().numpy()).T
            axes.bar(x, cell[0], cell[1], y, align="edge", fill=False, ec=YELLOW, lw=0.6)
            look = look_of(shown.model)
            axes.spines[:].set(color=look.colour, linewidth=2)
            axes.set_title(f"{look.label}: {shown.prediction} {mark(shown.prediction == name)}")
            strong = [_label(x, truth) for x in shown.global_concepts if x.attention > GLOBAL]
            axes.set_xlabel("\n".join(strong), size=SMALL)
    footnote(
        figure,
        f"{KEY} Squares mark the patches whose top attention is over {LIT}, and the global "
        f"concepts over {GLOBAL} are listed below each photo.",
    )
    return figure


@styled()
def one_answer(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw one model's whole explanation of one image, wide enough to head a page."""
    index = ids[cases[0].shown[0]]
    shown = models[0].explain(data.image(index))
    truth = truth_of(data, index)
    look = look_of(shown.model)
    figure = Figure((9.4, 3.5))
    left, right = figure.subfigures(1, 2, width_ratios=[1.6, 1], wspace=0.04, squeeze=False).flat
    photo = left.subplots()
    _labelled_photo(photo, shown, truth, 9.5)
    photo.set_title("Concepts of its parts, with their attention", weight="bold")
    whole = {f"{x.name} {mark(truth[x.name])}": x.attention for x in shown.global_concepts}
    panels = {"Concepts of the whole bird": whole, "CCT's answer": shown.probabilities}
    units = ["attention", "probability"]
    for axes, title, unit in zip(right.subplots(2), panels, units, strict=True):
        names, values = zip(*[*panels[title].items()][:3], strict=True)
        axes.bar_label(axes.barh(names, values, color=look.colour), fmt="%.2f", padding=3)
        axes.set(xlim=(0, 1.15), xticks=[0, 0.5, 1], xlabel=unit)
        axes.set_title(title, weight="bold")
        axes.invert_yaxis()
    footnote(figure, f"The true class is {data.class_names[data.labels[index]]}. {KEY}")
    return figure


def first_explained(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Return what `explain` draws for the first image, with its true class for the caption."""
    index = ids[cases[0].shown[0]]
    image = data.image(index)
    height, width = image.shape[1:]
    figure = models[0].explain(image, box=(0, 0, width, height)).figure()
    footnote(figure, f"The true class is {data.class_names[data.labels[index]]}.")
    return figure
