"""What lambda buys: recorded runs, across lambda and the size of the training set."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from html import escape

import ipywidgets as widgets
import numpy as np
import pandas as pd

import cctlib
from cctlib import Record
from cctlib.errors import InputError
from cctpaper.captions import briefly
from cctpaper.demos.demo import LOOK, Demo, choice
from cctpaper.demos.sheet import GREY, INK, PALE, Box, Label, Line, Sheet, short
from cctpaper.legend import look_of
from cctpaper.looks import labelled, look
from cctpaper.outputs import Outputs, Runs

METRICS = {
    "accuracy": "Class accuracy",
    "concept_accuracy": "Top concept is true",
    "uniform_attention_accuracy": "Class, with uniform attention",
}
COLUMNS = {"weight": "explanation", "size": "train_images"}  # what each slider moves over
TOP = 56
HEIGHT = 190
WIDTH = 240


def _as_frame(name: str, runs: Runs) -> pd.DataFrame:
    if not len(runs):
        raise InputError(f"{name!r} has no runs to slide over. Train some, or leave it out.")
    frame = runs if isinstance(runs, pd.DataFrame) else cctlib.results(runs)
    if "method" not in frame:
        frame = labelled(frame, ["explanation", "train_size"])
    return frame.reindex(columns=frame.columns.union([*METRICS]))


def _y(percent: float) -> float:
    return TOP + HEIGHT * (1 - percent / 100)


class WhatLambdaBuys(Demo):
    """Nothing trains here.

    Args:
        sources: by name, the runs to slide over: a frame, or a list of records.
        labs: those that gave the frames, so that the demo can say what their runs are.
    """

    def __init__(self, sources: Mapping[str, Runs], *labs: Outputs) -> None:
        self.sources = sources
        self._labs = labs
        self._frames = {name: _as_frame(name, runs) for name, runs in sources.items()}
        super().__init__(
            runs=choice("runs", [*sources]),
            weight=widgets.SelectionSlider(options=[0], description="lambda", **LOOK),
            size=widgets.SelectionSlider(options=[0], description="images", **LOOK),
        )
        self.changed("runs")

    @property
    def runs(self) -> pd.DataFrame:
        return self._frames[self["runs"]]

    @property
    def records(self) -> Sequence[Record]:
        """Those of the chosen runs; none for a frame without its lab."""
        source = self.sources[self["runs"]]
        if not isinstance(source, pd.DataFrame):
            return source
        for lab in self._labs:
            with suppress(KeyError):  # another lab gave this frame
                return lab.records(source)
        return []

    @property
    def _along(self) -> str:
        """The slider on the x-axis: lambda's, unless there is only one lambda."""
        return "size" if self.controls["weight"].disabled else "weight"

    def react(self, name: str) -> None:
        if name == "runs":
            for control, column in COLUMNS.items():
                options = sorted(self.runs[column].unique().tolist())
                self.controls[control].options = [(f"{x:,g}", x) for x in options]
                self.controls[control].value = options[len(options) // 2]
                self.controls[control].disabled = len(options) == 1
        if self.records:
            self.status.value = f"<small>{escape(briefly(self.records))}</small>"

    def curve(self, model: str, metric: str) -> dict[float, float]:
        """Means over seeds at the chosen size, by lambda; or by size, if there is one lambda.

        `model` is a model's name, or a label in the column `method`.
        """
        runs = self.runs[(self.runs.model == model) | (self.runs.method == model)]
        if self._along == "weight":
            runs = runs[runs.train_images == self["size"]]
        return runs.groupby(COLUMNS[self._along])[metric].mean().dropna().to_dict()

    def sheet(self) -> Sheet:
        colours = look(self.runs)["palette"]
        sheet = Sheet(940, 310 + 20 * max(len(colours), 2))
        chosen = self[self._along]
        for column, (metric, title) in enumerate(METRICS.items()):
            left = 46 + 310 * column
            sheet.heading(left, 14, f"{title} (%)")
            xs = self._axes(sheet, left)
            for number, (method, colour) in enumerate(colours.items()):
                curve = self.curve(method, metric)
                dashed = method == look_of("ct").label
                points = [(xs[at], _y(score)) for at, score in curve.items()]
                if points:
                    sheet.add(Line(points, colour, 2, dashed))
                score = "not measured"
                if chosen in curve:
                    score = f"{curve[chosen]:.1f}"
                    sheet.add(Box(xs[chosen] - 4, _y(curve[chosen]) - 4, 8, 8, colour, "white"))
                y = TOP + HEIGHT + 62 + 20 * number
                sheet.add(Line([(left, y), (left + 28, y)], colour, 2, dashed))
                sheet.add(Label(left + 36, y, f"{short(method, 28)}: {score}", 12))
        return sheet

    def _axes(self, sheet: Sheet, left: float) -> dict[float, float]:
        """Draw a panel's grid, ticks and marker. Returns where each value on its x-axis lies."""
        for level in range(0, 101, 25):
            sheet.add(Line([(left, _y(level)), (left + WIDTH, _y(level))], PALE))
            sheet.add(Label(left - 10, _y(level), str(level), 11, "right", GREY))
        title = "training images"
        if self._along == "weight":
            title = f"lambda, with {self['size']:,} training images"
        sheet.add(Label(left + WIDTH / 2, TOP + HEIGHT + 36, title, 11, "center"))
        ticks = [value for _, value in self.controls[self._along].options]
        xs = dict(zip(ticks, np.linspace(left, left + WIDTH, len(ticks)), strict=True))
        for value, x in xs.items():
            sheet.add(Label(x, TOP + HEIGHT + 14, f"{value:,g}", 11, "center"))
        marked = xs[self[self._along]]
        sheet.add(Line([(marked, TOP - 12), (marked, TOP + HEIGHT)], INK))
        return xs
