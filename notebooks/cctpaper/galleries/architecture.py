"""The model's steps, drawn with the values that a trained head computes for one image."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch
from sklearn.decomposition import PCA
from sklearn.preprocessing import minmax_scale

from cctlib.data import ImageSet
from cctlib.explain.picture import AGAINST, FOR, frame
from cctlib.explain.style import footnote, styled
from cctlib.runs import TrainedModel
from cctpaper.galleries.drawing import SMALL, WIDTH, square_photo
from cctpaper.galleries.examples import Case

Point = tuple[float, float]
ROWS = 3  # concepts that are followed through the model
STEPS = {
    "slots": "Slots compete\nfor the tokens\n(Eq. 1, 2)",
    "vector": "Each gives a\nconcept vector\n(Eq. 3, 4)",
    "attention": "Tokens attend\nto the concepts\n(Eq. 5)",
    "vote": "The concepts\nvote\n(Eq. 6)",
}


def _arrow(
    start: Axes, end: Axes, tail: Point = (1, 0.5), tip: Point = (0, 0.5), bend: str = "arc3"
) -> None:
    line: dict[str, Any] = {
        "arrowstyle": "-|>",
        "shrinkA": 2,
        "shrinkB": 2,
        "connectionstyle": bend,
    }
    arrow = ConnectionPatch(tail, tip, start.transAxes, end.transAxes, color="#444444", **line)
    start.figure.add_artist(arrow)


@styled()
def with_values(
    cases: Sequence[Case], data: ImageSet, ids: dict[int, int], models: Sequence[TrainedModel]
) -> Figure:
    """Follow the most attended concepts of a spatial stream with slots, from image to answer."""
    shown = models[0].explain(data.image(ids[cases[0].shown[0]]))
    stream = shown.output.streams["spatial"]
    gamma = stream.gamma[0].mean(0)
    votes = shown.output.centred_contributions["spatial"][0, :, shown.answer]
    followed = gamma.topk(ROWS).indices.tolist()

    figure = Figure((WIDTH + 0.2, 3.3))
    figure.set_layout_engine("none")
    layout: Any = [["image", "tokens", *(f"{x}{row}" for x in STEPS), "sum"] for row in range(ROWS)]
    places = figure.subplot_mosaic(
        layout,
        width_ratios=[1.35, 1.35, 1, 0.9, 1, 0.9, 1.15],
        gridspec_kw={"left": 0, "right": 1, "wspace": 0.3, "hspace": 0.35},
    )
    square_photo(places["image"], shown.image)
    colours = minmax_scale(PCA(3, svd_solver="full").fit_transform(stream.tokens[0]))
    places["tokens"].imshow(colours.reshape(*shown.grid, 3).clip(0, 1))
    length, dim = stream.tokens[0].shape
    places["image"].set_title("Image", size=8)
    places["tokens"].set_title("The backbone\nmakes tokens", size=8)
    places["tokens"].set_xlabel(f"{length} × {dim} numbers", size=SMALL)
    _arrow(places["image"], places["tokens"])

    for row, concept in enumerate(followed):
        slots, vector, attention, vote = (places[f"{step}{row}"] for step in STEPS)
        slots.imshow(stream.slot_attention[0, concept].view(shown.grid), "magma", vmin=0)
        slots.set_xlabel(f"slot {concept + 1}", size=SMALL, labelpad=2)
        vector.imshow(stream.concepts[0, [concept]], "RdBu", aspect=16)
        vector.set_xlabel(f"{stream.concepts.shape[-1]} numbers", size=SMALL, labelpad=2)
        attention.imshow([*shown.maps.values()][concept], "magma", vmin=0)
        attention.set_xlabel(f"mean {gamma[concept]:.2f}", size=SMALL, labelpad=2)
        vote.set_box_aspect(0.28)
        vote.barh(0, abs(votes[concept]), color=FOR if votes[concept] > 0 else AGAINST)
        vote.set_xlim(0, 1.05 * votes[followed].abs().max())
        vote.set_xlabel(f"{votes[concept]:+.2f} logits", size=SMALL, labelpad=2)
        chain = [places["tokens"], slots, vector, attention, vote, places["sum"]]
        for start, end in pairwise(chain):
            _arrow(start, end)
    for step, title in STEPS.items():
        axes = places[f"{step}0"]
        axes.annotate(title, (0.5, 0.9), xycoords=(axes, figure.transFigure), ha="center", size=8)

    last = places[f"attention{ROWS - 1}"]
    _arrow(places["tokens"], last, (0.5, -0.2), (0.5, -0.25), "bar,angle=180,fraction=0.3")
    last.text(
        -1.2,
        -0.62,
        "the same tokens are the queries",
        transform=last.transAxes,
        ha="center",
        va="top",
        size=SMALL,
    )

    rest = votes.sum() - votes[followed].sum()
    total = places["sum"]
    total.set_box_aspect(1.35)
    total.set_title("The votes\nadd up", size=8)
    answer = textwrap.fill(shown.prediction, 12)
    total.text(
        0.5, 0.5, f"{answer}\n\n{shown.centred_logit:+.2f}", ha="center", va="center", size=8
    )
    others = f"{len(votes) - ROWS} other\nconcepts {rest:+.2f}\nbias {shown.centred_bias:+.2f}"
    total.set_xlabel(others, size=SMALL)
    for axes in places.values():
        frame(axes)
    footnote(
        figure,
        "A token's colour shows its first three principal components. The rows follow the "
        f"{ROWS} most attended of {len(votes)} concepts. Each map is bright at its own peak. A "
        "vote is what a concept adds to the answer's logit, minus the mean of what it adds to the "
        "other classes' logits.",
    )
    return figure
