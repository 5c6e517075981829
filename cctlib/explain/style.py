"""One look for every figure."""

import io
import textwrap
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

# Fonts for the names that DejaVu cannot draw, if the machine has one.
CJK = ("Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic")
SETTINGS: Any = {
    "font.family": ["DejaVu Sans", *(name for name in CJK if name in fontManager.get_font_names())],
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "figure.facecolor": "white",
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a class named $a_b$ is text
}


def styled() -> Any:
    """Return the decorator or context under which figures are made."""
    return mpl.rc_context(SETTINGS)


@styled()
def footnote(figure: Figure, text: str) -> None:
    """Write under the figure; a second note joins the first."""
    lines = textwrap.fill(text, int(figure.get_figwidth() * 18))
    earlier = [each for each in figure.texts if each.get_gid() == "footnote"]
    if earlier:
        earlier[0].set_text(f"{earlier[0].get_text()}\n{lines}")
        return
    below = -0.08 / figure.get_figheight()
    figure.text(0.01, below, lines, va="top", fontsize=7.5, color="#555555", gid="footnote")


@styled()
def render(figure: Figure, kind: str, dpi: int = 180, quality: int = 85) -> bytes:
    """Return PNG, JPEG or PDF bytes with no date, so that a redraw changes no file."""
    stream = io.BytesIO()
    options: dict[str, Any] = {
        "pdf": {"metadata": {"CreationDate": None}},
        "jpeg": {"pil_kwargs": {"quality": quality, "optimize": True}},
    }
    figure.savefig(stream, format=kind, dpi=dpi, bbox_inches="tight", **options.get(kind, {}))
    return stream.getvalue()
