"""Correct a blood cell's attributes, and watch its type follow."""

from collections import defaultdict
from html import escape
from typing import Any

import ipywidgets as widgets

from cctapp.grounded.attributes import yes_or_no
from cctlib.errors import InputError
from cctpaper.demos.demo import Demo, log_odds
from cctpaper.demos.samples import Model, Picker, opened_model, thumbnail
from cctpaper.demos.sheet import BLUE, GREY, Label, Picture, Sheet, short

MOST = 12  # attributes with a control
OPENING = "Monocyte, sample 2"  # the model gets it wrong, so there is something to correct
Choice = tuple[str, int]  # a concept, and the decision that it is given


class CorrectACell(Demo):
    """`model` is a grounded model that was trained with concept labels."""

    def __init__(self, model: Model = "wbcatt") -> None:
        self.source = model
        self.picker = Picker()
        self.shown: Any = None
        self.attributes: dict[str, dict[str, Choice]] = {}
        reset = widgets.ToggleButton(description="Reset")
        lists = {
            f"attribute_{n + 1}": widgets.Dropdown(layout={"width": "130px"}) for n in range(MOST)
        }
        super().__init__(**self.picker.controls, reset=reset, **lists)
        # A control's own label would be typeset as LaTeX, so the names stand beside them.
        self._rows = [
            widgets.HBox([widgets.HTML(layout={"width": "165px"}), x]) for x in lists.values()
        ]
        self.panel.children = [*self.picker.controls.values(), reset]
        grid = widgets.Box(self._rows, layout={"flex_flow": "row wrap", "max_width": "940px"})
        self.widget.children = [self.panel, grid, self.status, self.view]
        self.changed("image")

    def react(self, name: str) -> None:
        first = not self.shown
        if first:
            self._open()
        if name == "upload":
            self.picker.take_upload()
        if first or name in ("image", "upload"):
            self.shown = self.model.explain(self.picker.image)  # the backbone runs only here
            self._photo = thumbnail(self.shown.image, 220, 220)
        if first or name in ("image", "upload", "reset"):
            self.set(reset=False, **{self.control(x): self.own(x) for x in self.attributes})

    def _open(self) -> None:
        self.model = opened_model(self.source)
        decisions = getattr(self.model.network.head, "decisions", None)
        if decisions is None:
            raise InputError("This demo needs a cct-grounded model with a concept table.")
        found: dict[str, dict[str, Choice]] = defaultdict(dict)
        alone = yes_or_no(decisions.attributes).tolist()
        for name, two_ways in zip(self.model.names.global_concepts, alone, strict=True):
            attribute, _, value = name.rpartition(":")
            if two_ways:
                found[name] = {"no": (name, 0), "yes": (name, 1)}
            else:
                found[attribute or "kind"][value.strip()] = (name, 1)
        self.attributes = dict([*found.items()][:MOST])
        for row in self._rows:
            row.layout.display = "none"
        for row, (attribute, values) in zip(self._rows, self.attributes.items(), strict=False):
            row.layout.display = None
            row.children[0].value = escape(short(attribute, 26))
            row.children[1].options = [*values]
        self.notice(self.picker.offer(self.model, OPENING))

    def control(self, attribute: str) -> str:
        return f"attribute_{[*self.attributes].index(attribute) + 1}"

    def own(self, attribute: str) -> str:
        """The value that the model gave it."""
        decided = {each.name: each.attention for each in self.shown.global_concepts}
        return next(
            x for x, (name, to) in self.attributes[attribute].items() if decided[name] == to
        )

    @property
    def corrections(self) -> dict[str, str]:
        chosen = {attribute: self[self.control(attribute)] for attribute in self.attributes}
        return {attribute: x for attribute, x in chosen.items() if x != self.own(attribute)}

    @property
    def now(self) -> Any:
        shown = self.shown
        for attribute, value in self.corrections.items():
            name, to = self.attributes[attribute][value]
            shown = shown.intervene(name, to=to)
        return shown

    def sheet(self) -> Sheet:
        now = self.now
        sheet = Sheet(940, 370)
        sheet.add(Picture(8, 30, 200, 200, self._photo))
        sheet.heading(230, 14, "The model's own answer")
        sheet.bars(350, 28, 90, [*self.shown.probabilities.items()], "#888888")
        verdict = "unmoved" if now.prediction == self.shown.prediction else "changed to"
        title = f"{verdict}: {short(now.prediction, 20)}" if self.corrections else "none yet"
        sheet.heading(230, 160, f"With your corrections, {title}")
        sheet.bars(350, 174, 90, [*now.probabilities.items()], BLUE)
        self._draw_votes(sheet, now)
        return sheet

    def _draw_votes(self, sheet: Sheet, now: Any) -> None:
        sheet.heading(560, 14, f"Votes for {short(now.prediction, 26)}")
        sheet.add(Label(560, 32, f"against {short(now.runner_up, 26)}", 11, colour=GREY))
        rows = []
        for attribute, values in self.attributes.items():
            value = self[self.control(attribute)]
            title = short(f"{short(attribute, 22)}: {value}", 36)
            rows.append((title, log_odds(now, now.reasons[values[value][0]])))
        rest = log_odds(now, now.margin) - sum(vote for _, vote in rows)
        sheet.votes(843, 48, 21, [*rows, ("bias and the rest", rest)])
        words = "The total is the natural logarithm of the ratio of their probabilities."
        sheet.add(Label(934, 356, words, 11, "right", GREY))
