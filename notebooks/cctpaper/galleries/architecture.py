"""Our drawing of the model."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from cctlib.explain.style import styled

GREY = "#eeeeee"
BLUE = "#d3e7f5"
ORANGE = "#fbe8c2"
GREEN = "#d2efe5"
Point = tuple[float, float]


def _box(axes: Axes, centre: Point, size: Point, title: str, text: str, colour: str) -> None:
    x, y = centre
    width, height = size
    corner = (x - width / 2, y - height / 2)
    rounded = "round,pad=0,rounding_size=0.8"
    axes.add_patch(FancyBboxPatch(corner, width, height, rounded, fc=colour, ec="#444444", lw=0.8))
    axes.text(x, y + height / 2 - 2, title, ha="center", va="center", weight="bold")
    axes.text(
        x, y - 1.4, text, ha="center", va="center", size=8.3, parse_math=True, linespacing=1.5
    )


def _arrow(axes: Axes, *points: Point, dashed: bool = False) -> None:
    line = {"color": "#333333", "linewidth": 1.1, "linestyle": "--" if dashed else "-"}
    axes.plot(*zip(*points[:-1], strict=True), **line)  # type: ignore[arg-type]
    props = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, **line}
    axes.annotate("", points[-1], points[-2], arrowprops=props)


@styled()
def architecture() -> Figure:
    figure = Figure((10, 4.3))
    axes = figure.subplots()
    axes.set(xlim=(0, 100), ylim=(0, 43), aspect="equal")
    axes.set_axis_off()
    stream = FancyBboxPatch((19, 0.5), 65, 42, "round,pad=0,rounding_size=1", fc="none", ec="#999")
    axes.add_patch(stream)
    heading = "One stream. Global: E is the summary token. Spatial: E is the patch tokens."
    axes.text(51.5, 40.3, heading, ha="center", va="center", color="#444444")

    slots = (
        "slots compete for the tokens, $T$ times\n"
        r"$A = \mathrm{softmax}_{\mathrm{slots}}(qk^\top/\sqrt{d})$"
        "\n"
        r"$S \leftarrow \mathrm{GRU}(\bar{A}v,\ S)$, and at last $S + P$"
    )
    attention = (
        "tokens ask, concepts answer\n"
        r"$a = \mathrm{softmax}_{\mathrm{concepts}}(QK^\top/\sqrt{d/H})$"
        "\n"
        r"$\gamma$: $a$ averaged over tokens"
        "\n"
        r"$\beta$: each value's vote for each class"
    )
    _box(axes, (7.5, 31), (14, 7), "Image", "", GREY)
    _box(axes, (7.5, 18), (14, 11), "Backbone", "ViT, Swin,\nConvNeXt, ResNet", GREY)
    _box(axes, (37.5, 18), (27, 13), "CCT: Concept-Slot-Attention", slots, BLUE)
    _box(axes, (37.5, 5.5), (27, 7), "or CT: constant concepts", "one learned matrix", ORANGE)
    _box(axes, (70, 25), (25, 18), "Cross-attention", attention, GREY)
    explanation = "the attention $a$, trained\non concept labels"
    _box(axes, (70.5, 6.5), (19, 9), "Explanation", explanation, GREEN)
    logits = "summed over\nstreams\n" + r"$b + \sum\gamma\,\beta$"
    _box(axes, (93, 25), (13, 13), "Logits", logits, GREY)
    axes.text(7.5, 29.6, "pixels", ha="center", va="center", size=8.3)

    _arrow(axes, (7.5, 27.5), (7.5, 23.5))
    _arrow(axes, (14.5, 18), (24, 18))
    _arrow(axes, (21, 18), (21, 31), (57.5, 31))
    _arrow(axes, (51, 18), (57.5, 18))
    _arrow(axes, (51, 5.5), (54, 5.5), (54, 18), dashed=True)
    _arrow(axes, (70.5, 16), (70.5, 11))
    _arrow(axes, (82.5, 25), (86.5, 25))
    for x, y, text in (
        (16.7, 19.3, "$E$"),
        (39, 32.4, r"tokens $E$ ($L \times D$) give the queries"),
        (54.2, 19.3, "$S$"),
        (39, 26.2, r"concept vectors $S$ ($C \times d$) give keys and values"),
    ):
        axes.text(x, y, text, ha="center", va="center", size=8.3, parse_math=True)
    return figure
