"""Click a part of a bird, see what it looks like and how it votes, and hide it."""

from typing import Any

import ipywidgets as widgets
import torch
import torch.nn.functional as F
from torchvision.transforms.v2.functional import resize

from cctapp.grounded.crops import crop_of
from cctapp.grounded.output import SEEN
from cctapp.grounded.regions import in_pixels
from cctapp.report.gallery import outlined
from cctlib.errors import InputError
from cctpaper.demos.browser import Clickable
from cctpaper.demos.demo import Demo, choice, log_odds
from cctpaper.demos.samples import Model, Picker, opened_model, thumbnail
from cctpaper.demos.sheet import GREY, INK, Box, Label, Picture, Sheet, short

SIDE = 280  # pixels of the photo
CROP = 62
TARGETS = 16  # clickable squares a side
OPENING = "Acadian Flycatcher, sample 1"  # the model gets it wrong, by a narrow margin


class HideAPart(Demo):
    """`model` is a grounded model that was trained with no concept labels."""

    def __init__(self, model: Model = "cub-parts-cct-grounded") -> None:
        self.source = model
        self.picker = Picker()
        self.hidden: set[str] = set()
        self.shown: Any = None
        super().__init__(
            Clickable(),
            **self.picker.controls,
            part=choice("part"),
            hide=widgets.Checkbox(description="hide this part", indent=False),
            reset=widgets.ToggleButton(description="Show all"),
        )
        self.view.observe(self._picked, "picked")
        self.changed("image")

    def _picked(self, change: Any) -> None:
        if change.new:
            self.set(part=change.new)

    def react(self, name: str) -> None:
        if not self.shown:
            self.model = opened_model(self.source)
            if self.model.spec.model != "cct-grounded" or self.model.names.global_concepts:
                raise InputError("This demo needs a cct-grounded model with no concept table.")
            self.notice(self.picker.offer(self.model, OPENING))
        if name == "upload":
            self.picker.take_upload()
        if name in ("image", "upload") or not self.shown:
            self._look()
        if name == "hide":
            self.hidden ^= {self["part"]}
        if name in ("image", "upload", "reset"):
            self.hidden = set()
        self.set(hide=self["part"] in self.hidden, reset=False)
        self.view.picked = ""

    def _look(self) -> None:
        """The one place where the backbone runs."""
        self.shown = self.model.explain(self.picker.image)
        self._photo = resize(self.shown.image, [SIDE, SIDE]).expand(3, -1, -1)
        self._masks = self.shown.concept_masks
        self.controls["part"].options = self.shown.concept_names
        self.set(part=next(iter(self.shown.reasons)))

    @property
    def now(self) -> Any:
        """The explanation without the hidden parts."""
        shown = self.shown
        for name in self.hidden:
            shown = shown.intervene(name, to=0)
        return shown

    def sheet(self) -> Sheet:
        sheet = Sheet(940, 400)
        self._draw_photo(sheet)
        self._draw_likeness(sheet)
        self._draw_votes(sheet)
        now = self.now
        title = "The answer"
        if self.hidden:
            before = self.shown.prediction
            title += ": unmoved" if now.prediction == before else f": was {short(before, 26)}"
        sheet.heading(310, 290, title)
        sheet.bars(480, 304, 110, [*now.probabilities.items()][:4], "#555555")
        return sheet

    def _draw_photo(self, sheet: Sheet) -> None:
        names = self.shown.concept_names
        gone = torch.tensor([names.index(name) for name in self.hidden], dtype=torch.long)
        photo = self._photo.masked_fill(
            in_pixels(self._masks[gone].any(0)[None, None], (SIDE, SIDE))[0], 30
        )
        photo = outlined(photo, self._masks[names.index(self["part"])])
        sheet.heading(8, 14, "Click a part")
        sheet.add(Picture(8, 30, SIDE, SIDE, thumbnail(photo, SIDE, SIDE)))
        share, part = F.adaptive_avg_pool2d(self._masks.float(), TARGETS).max(0)
        side = SIDE / TARGETS
        for row, column in (share > 0.3).nonzero().tolist():
            sheet.add(
                Box(8 + side * column, 30 + side * row, side, side, pick=names[part[row, column]])
            )
        sheet.add(Label(8, 326, "A hidden part is dark, and has no vote.", 11, colour=GREY))

    def _draw_likeness(self, sheet: Sheet) -> None:
        shown = self.shown
        part = shown.concept_names.index(self["part"])
        sheet.heading(310, 14, f"What {short(self['part'], 20)} looks like")
        if shown.output.values[0, part] < SEEN:
            sheet.add(Label(310, 44, "It is hardly in view in this photo.", 11))
            return
        own = crop_of(shown.image, self._masks[part], 96)
        sheet.add(Label(310, 38, "here", 11), Picture(310, 48, CROP, CROP, thumbnail(own, 96, 96)))
        for top, label in (122, shown.answer), (204, shown.second):
            name = short(shown.names.classes[label], 36)
            sheet.add(Label(310, top, f"in a typical {name}", 11))
            for n, tile in enumerate(shown.crops.of(label, part) if shown.crops else []):
                pixels = thumbnail(resize(tile, [96, 96]), 96, 96)
                sheet.add(Picture(310 + (CROP + 4) * n, top + 10, CROP, CROP, pixels))

    def _draw_votes(self, sheet: Sheet) -> None:
        now = self.now
        sheet.heading(660, 14, f"Votes for {short(now.prediction, 26)}")
        sheet.add(Label(660, 32, f"against {short(now.runner_up, 26)}", 11, colour=GREY))
        step = min(26, 280 / (len(now.reasons) + 2))
        rows = []
        for row, name in enumerate(now.concept_names):
            edge = INK if name == self["part"] else "none"
            sheet.add(Box(660, 47 + step * row, 278, 20, edge=edge, line=0.7, pick=name))
            title = short(name, 10) + ", hidden" * (name in self.hidden)
            rows.append((title, log_odds(now, now.reasons[name])))
        sheet.votes(843, 50, step, [*rows, ("bias", log_odds(now, now.margin_bias))])
        sheet.add(Label(660, 340, "The total is the natural logarithm of the", 11, colour=GREY))
        sheet.add(Label(660, 356, "ratio of these two classes' probabilities.", 11, colour=GREY))
