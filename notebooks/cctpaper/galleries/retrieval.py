"""Latent concepts, shown by the images that they retrieve."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from cctlib.data import ImageSet
from cctlib.explain.picture import mark, show_photo
from cctlib.explain.style import footnote, styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.latent_gallery import Case, concepts, masked, thumbnail

__all__ = ["concepts", "masked", "retrieval"]


@styled()
def retrieval(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """A row for each case: the query, then its nearest images."""
    across = len(cases[0].shown)
    figure = Figure((1.45 * across + 0.4, 1.3 * len(cases) + 0.3))
    for case, row in zip(cases, figure.subplots(len(cases), across, squeeze=False), strict=True):
        wanted = data.labels[ids[case.shown[0]]]
        for rank, (position, axes) in enumerate(zip(case.shown, row, strict=True)):
            label = data.labels[ids[position]]
            name = textwrap.shorten(data.class_names[label], 23, placeholder="…")
            show_photo(axes, thumbnail(data.image(ids[position])))
            title = f"{mark(bool(label == wanted))} {name}" if rank else name
            axes.set_title(title, size=7.5, pad=2, weight="normal" if rank else "bold")
        row[0].set_ylabel(textwrap.fill(f"by {case.title}", 12), size=8)
    footnote(
        figure,
        "Left: the query, which is its class's first test image. Then its nearest test images; "
        "✓ marks the same class.",
    )
    return figure
