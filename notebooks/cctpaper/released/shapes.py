"""The two shapes that most of these functions share: scores by model, and lines by model."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from cctlib import Record
from cctlib.explain import style
from cctlib.explain.text import Table
from cctpaper.captions import INTERVALS, provenance
from cctpaper.looks import AXES, TITLES, look
from cctpaper.released.results import framed
from cctpaper.stats import ci95

Groups = Mapping[str, Sequence[Record]]


def stacked(groups: Groups) -> pd.DataFrame:
    """One frame, with each run's group in the column `group`."""
    return pd.concat([framed(runs).assign(group=name) for name, runs in groups.items()])


def means(runs: pd.DataFrame, by: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    chosen = runs.reindex(columns=[*by, *metrics])
    return chosen.groupby([*by], sort=False).agg(["mean", ci95])


def table(
    frame: pd.DataFrame,
    titles: Mapping[str, str],
    caption: str,
    records: Sequence[Record],
    digits: int | Mapping[str, int] = 2,
) -> Table:
    text = f"{caption} {INTERVALS} {provenance(records)}".strip()
    return Table(frame, text, TITLES | dict(titles), digits)


def lines(runs: pd.DataFrame, x: str, panels: Mapping[str, str]) -> Figure:
    """A panel for each metric, named as `panels` says. A band is the range of the seeds."""
    with style.styled():
        figure, row = plt.subplots(1, len(panels), figsize=(3.4 * len(panels), 3.4), squeeze=False)
        plt.close(figure)
        for axes, (metric, title) in zip(row[0], panels.items(), strict=True):
            shown = runs.reset_index().reindex(columns=["method", x, metric])
            options = look(runs, "markers", "dashes") | {"legend": axes is row[0, 0]}
            sns.lineplot(shown, x=x, y=metric, errorbar=("pi", 100), ax=axes, **options)
            axes.set(xlabel=AXES.get(x, x), ylabel=title)
    return figure
