"""Pictures of how concepts vote: a sealed model's table, and one decision with a concept forced."""

import textwrap
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure

from cctlib.data import ImageSet
from cctlib.explain.picture import frame
from cctlib.explain.style import styled
from cctlib.models import centred
from cctlib.runs import TrainedModel
from cctpaper.galleries.examples import Case
from cctpaper.legend import look_of


@styled()
def table(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """The first model's votes, with each class's concepts side by side."""
    votes = models[0].votes()
    votes[:] = centred(torch.tensor(votes.to_numpy())).numpy()
    if data.class_of_concept is not None:
        votes = votes.iloc[data.class_of_concept.numpy().argsort(kind="stable")]
    figure = Figure((3.2 + 0.105 * max(len(votes), 30), 1.5 + 0.16 * max(votes.shape[1], 8)))
    axes = figure.subplots()
    limit = float(np.abs(votes.to_numpy()).max())
    image = axes.imshow(votes.T, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    axes.set_xticks(range(len(votes)), votes.index, rotation=90, size=7)
    axes.set_yticks(range(votes.shape[1]), votes.columns, size=7.5)
    axes.set(xlabel="concept", ylabel="class")
    figure.colorbar(image, label="vote against the other classes (logits)", pad=0.01, aspect=30)
    return figure


@styled()
def forced(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Each image's true and rival class, before and after forcing a concept of the rival class."""
    class_of = data.class_of_concept
    shown = [ids[at] for case in cases for at in case.shown]
    assert class_of is not None
    figure = Figure((2.6 + 2.5 * len(models), 0.8 + 1.6 * len(shown)))
    grid = figure.subplots(len(shown), 1 + len(models), squeeze=False)
    for number, (row, index) in enumerate(zip(grid, shown, strict=True)):
        image = data.image(index)
        label = int(data.labels[index])
        concept = int(np.random.RandomState(number).choice(np.flatnonzero(class_of != label)))
        classes = [label, int(class_of[concept])]
        row[0].imshow(image.permute(1, 2, 0).numpy(), cmap="gray_r", interpolation="nearest")
        truth = data.concept_names[int(data.concepts[index].argmax())]
        row[0].set_title(f"{truth}; forced: {data.concept_names[concept]}", size=8.5)
        frame(row[0])
        for axes, model in zip(row[1:], models, strict=True):
            before = model([image])
            after = before.intervene(concept, to=1, stream="global")
            for out, shift, title, colour in (
                (before, -0.2, "its own attention", "#bbbbbb"),
                (after, 0.2, "all attention on the forced concept", "#0072b2"),
            ):
                chances = model.probabilities(out.logits[0])[classes].tolist()
                bars = axes.barh([shift, 1 + shift], chances, 0.38, color=colour, label=title)
                axes.bar_label(bars, fmt="%.2f", padding=2, size=8)
            axes.set(xlim=(0, 1.2), xticks=[0, 0.5, 1], ylim=(1.5, -0.5), yticks=[])
            if not number:
                axes.set_title(look_of(model.spec.model).label)
        names = [textwrap.fill(data.class_names[each], 16) for each in classes]
        row[1].set_yticks([0, 1], names, size=8)
    for axes in grid[-1, 1:]:
        axes.set_xlabel("class probability")
    figure.legend(*grid[0, 1].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
