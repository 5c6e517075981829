"""From attention to decision: where a concept is attended, and how the votes add up to a logit."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.explain import Explanation
from cctlib.runs import TrainedModel
from cctpaper.demos.demo import Demo, choice, slider
from cctpaper.demos.samples import Picker, is_photo_for_a_toy, opened_model, thumbnail
from cctpaper.demos.sheet import BLUE, GREY, INK, ORANGE, Box, Label, Line, Picture, Sheet, short

MODELS = (
    "scenes",
    "scenes-ct",
    "scenes-cct-sealed",
    "cub",
    "cub-ct",
    "cub-cct-sealed",
    "cifar100",
    "mnist",
)
PHOTO = 300  # pixels of its longer side
MARKED = "#fdf8c4"  # behind the chosen concept's bar
STEPS = 8  # concepts with a bar of their own
CENTRED = "Each bar: what is added to this class's logit, less the mean added to the others'."


def waterfall(shown: Explanation, chosen: str = "") -> list[tuple[str, float]]:
    """The bias, the largest and the `chosen` votes, and the rest: the centred logit in all."""
    votes = sorted(shown.votes, key=lambda vote: vote[0] != chosen)
    largest = sorted(votes[:STEPS], key=lambda vote: -vote[1])
    rest = [value for _, value in votes[STEPS:]]
    steps = [("bias", shown.centred_bias), *largest]
    if rest:
        steps.append((f"{len(rest)} other concepts", sum(rest)))
    return steps


class Decision(Demo):
    """`models` are shipped names, or paths of your own."""

    model: TrainedModel
    shown: Explanation

    def __init__(self, models: Sequence[str | Path] = MODELS) -> None:
        self.picker = Picker()
        super().__init__(
            model=choice("model", [*map(str, models)]),
            **self.picker.controls,
            concept=choice("concept"),
            head=choice("head"),
            threshold=slider("threshold", 0.6, 0, 1, 0.01),
            opacity=slider("opacity", 0.55, 0, 1, 0.05),
            row=slider("patch row", 0, 0, 1),
            column=slider("patch column", 0, 0, 1),
        )
        self._loaded = ""
        self.changed("model")

    def react(self, name: str) -> None:
        if name == "upload":
            self.picker.take_upload()
            toy = self._loaded and is_photo_for_a_toy(self.picker.image, self.model)
            if toy and "cub" in self.controls["model"].options:
                self.set(model="cub")
        switched = self._loaded != self["model"]
        if switched:
            self._loaded = ""  # until all of this has worked
            self.model = opened_model(self["model"])
            self.notice(self.picker.offer(self.model))
        if switched or name in ("image", "upload"):
            self._look()
            self._loaded = self["model"]
        if switched or name in ("image", "upload", "concept"):  # go to where the concept peaks
            self.stream, self._concept = self._concepts[self["concept"]]
            for each in ("row", "column", "threshold", "opacity"):
                self.controls[each].disabled = self.stream == "global"
            rows, columns = self.shown.grid
            self.controls["row"].max = rows - 1
            self.controls["column"].max = columns - 1
            row, column = divmod(int(self.map().argmax()), columns)
            self.set(row=row, column=column)

    def _look(self) -> None:
        """The one place where the backbone runs."""
        shown = self.model.explain(self.picker.image)
        self.shown = shown
        sides = shown.image.shape[1:]
        height, width = (max(1, PHOTO * side // max(sides)) for side in sides)
        self._photo = Picture(8, 30, width, height, thumbnail(shown.image, height, width))
        ranked = {"spatial": shown.spatial_concepts, "global": shown.global_concepts}
        self._concepts = {
            shown.vote_name(stream, each.name): (stream, each.name)
            for stream, concepts in ranked.items()
            for each in concepts
        }
        heads = next(iter(shown.output.attention.values())).shape[1]
        self.controls["concept"].options = [*self._concepts]
        self.controls["head"].options = ["mean", *range(1, heads + 1)] if heads > 1 else ["mean"]
        self.set(concept=next(iter(self._concepts)), head="mean")

    def attention(self) -> Tensor:
        """Of the chosen head: (rows, columns, concepts). Global attention fills every patch."""
        heads = self.shown.output.attention[self.stream][0].cpu()
        chosen = heads.mean(0) if self["head"] == "mean" else heads[self["head"] - 1]
        if self.stream == "global":
            return chosen.mean(0).expand(*self.shown.grid, -1)
        return chosen.unflatten(0, self.shown.grid)

    def map(self) -> Tensor:
        return self.attention()[..., self.shown.names.of(self.stream).index(self._concept)]

    def overlay(self) -> np.ndarray:
        """A black veil (RGBA) over the patches under the threshold, and a lighter one above it."""
        found = self.map()
        alpha = self["opacity"] * torch.where(found >= self["threshold"], (1 - found) / 2, 1)
        return F.pad(255 * alpha[..., None], (3, 0)).round().byte().numpy()

    def at_patch(self) -> list[tuple[str, float]]:
        row = self.attention()[self["row"], self["column"]]
        names = self.shown.names.of(self.stream)
        return [(names[n], row[n].item()) for n in row.argsort(descending=True)[:4].tolist()]

    def sheet(self) -> Sheet:
        sheet = Sheet(940, 420)
        peak = f"{self.map().max():.2f}"
        sheet.heading(8, 14, f"Attention to {short(self['concept'], 26)}")
        sheet.add(self._photo)
        if self.stream == "spatial":
            self._light(sheet)
            where = f"the patch at row {self['row']}, column {self['column']}"
            caption = f"light: {self['threshold']:.2f} or more; the peak is {peak}"
        else:
            where = "the image"
            caption = f"a global concept has no place; it gets {peak}"
        sheet.add(Label(8, 44 + self._photo.height, caption, 11, colour=GREY))
        sheet.heading(345, 14, f"What {where} attends to")
        sheet.bars(540, 30, 320, self.at_patch(), BLUE)
        self._waterfall(sheet)
        return sheet

    def _light(self, sheet: Sheet) -> None:
        """Veil the photo, and outline the chosen patch."""
        photo = self._photo
        rows, columns = self.shown.grid
        wide = photo.width / columns
        high = photo.height / rows
        place = (photo.x + self["column"] * wide, photo.y + self["row"] * high, wide, high)
        sheet.add(photo._replace(pixels=self.overlay()))
        sheet.add(Box(*place, edge="white", line=4), Box(*place, edge=INK, line=1.5))

    def _waterfall(self, sheet: Sheet) -> None:
        shown = self.shown
        chance = shown.probabilities[shown.prediction]
        title = f"Why {short(shown.prediction, 30)} ({chance:.0%}): attention × vote"
        sheet.heading(345, 138, title)
        chosen = self["concept"]
        steps = waterfall(shown, chosen)
        ends = np.cumsum([0, *(value for _, value in steps)])
        xs = 540 + 320 * (ends - ends.min()) / max(np.ptp(ends), 1e-9)
        top = 156
        for (name, value), (start, end) in zip(steps, pairwise(xs), strict=True):
            if name == chosen:
                sheet.add(Box(340, top - 3, 582, 20, MARKED, INK, 0.7))
            _bar(sheet, top, name, value, (start, end))
            sheet.add(Line([(end, top + 14), (end, top + 21)]))
            top += 21
        _bar(sheet, top, "lead", shown.centred_logit, (xs[0], xs[-1]), total=True)
        sheet.add(Line([(xs[0], 152), (xs[0], top + 18)], dashed=True))
        sheet.add(Label(345, top + 36, CENTRED, 11, colour=GREY))


def _bar(
    sheet: Sheet, top: float, name: str, value: float, ends: Sequence[float], total: bool = False
) -> None:
    signed = BLUE if value >= 0 else ORANGE
    sheet.add(
        Label(534, top + 7, short(name, 29), 11, "right", bold=total),
        Box(min(ends), top, max(max(ends) - min(ends), 0.6), 14, INK if total else signed),
        Label(915, top + 7, f"{value:+.2f}", 11, "right", bold=total),
    )
