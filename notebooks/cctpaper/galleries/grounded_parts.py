"""The grounded CCT's pictures: a row for each part, and one photo's reasons."""

from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.figure import Figure

from cctlib.data.base import ImageSet
from cctlib.explain.outlines import outline, smooth
from cctlib.explain.picture import YELLOW, show_photo
from cctlib.explain.style import footnote, styled
from cctlib.runs.crops import cut, windows
from cctlib.runs.saved import TrainedModel
from cctpaper.galleries.latent_gallery import Case

ACROSS = 7
CLEAR = 0.9  # the presence from which a part is shown
CONTEXT = 0.6  # the share of an image's side that is shown
SIDE = 128


@styled()
def rows(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Each part in the first of the images that show it, two parts to a line."""
    (model,) = models
    names = model.names.spatial_concepts
    photos: list[Any] = [model.explain(data.image(ids[at])) for at in cases[0].shown]
    down = -(-len(names) // 2)
    figure = Figure((10.4, 0.95 * down))
    panels = figure.subplots(down, 2, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    for number, (name, axes) in enumerate(zip(names, panels.flat, strict=False)):
        turn = number * len(photos) // len(names)  # so that the rows show different images
        having = [x for x in photos[turn:] + photos[:turn] if x.output.values[0, number] > CLEAR]
        for column, shown in enumerate(having[:ACROSS]):
            window = windows(shown.maps[name][None])[0]
            window[2] = CONTEXT
            share = smooth(shown.maps[name][None]).clamp(0, 1)
            mask = torch.nn.functional.interpolate(share[None], shown.image.shape[1:])[0]
            tile = axes.inset_axes((column / ACROSS, 0, 0.96 / ACROSS, 1))
            picture = cut(shown.image, window, SIDE)
            show_photo(tile, picture)
            outline(tile, picture, cut(mask, window, share.shape[-1])[0] - 0.5, YELLOW, 0.9)
        axes.set_title(f"{name}: in {len(having)} of {len(photos)} images", loc="left", size=8.5)
    footnote(figure, "Each part, outlined, in test images that were drawn at random.")
    return figure
