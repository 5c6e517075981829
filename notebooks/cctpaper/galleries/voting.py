"""Pictures of how concepts vote: a sealed model's table, and one decision with a concept forced."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from cctlib.data import ImageSet
from cctlib.explain.picture import frame
from cctlib.explain.style import styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.drawing import SMALL, WIDTH
from cctpaper.galleries.examples import Case
from cctpaper.legend import look_of


@styled()
def table(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw the first model's votes, with each class's concepts side by side."""
    assert data.class_of_concept is not None
    votes = models[0].votes().iloc[data.class_of_concept.numpy().argsort(kind="stable")]
    figure = Figure((WIDTH, 3.3))
    axes = figure.subplots()
    image = axes.imshow(votes.T, cmap="RdBu", norm=CenteredNorm(), aspect="auto")
    axes.set_yticks(range(votes.shape[1]), votes.columns, size=SMALL)
    axes.set(xticks=[], xlabel=f"the {len(votes)} concepts, in the order of their classes")
    figure.colorbar(image, label="vote (logits)", pad=0.01, aspect=30)
    return figure


@styled()
def forced(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw an image's true class and another, before and after forcing a concept of the other."""
    class_of = data.class_of_concept
    shown = [ids[at] for case in cases for at in case.shown]
    assert class_of is not None
    figure = Figure((WIDTH, 0.8 + 1.2 * len(shown)))
    grid = figure.subplots(len(shown), 1 + len(models), squeeze=False)
    for number, (row, index) in enumerate(zip(grid, shown, strict=True)):
        image = data.image(index)
        label = int(data.labels[index])
        concept = int(np.random.RandomState(number).choice(np.flatnonzero(class_of != label)))
        classes = [label, int(class_of[concept])]
        row[0].imshow(image.permute(1, 2, 0).numpy(), cmap="gray_r", interpolation="nearest")
        truth = data.concept_names[int(data.concepts[index].argmax())]
        row[0].set_title(f"{truth}\nforced: {data.concept_names[concept]}", size=SMALL)
        frame(row[0])
        for axes, model in zip(row[1:], models, strict=True):
            before = model([image])
            after = before.intervene(concept, to=1, stream="global")
            for out, shift, title, colour in (
                (before, -0.2, "its own attention", "#bbbbbb"),
                (after, 0.2, "all attention on the forced concept", "#333333"),
            ):
                chances = model.probabilities(out.logits[0])[classes].tolist()
                bars = axes.barh([shift, 1 + shift], chances, 0.38, color=colour, label=title)
                axes.bar_label(bars, fmt="%.2f", padding=2, size=SMALL)
            axes.set(xlim=(0, 1.4), xticks=[0, 0.5, 1], ylim=(1.5, -0.5), yticks=[])
        names = [textwrap.fill(data.class_names[each], 14) for each in classes]
        row[1].set_yticks([0, 1], names, size=SMALL)
    for column, model in zip(grid.T[1:], models, strict=True):
        column[0].set_title(textwrap.fill(look_of(model.spec.model).label, 15), size=8.5)
        column[-1].set_xlabel("probability")
    figure.legend(*grid[0, 1].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
