"""One image, as each method explains it."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.data import ImageSet
from cctlib.explain.picture import frame, mark
from cctlib.explain.style import footnote, styled
from cctlib.models import centred
from cctlib.runs import TrainedModel, votes_of
from cctpaper.galleries.examples import Case
from cctpaper.legend import look_of
from cctpaper.rivals.base import Rival
from cctpaper.rivals.prototypes import PushedRival

ACROSS = 4  # photos for each method
BARS = 6
SIDE = 160  # pixels
KEY = (
    "Each method's units that add most to its answer, beyond their mean for the other classes. "
    "A photo is bright where the unit is found, and boxed at its peak. Methods that push their "
    "prototypes show the training patch that each one is. ProtoPFormer's global prototypes have "
    "no place, and are left out. ✓ and ✗ say whether the labels agree. The image is a random one."
)


@torch.no_grad()
@styled()
def by_each(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    index = ids[cases[0].shown[0]]
    down = math.ceil(len(models) / 2)
    image = data.image(index)
    truth = data.class_names[data.labels[index]]
    figure = Figure((10.5, 0.4 + 1.95 * down))
    figure.suptitle(f"True class: {truth}", weight="bold", size=11)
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
        block.suptitle(title, weight="bold", size=9.5)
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
    whole = data.all_global if data.parts else data
    has = dict(zip(whole.concept_names, (whole.concepts[index] > 0).tolist(), strict=True))
    names = model.names.global_concepts + model.names.spatial_concepts
    top = added.argsort(descending=True)[:BARS].tolist()
    labels = [f"{textwrap.shorten(names[n], 36)} {mark(has[names[n]])}" for n in top]
    axes.barh(range(len(top)), added[top].tolist(), color="#0072b2", tick_label=labels)
    axes.set_xlabel("vote against the other classes (logits)", size=8)
    axes.tick_params(labelsize=8)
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
    for unit in top[: ACROSS // 2 if isinstance(head, PushedRival) else ACROSS]:
        found = maps[..., unit]
        strength = (found - found.min()) / (found.max() - found.min()).clamp(min=1e-9)
        _photo(next(row), image, grid, int(found.argmax()), f"{added[unit]:+.2f}", strength)
        if isinstance(head, PushedRival):
            source, patch = head.sources[unit].tolist()
            axes = next(row)
            owners = head.owners()[:, unit]
            # In a copy of the data with other rows, that id is another image.
            if 0 <= source < len(data) and (owners[data.labels[source]] or not owners.any()):
                name = textwrap.fill(data.class_names[data.labels[source]], 20)
                _photo(axes, data.image(source), grid, patch, "looks like")
                axes.set_xlabel(name, size=7, labelpad=2)
            else:
                axes.set_axis_off()


def _photo(
    axes: Axes, image: Tensor, grid: torch.Size, patch: int, title: str, light: Tensor | None = None
) -> None:
    rows, columns = grid
    y, x = divmod(patch, columns)
    extent = (0, columns, rows, 0)
    axes.imshow(resize(image, [SIDE, SIDE]).permute(1, 2, 0).numpy(), extent=extent)
    if light is not None:
        veil = np.dstack([np.zeros((*grid, 3)), 0.55 * (1 - light.numpy())])
        axes.imshow(veil, extent=extent, interpolation="bilinear")
    for colour, width in {"black": 2.8, "white": 1.2}.items():  # shows on any bird
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 2, 2, fill=False, ec=colour, lw=width))
    axes.set(xlim=extent[:2], ylim=extent[2:])
    axes.set_title(title, size=8, pad=2)
    frame(axes)
