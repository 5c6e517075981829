"""One image, as each method explains it."""

import math
import textwrap
from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from torch import Tensor

from cctlib.data import ImageSet
from cctlib.explain.picture import HALO, mark
from cctlib.explain.style import footnote, styled
from cctlib.models import centred
from cctlib.runs import TrainedModel, votes_of
from cctpaper.galleries.drawing import FILL, SIDE, SMALL, WIDTH, square_photo
from cctpaper.galleries.examples import Case
from cctpaper.galleries.panels import truth_of
from cctpaper.legend import look_of
from cctpaper.rivals.base import Rival
from cctpaper.rivals.prototypes import PushedRival

ACROSS = 4  # photos for each method
BARS = 5
KEY = (
    "Each panel has the units that add most to that method's answer, and their votes in logits, "
    "minus the mean vote for the other classes. A square marks where a unit is found most "
    "strongly. A method that takes its prototypes from training photos also shows that photo. "
    "ProtoPFormer's global prototypes have no place, and are left out. ✓ and ✗ say whether the "
    "labels agree."
)


@torch.no_grad()
@styled()
def by_each(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Draw a panel for each model, with the evidence for its answer."""
    index = ids[cases[0].shown[0]]
    down = math.ceil(len(models) / 2)
    image = data.image(index)
    truth = data.class_names[data.labels[index]]
    figure = Figure((WIDTH, 0.4 + 1.4 * down))
    figure.suptitle(f"True class: {truth}", weight="bold", size=10)
    blocks = figure.subfigures(down, 2, squeeze=False, wspace=0.05, hspace=0.05)
    for block, model in zip(blocks.flat, models, strict=False):
        tokens = model.tokens([image])
        head = model.network.head
        output = model.network(tokens)
        answer = int(output.logits.argmax())
        votes = votes_of(output)
        assert votes
        beta = votes.beta.view(*votes.gamma.shape[1:], -1)
        added = (votes.gamma[0] * centred(beta)[..., answer]).sum(0)
        named = model.names.classes[answer]
        title = f"{look_of(model.spec.model).label}: {named} {mark(named == truth)}"
        block.suptitle(title, weight="bold", size=8)
        summary, patches, _ = model.network.scaled(tokens)
        maps = head.maps(summary, patches) if isinstance(head, Rival) else None
        if maps is None:
            _named_units(block.subplots(), added, model, data, index)
        else:
            _placed_units(block, added, maps[0].cpu(), image, model, data)
    footnote(figure, KEY)
    return figure


def _named_units(
    axes: Axes, added: Tensor, model: TrainedModel, data: ImageSet, index: int
) -> None:
    has = truth_of(data, index)
    names = model.names.global_concepts + model.names.spatial_concepts
    top = added.argsort(descending=True)[:BARS].tolist()
    labels = [f"{textwrap.shorten(names[n], 36)} {mark(has[names[n]])}" for n in top]
    axes.barh(labels, added[top].tolist(), color=look_of(model.spec.model).colour)
    axes.set_xlabel("vote (logits)", size=SMALL)
    axes.tick_params(labelsize=SMALL)
    axes.invert_yaxis()


def _placed_units(
    block: SubFigure,
    added: Tensor,
    maps: Tensor,
    image: Tensor,
    model: TrainedModel,
    data: ImageSet,
) -> None:
    head = model.network.head
    grid = maps.shape[:2]
    row = iter(block.subplots(1, ACROSS))
    top = added[: maps.shape[-1]].argsort(descending=True).tolist()
    count = ACROSS // 2 if isinstance(head, PushedRival) else ACROSS
    for unit in top[:count]:
        _photo(next(row), image, grid, int(maps[..., unit].argmax()), f"{added[unit]:+.2f}")
        if isinstance(head, PushedRival):
            source, patch = head.sources[unit].tolist()
            axes = next(row)
            owners = head.owners()[:, unit]
            # In a copy of the data with other rows, that id is another image.
            if 0 <= source < len(data) and (owners[data.labels[source]] or not owners.any()):
                name = textwrap.fill(data.class_names[data.labels[source]], 14)
                _photo(axes, data.image(source), grid, patch, "looks like")
                axes.set_xlabel(name, size=7, labelpad=2)
            else:
                axes.set_axis_off()


def _photo(axes: Axes, image: Tensor, grid: torch.Size, patch: int, title: str) -> None:
    square_photo(axes, image)
    axes.set_title(title, size=SMALL, pad=2)
    y, x = divmod(patch, grid[1])
    centre = SIDE * (x + 0.5) / grid[1], SIDE * (y + 0.5) / grid[0]
    axes.plot(*centre, "s", ms=11, mfc="none", mec=FILL, mew=1.5, path_effects=HALO, scalex=False)
