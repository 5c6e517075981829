"""How runs are named and drawn: their labels, colours and markers, and their columns' titles."""

from collections.abc import Sequence
from importlib.resources import files
from itertools import cycle
from typing import Any

import pandas as pd
import yaml

from cctlib.runs import COLUMNS
from cctpaper.legend import MODELS, Look

_FILE = yaml.safe_load((files("cctpaper") / "titles.yaml").read_bytes())
TITLES: dict[str, str] = _FILE["tables"]
AXES: dict[str, str] = _FILE["plots"]
DIGITS: dict[str, int | str] = _FILE["digits"]
RANGE = ("pi", 100)  # seaborn's error bar from the lowest seed to the highest
DASHES = {"-": "", "--": (4, 1.5), ":": (1, 1.5), "-.": (5, 1.5, 1, 1.5)}
SPARE = [("#ee3377", "p", "-"), ("#33bbee", "X", "--"), ("#ccbb44", "d", "-.")]  # for other models


def labelled(runs: pd.DataFrame, apart: Sequence[str] = ()) -> pd.DataFrame:
    """Put each run's label in a column `method`, and the runs in the order of the models.

    Runs share a label only if they differ in nothing but the seed, the data set and the columns
    `apart`, so that grouping by it never takes two configurations for two seeds.
    """
    wide = (runs.model == "linear") & (runs.backbone == "wide-resnet")
    kinds = runs.model.mask(wide, "wide-resnet")
    runs = runs.assign(method=[MODELS[x].label if x in MODELS else x for x in kinds])
    fields = ["profile", "evaluate", *COLUMNS.values()]
    for _, group in runs.groupby(["dataset", "method", *apart], dropna=False):
        varied = [name for name in fields if group[name].nunique(dropna=False) > 1]
        if varied:
            named = group[varied].apply(_named, axis=1)
            runs.loc[group.index, "method"] = group.method + " (" + named + ")"
    order = [*MODELS, *kinds]  # a user's own models come last
    return runs.iloc[kinds.map(order.index).argsort(kind="stable")]


def _named(values: pd.Series) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def look(runs: pd.DataFrame, *more: str) -> dict[str, Any]:
    """Return seaborn's arguments that give each method its colour.

    Add "markers" and "dashes" for plots that take them, so that it can be told apart in print.
    "lines" is both, with a band for the range of the seeds; "points" is the same for a point plot.
    """
    known = {each.label: each for each in MODELS.values()}
    spare = cycle(SPARE)
    looks = {name: known.get(name) or Look(name, *next(spare)) for name in runs.method.unique()}
    options: dict[str, Any] = {"hue": "method", "palette": {x: looks[x].colour for x in looks}}
    markers = {name: each.marker for name, each in looks.items()}
    if "points" in more:
        marks = {"markers": [*markers.values()], "markersize": 4, "linestyle": "none"}
        return options | marks | {"errorbar": RANGE, "err_kws": {"lw": 1}}
    if "lines" in more:
        more = ("markers", "dashes")
        options |= {"errorbar": RANGE, "err_kws": {"alpha": 0.12, "linewidth": 0}}
        options |= {"markeredgewidth": 0, "markersize": 5}
    if "markers" in more:
        options |= {"style": "method", "markers": markers}
    if "dashes" in more:
        dashes = {name: DASHES.get(x.line, x.line[-1]) for name, x in looks.items()}
        options |= {"style": "method", "dashes": dashes}
    return options
