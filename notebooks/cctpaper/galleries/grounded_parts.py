"""Pictures of regions: a row for each part, and measured votes beside CCT's attention."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torchvision.transforms.v2.functional import resize

from cctapp.grounded.crops import crop_of
from cctapp.report.gallery import outlined
from cctlib.data import ImageSet
from cctlib.explain.measured import measured_votes
from cctlib.explain.picture import show_photo
from cctlib.explain.region_picture import show_votes
from cctlib.explain.style import styled
from cctlib.models.foreground import grown
from cctlib.runs import TrainedModel
from cctpaper.galleries.drawing import WIDTH
from cctpaper.galleries.examples import Case

ACROSS = 4
CLEAR = 0.9  # the presence from which a part is shown
SIDE = 128


@styled()
def rows(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw each part in the first of the images that show it, two parts to a line."""
    (model,) = models
    names = model.names.spatial_concepts
    photos: list[Any] = [model.explain(data.image(ids[at])) for at in cases[0].shown]
    down = math.ceil(len(names) / 2)
    figure = Figure((WIDTH, 1.1 * down))
    panels = figure.subplots(down, 2, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    for number, (name, axes) in enumerate(zip(names, panels.flat, strict=False)):
        turn = number * len(photos) // len(names)  # so that the rows show different images
        having = [x for x in photos[turn:] + photos[:turn] if x.output.values[0, number] > CLEAR]
        for column, shown in enumerate(having[:ACROSS]):
            mask = shown.maps[name] > 0.5
            photo = outlined(resize(shown.image, [2 * SIDE] * 2).expand(3, -1, -1), mask)
            tile = axes.inset_axes((column / ACROSS, 0, 0.96 / ACROSS, 1))
            show_photo(tile, crop_of(photo, grown(mask, len(mask) // 6), SIDE))
        axes.set_title(f"{name}: in {len(having)} of {len(photos)} images", loc="left", size=8.5)
    return figure


@styled()
def beside_attention(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw where a model's patches attend to a concept, above the same photos' measured votes."""
    (model,) = models
    figure = Figure((WIDTH, 4.1))
    panels = figure.subplots(2, len(cases[0].shown), squeeze=False)
    for (above, below), position in zip(panels.T, cases[0].shown, strict=True):
        photo = resize(data.image(ids[position]), [2 * SIDE] * 2)
        shown = model.explain(photo)
        show_photo(above, shown.image)
        peaks = torch.stack([*shown.maps.values()]).amax(0).numpy()
        height, width = shown.image.shape[1:]
        above.imshow(peaks, "inferno", vmin=0, vmax=1, alpha=0.65, extent=(0, width, height, 0))
        above.set_title(textwrap.fill(shown.prediction, 22), size=8.5)
        show_votes(below, measured_votes(model, photo))
    for axes, title in zip(panels[:, 0], ["CCT's attention", "Measured votes"], strict=True):
        axes.text(-0.04, 0.5, title, rotation=90, ha="right", va="center", transform=axes.transAxes)
    return figure
