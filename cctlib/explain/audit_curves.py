"""One model's accuracy as concepts are kept, deleted or corrected."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cctlib.explain.style import styled

# Each panel's curve, the same in random order if there is one, and what its x-axis counts.
CURVES = [
    ("top_k", "", "most attended concepts kept"),
    ("delete_top", "delete_random", "concepts deleted, most attended first"),
    ("given_uncertain", "given_random", "true concepts given, most uncertain first"),
]
BLUE = "#0072b2"


@styled()
def audit_figure(curves: dict[str, dict[int, float]]) -> Figure:
    """Draw a panel for each curve that the audit has."""
    panels = [panel for panel in CURVES if panel[0] in curves]
    figure = Figure((3.4 * len(panels), 3))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (name, at_random, label) in zip(row, panels, strict=True):
        curve = curves[name]
        axes.plot([*curve], [*curve.values()], "o-", color=BLUE)
        if at_random in curves:
            curve = curves[at_random]
            axes.plot([*curve], [*curve.values()], color=BLUE, linewidth=0.9, alpha=0.45)
        axes.set(xlabel=label, xscale="log", axisbelow=True)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(axis="y")
    row[0].set(ylabel="accuracy (%)", ylim=(-3, 103))
    figure.suptitle("A faint line takes the concepts in random order.", size=9)
    return figure
