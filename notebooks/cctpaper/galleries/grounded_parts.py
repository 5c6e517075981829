"""The grounded CCT's pictures: a row for each part, and one photo's reasons."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from torchvision.transforms.v2.functional import resize

from cctapp.grounded.crops import crop_of
from cctapp.report.gallery import outlined
from cctlib.data import ImageSet
from cctlib.explain.picture import show_photo
from cctlib.explain.style import styled
from cctlib.models.foreground import grown
from cctlib.runs import TrainedModel
from cctpaper.galleries.examples import Case

ACROSS = 7
CLEAR = 0.9  # the presence from which a part is shown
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
            mask = shown.maps[name] > 0.5
            photo = outlined(resize(shown.image, [2 * SIDE] * 2).expand(3, -1, -1), mask)
            tile = axes.inset_axes((column / ACROSS, 0, 0.96 / ACROSS, 1))
            show_photo(tile, crop_of(photo, grown(mask, len(mask) // 6), SIDE))
        axes.set_title(f"{name}: in {len(having)} of {len(photos)} images", loc="left", size=8.5)
    return figure
