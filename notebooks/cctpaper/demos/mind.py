"""Change its mind: the same edit to the attention of CT, CCT and the sealed CCT."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import zip_longest

import ipywidgets as widgets
import torch
from torch import Tensor

from cctlib.errors import InputError
from cctlib.models import HeadOutput, Tokens
from cctlib.runs import TrainedModel
from cctpaper.demos.demo import Demo, choice, slider
from cctpaper.demos.samples import Picker, is_photo_for_a_toy, opened_model, thumbnail
from cctpaper.demos.sheet import GREY, Label, Picture, Sheet, short
from cctpaper.legend import look_of

FAMILIES = {
    "drawn birds": ("scenes-ct", "scenes-cct-boqsa", "scenes-cct-sealed"),
    "MNIST": ("mnist-ct", "mnist-cct-sa", "mnist-cct-sealed"),
    "CIFAR-100": ("cifar100-ct", "cifar100-cct-sa", "cifar100-cct-sealed"),
    "CUB": ("cub-ct", "cub-cct-sa", "cub-cct-sealed"),
}
TOP = 4  # concepts with a slider; one more slider is for any other
SLIDERS = [f"attention_{n + 1}" for n in range(TOP + 1)]


def pinned(output: HeadOutput, shares: Mapping[int, float]) -> HeadOutput:
    """Fix some global concepts' attention. The others share what is left, if anything is."""
    old = output.attention["global"]
    fixed = old.new_zeros(old.shape[-1])
    rest = old + 1e-20  # if the others had nothing, they share alike
    for concept, share in shares.items():
        fixed[concept] = share
        rest[..., concept] = 0
    fixed = fixed / fixed.sum().clamp(min=1)
    rest = rest / rest.sum(-1, keepdim=True).clamp(min=1e-30)
    return output.with_attention(fixed + (1 - fixed.sum()).clamp(min=0) * rest, "global")


class ChangeItsMind(Demo):
    models: list[TrainedModel]
    _top: list[str]

    def __init__(self, families: Mapping[str, Sequence[str]] = FAMILIES) -> None:
        self.picker = Picker()
        self.families = families
        self._loaded = ""
        self._least = ""  # the concept with the least attention
        self.pins: dict[str, float] = {}  # the attention of each concept whose slider was moved
        sliders = {name: slider("", 0, 0, 1, 0.01) for name in SLIDERS}
        reset = widgets.ToggleButton(description="Reset")
        other = choice("")
        other.layout.width = "200px"
        chooser = {"data": choice("data", [*families]), **self.picker.controls, "reset": reset}
        super().__init__(**chooser, **sliders, other=other)
        # A slider's own label would be typeset as LaTeX, so the names stand beside them.
        self.labels = [widgets.HTML(layout={"width": "200px"}) for _ in range(TOP)]
        pairs = zip([*self.labels, other], sliders.values(), strict=True)
        self.panel.children = [*chooser.values()]
        self._rows = [*map(widgets.HBox, pairs)]
        self.widget.children = [self.panel, *self._rows, self.status, self.view]
        self.changed("data")

    def react(self, name: str) -> None:
        if name == "upload":
            self.picker.take_upload()
            toy = self._loaded and is_photo_for_a_toy(self.picker.image, self.models[0])
            if toy and "CUB" in self.families:
                self.set(data="CUB")
        switched = self._loaded != self["data"]
        if switched:
            self._loaded = ""  # until all of this has worked
            self.models = [*map(opened_model, self.families[self["data"]])]
            self.notice(self.picker.offer(self.models[0]))
        if switched or name in ("image", "upload"):
            self._look()
            self._loaded = self["data"]
        if name == "reset":
            self.set(other=self._least)
        sliders = [*SLIDERS[: len(self._top)], SLIDERS[-1]]
        if name in sliders:
            self.pins[self.concepts[sliders.index(name)]] = self[name]
        elif name == "other":
            self.pins = {c: share for c, share in self.pins.items() if c in self.concepts}
        else:
            self.pins = {}
        self.set(reset=False)
        own = torch.stack([*map(self.attention, range(len(self.models)))]).mean(0)
        for control, concept, share in zip(sliders, self.concepts, own.tolist(), strict=True):
            if concept not in self.pins:
                self.set(**{control: round(share, 2)})

    def _look(self) -> None:
        """The one place where a backbone runs. Frozen ones that are alike run once between them."""
        image = self.picker.image
        if not all(model.names.global_concepts for model in self.models):
            raise InputError("These sliders need global concepts. Train with a concept table.")
        self._photo = thumbnail(image, 150, 150)
        tokens: dict[object, Tokens] = {}
        self._own: list[HeadOutput] = []
        for model in self.models:
            spec = model.spec.backbone
            shared = spec.finetune == "none"  # whitening comes after the backbone
            key = spec.model_dump_json(exclude={"whiten"}) if shared else id(model)
            if key not in tokens:
                tokens[key] = model.tokens([image])
            self._own.append(model.network(tokens[key]))
        names = self.models[0].names.global_concepts  # the sealed CUB model has these and more
        scores = sum(out.attention["global"].mean((0, 1, 2))[: len(names)] for out in self._own)
        order = [names[n] for n in torch.as_tensor(scores).argsort(descending=True).tolist()]
        self._top = order[:-1][:TOP]
        self.controls["other"].options = sorted(order[len(self._top) :])
        self._least = order[-1]
        self.set(other=self._least)
        for label, row, concept in zip_longest(self.labels, self._rows[:TOP], self._top):
            label.value = escape(short(concept or "", 28))
            row.layout.display = None if concept else "none"

    @property
    def concepts(self) -> list[str]:
        return [*self._top, self["other"]]

    def output(self, number: int) -> HeadOutput:
        names = self.models[number].names.global_concepts
        return pinned(self._own[number], {names.index(c): x for c, x in self.pins.items()})

    def attention(self, number: int) -> Tensor:
        """One model's, to the concepts that have sliders."""
        places = [*map(self.models[number].names.global_concepts.index, self.concepts)]
        return self.output(number).attention["global"].mean((0, 1, 2))[places]

    def probabilities(self, number: int) -> dict[str, float]:
        """One model's, likeliest first."""
        model = self.models[number]
        found = model.probabilities(self.output(number).logits[0])
        return {model.names.classes[n]: found[n].item() for n in found.argsort(descending=True)[:4]}

    def sheet(self) -> Sheet:
        sheet = Sheet(1010, 290)
        sheet.add(Picture(8, 30, 110, 110, self._photo))
        for number, model in enumerate(self.models):
            x = 130 + 292 * number
            look = look_of(model.spec.model)
            classes = self.probabilities(number)
            before = model.names.classes[int(self._own[number].logits.argmax())]
            answer = next(iter(classes))
            if self.pins:
                answer = f"unmoved: {answer}" if answer == before else f"changed to {answer}"
            sheet.heading(x + 10, 14, look.label)
            sheet.add(Label(x + 10, 36, "attention", 11, colour=GREY))
            shares = zip(self.concepts, self.attention(number).tolist(), strict=True)
            sheet.bars(x + 160, 48, 95, [*shares], "#888888")
            sheet.add(Label(x + 10, 166, "class probability", 11, colour=GREY))
            sheet.bars(x + 160, 178, 95, [*classes.items()], look.colour)
            sheet.add(Label(x + 10, 274, short(answer, 36), 12, bold=True))
        return sheet
