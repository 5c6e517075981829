"""How part locations become patch targets, drawn with the transforms that training uses."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure

from cctlib.data import ImageSet, Preprocessing, Transform
from cctlib.explain.picture import HALO, YELLOW, show_photo
from cctlib.explain.style import footnote, styled
from cctlib.runs import TrainedModel
from cctlib.spec import Augmentation
from cctpaper.galleries.drawing import SIDE, SMALL, WIDTH
from cctpaper.galleries.examples import Case

RAW = Preprocessing(SIDE, (0, 0, 0), (1, 1, 1), "bilinear")
VIEWS: list[tuple[str, Augmentation, int]] = [  # a title, the augmentation, and the grid's side
    ("Cropped and resized", "none", 16),
    ("Randomly augmented", "flip-rotate", 14),
    ("Randomly augmented", "flip-rotate", 7),
]


@styled()
def through_transforms(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw a row for each image, with its parts and targets on three grids of patches."""
    assert data.parts
    figure = Figure((WIDTH, 2.5 * len(ids)))
    grid = figure.subplots(len(ids), len(VIEWS), squeeze=False)
    for row, index in zip(grid, ids.values(), strict=True):
        for axes, (title, augment, side) in zip(row, VIEWS, strict=True):
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(index + side)
                transform = Transform(RAW, augment)
                image, points = transform.with_parts(data.image(index), data.points(index))
            show_photo(axes, image)
            axes.set(title=f"{title}, {side} × {side}", autoscale_on=False)
            targets = data.parts.targets(torch.tensor([index]), points[None], (side, side))
            cell = SIDE / side
            y, x = cell * targets[0].any(-1).view(side, side).nonzero().numpy().T
            axes.bar(x, cell, cell, y, align="edge", fill=False, ec="#56b4e9", lw=1.3)
            for number, point in enumerate((SIDE * points).tolist(), 1):
                axes.plot(*point, "o", color=YELLOW, mec="black", mew=0.6)
                label = {"textcoords": "offset points", "size": SMALL, "path_effects": HALO}
                axes.annotate(str(number), point, (2, 2), **label)  # a hidden part is not drawn
    names = ", ".join(f"{number} {name}" for number, name in enumerate(data.parts.part_names, 1))
    footnote(figure, f"Squares are the patches that get a target. Dots are visible parts: {names}.")
    return figure
