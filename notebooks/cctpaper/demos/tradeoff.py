"""What lambda buys: recorded runs, across lambda and the size of the training set."""

from collections.abc import Mapping, Sequence
from html import escape

import ipywidgets as widgets
import numpy as np

from cctlib.explain.style import MODELS
from cctlib.runs.record import Record
from cctpaper.demos.demo import LOOK, Demo, choice
from cctpaper.demos.sheet import GREY, INK, PALE, Box, Label, Line, Sheet
from cctpaper.released.results import by_model, grouped, provenance, values

METRICS = {
    "accuracy": "Class accuracy",
    "concept_accuracy": "Top concept is true",
    "uniform_attention_accuracy": "Class, with uniform attention",
}
TOP, HEIGHT, WIDTH = 56, 190, 240


class WhatLambdaBuys(Demo):
    """Nothing trains here: `sources` has the records to slide over, by name."""

    def __init__(self, sources: Mapping[str, Sequence[Record]]) -> None:
        self.sources = sources
        super().__init__(
            runs=choice("runs", [*sources]),
            weight=widgets.SelectionSlider(options=[0], description="lambda", **LOOK),
            size=widgets.SelectionSlider(options=[0], description="images", **LOOK),
        )
        self.changed("runs")

    @property
    def records(self) -> Sequence[Record]:
        return self.sources[self["runs"]]

    def react(self, name: str) -> None:
        if name == "runs":
            weights = sorted({run.spec.train.explanation for run in self.records})
            sizes = sorted({run.data.train for run in self.records})
            choices: dict[str, Sequence[float]] = {"weight": weights, "size": sizes}
            for control, options in choices.items():
                self.controls[control].options = [(f"{x:,g}", x) for x in options]
                self.controls[control].value = options[len(options) // 2]
                self.controls[control].disabled = len(options) == 1
        self.status.value = f"<small>{escape(provenance(self.records))}</small>"

    def curve(self, model: str, metric: str) -> dict[float, float]:
        """Means over seeds at the chosen size, by lambda; or by size, if there is one lambda."""
        runs = [run for run in self.records if run.spec.model == model]
        if self.controls["weight"].disabled:
            groups = grouped(runs, lambda run: float(run.data.train))
        else:
            at_size = (run for run in runs if run.data.train == self["size"])
            groups = grouped(at_size, lambda run: run.spec.train.explanation)
        return {x: float(np.mean(values(groups[x], metric))) for x in sorted(groups)}

    def sheet(self) -> Sheet:
        sheet, by_size = Sheet(940, 350), self.controls["weight"].disabled
        chosen = self["size" if by_size else "weight"]
        axis = "training images" if by_size else f"lambda, with {self['size']:,} training images"
        for column, (metric, title) in enumerate(METRICS.items()):
            left = 46 + 310 * column
            sheet.heading(left, 14, f"{title} (%)")
            for level in range(0, 101, 25):
                y = TOP + HEIGHT * (1 - level / 100)
                sheet.add(Line([(left, y), (left + WIDTH, y)], PALE))
                sheet.add(Label(left - 10, y, str(level), 11, "right", GREY))
            sheet.add(Label(left + WIDTH / 2, TOP + HEIGHT + 36, axis, 11, "center"))
            for number, model in enumerate(by_model(self.records)):
                look, curve = MODELS[model], self.curve(model, metric)
                xs = dict(zip(curve, np.linspace(left, left + WIDTH, len(curve)), strict=True))
                ys = {at: TOP + HEIGHT * (1 - score / 100) for at, score in curve.items()}
                if not number:
                    sheet.add(
                        *(
                            Label(x, TOP + HEIGHT + 14, f"{at:,g}", 11, "center")
                            for at, x in xs.items()
                        )
                    )
                    sheet.add(Line([(xs[chosen], TOP - 12), (xs[chosen], TOP + HEIGHT)], INK))
                dashed, y = model == "ct", TOP + HEIGHT + 62 + 20 * number
                sheet.add(
                    Line([(xs[at], ys[at]) for at in curve], look.colour, 2, dashed),
                    Box(xs[chosen] - 4, ys[chosen] - 4, 8, 8, look.colour, "white"),
                    Line([(left, y), (left + 28, y)], look.colour, 2, dashed),
                    Label(left + 36, y, f"{look.label}: {curve[chosen]:.1f}", 12),
                )
        return sheet
