"""A drawing that is quick enough for a slider as SVG, and fit for print as a figure.

Matplotlib takes longer to lay out a figure than a slider may, so the demos place their own shapes.
Lengths are in pixels, from the top left.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from cctlib.explain.style import styled

INK = "#111111"
GREY = "#666666"
PALE = "#e4e4e4"
BLUE = "#0072b2"
ORANGE = "#d55e00"
Align = Literal["left", "center", "right"]
ANCHORS = {"left": "start", "center": "middle", "right": "end"}


class Label(NamedTuple):
    x: float
    y: float  # of its middle
    text: str
    size: float = 12
    align: Align = "left"
    colour: str = INK
    bold: bool = False


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str = "none"
    edge: str = "none"
    line: float = 1
    pick: str = ""  # what a click on it chooses


class Line(NamedTuple):
    points: Sequence[tuple[float, float]]
    colour: str = GREY
    width: float = 1
    dashed: bool = False


class Picture(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    pixels: np.ndarray  # uint8 (rows, columns, 3 or 4); enlarged without smoothing


Shape = Label | Box | Line | Picture


def short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


@dataclass
class Sheet:
    width: int
    height: int
    shapes: list[Shape] = field(default_factory=list)

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes

    def heading(self, x: float, y: float, text: str) -> None:
        self.add(Label(x, y, text, 12.5, bold=True))

    def bars(
        self, x: float, y: float, length: float, shares: Sequence[tuple[str, float]], colour: str
    ) -> None:
        """Shares of 1, with their names left of `x` and their values on the right."""
        for number, (name, share) in enumerate(shares):
            top = y + 20 * number
            self.add(
                Label(x - 6, top + 7, short(name, 24), 11, "right"),
                Box(x, top, length, 14, "#f2f2f2"),
                Box(x, top, length * share, 14, colour),
                Label(x + length + 5, top + 7, f"{share:.2f}", 11),
            )

    def votes(self, x: float, y: float, step: float, rows: Sequence[tuple[str, float]]) -> None:
        """Signed bars about a line at `x`, with their names on the left, and then their total."""
        rows = [*rows, ("total", sum(vote for _, vote in rows))]
        largest = max(abs(vote) for _, vote in rows) or 1
        for number, (name, vote) in enumerate(rows):
            top = y + step * number
            length = 45 * abs(vote) / largest
            total = number == len(rows) - 1
            colour = INK if total else BLUE if vote > 0 else ORANGE
            self.add(
                Label(x - 53, top + 7, name, 11, "right", bold=total),
                Box(x - length * (vote < 0), top, length, 14, colour),
                Label(x + 91, top + 7, f"{vote:+.2f}", 11, "right", bold=total),
            )
        self.add(Line([(x, y - 4), (x, y + step * len(rows) - 4)]))

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {self.height}" '
            f'width="{self.width}" style="max-width:100%;height:auto;background:white" role="img" '
            f'font-family="DejaVu Sans,Verdana,sans-serif">{"".join(map(_svg, self.shapes))}</svg>'
        )

    @styled()
    def figure(self) -> Figure:
        figure = Figure((self.width / 96, self.height / 96))
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1))
        for order, s in enumerate(self.shapes):
            if isinstance(s, Label):
                font = {"size": 0.75 * s.size, "weight": "bold" if s.bold else "normal"}
                axes.text(s.x, s.y, s.text, font, ha=s.align, va="center", c=s.colour, zorder=order)
            elif isinstance(s, Box):
                box = Rectangle((s.x, s.y), s.width, s.height, fc=s.fill, ec=s.edge, zorder=order)
                axes.add_patch(box).set_linewidth(0.75 * s.line)
            elif isinstance(s, Line):
                xs, ys = np.array(s.points).T
                dashes = "--" if s.dashed else "-"
                axes.plot(xs, ys, dashes, c=s.colour, lw=0.75 * s.width, zorder=order)
            else:
                extent = (s.x, s.x + s.width, s.y + s.height, s.y)
                axes.imshow(s.pixels, extent=extent, interpolation="nearest", zorder=order)
        axes.set(xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        return figure


def _svg(s: Shape) -> str:
    if isinstance(s, Label):
        return (
            f'<text x="{s.x:.1f}" y="{s.y:.1f}" font-size="{s.size}" fill="{s.colour}" '
            f'text-anchor="{ANCHORS[s.align]}" dominant-baseline="central" '
            f'font-weight="{"bold" if s.bold else "normal"}">{escape(s.text)}</text>'
        )
    if isinstance(s, Line):
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in s.points)
        return (
            f'<polyline points="{points}" fill="none" stroke="{s.colour}" stroke-width="{s.width}" '
            f'stroke-dasharray="{"6 3" if s.dashed else "none"}"/>'
        )
    place = f'x="{s.x:.1f}" y="{s.y:.1f}" width="{s.width:.1f}" height="{s.height:.1f}"'
    if isinstance(s, Box):
        pick = f'data-pick="{escape(s.pick)}" pointer-events="all" cursor="pointer"'
        look = f'fill="{s.fill}" stroke="{s.edge}" stroke-width="{s.line}"'
        return f"<rect {place} {look} {pick if s.pick else ''}/>"
    is_photo = s.pixels.shape[2] == 3 and len(s.pixels) > 64
    kind = "jpeg" if is_photo else "png"
    stream = io.BytesIO()
    Image.fromarray(s.pixels).save(stream, kind, quality=88, compress_level=1)
    return (
        f'<image {place} preserveAspectRatio="none" '
        f'style="image-rendering:{"pixelated" if kind == "png" else "auto"}" '
        f'href="data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"/>'
    )
