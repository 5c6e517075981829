"""Slots compete for the tokens of a drawn bird.

The steps are the real equations. The weights are set by hand, so that any number of slots works:
every projection is a multiple of the identity, and the GRU takes its input as its new state.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.colors import to_rgb
from torch import Tensor

from cctlib.method import SLOT_VARIANTS, ConceptSlots
from cctpaper.datasets import catalog
from cctpaper.demos.demo import Demo, slider
from cctpaper.demos.samples import thumbnail
from cctpaper.demos.sheet import GREY, PALE, Box, Label, Picture, Sheet

SIDE = 32  # tokens a side
WIDTH = 12  # colour, place and a constant, each with its negative
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000"]
STARTS: dict[str, tuple[str, str]] = {
    "sa": ("SA", "a mean, plus noise"),
    "isa": ("I-SA", "a fixed random start"),
    "boqsa": ("BO-QSA", "a learned start"),
}


class Contest(NamedTuple):
    shares: Tensor  # (slots, tokens): sums to 1 over the slots
    weights: Tensor  # the same after the division: sums to 1 over the tokens


@cache
def tokens_of(scene: int) -> Tensor:
    """(1, tokens, width). With each feature's negative, LayerNorm changes only their length."""
    colour = F.avg_pool2d(catalog.load("scenes").image(scene) / 255, 2).flatten(1).T
    places = torch.cartesian_prod(*[torch.linspace(-1, 1, SIDE)] * 2)
    features = torch.cat([4 * (colour - 0.58), 0.25 * places, torch.ones(SIDE**2, 1)], 1)
    return F.layer_norm(torch.cat([features, -features], 1), (WIDTH,))[None]


@torch.no_grad()
def _by_hand(variant: str, temperature: float) -> ConceptSlots:
    with torch.random.fork_rng(devices=[]):
        csa = SLOT_VARIANTS[variant](WIDTH, 1, WIDTH).requires_grad_(False)
    one = torch.eye(WIDTH)
    for weight in csa.gru.parameters():
        weight.zero_()
    csa.gru.bias_ih[WIDTH : 2 * WIDTH] = -30  # keep nothing of the old state
    csa.gru.weight_ih[2 * WIDTH :] = one
    csa.key.weight[:] = one
    csa.value.weight[:] = 0.1 * one  # small, so that tanh is all but linear
    csa.query.weight[:] = one * (80 if variant == "isa" else 8) / temperature  # I-SA has no norm
    return csa


def _noise(slots: int, seed: int) -> Tensor:
    return 0.1 * torch.randn(1, 8, WIDTH, generator=torch.Generator().manual_seed(seed))[:, :slots]


@cache
def _learned(slots: int) -> Tensor:
    """Stands in for training: where the slots settle on twelve other birds."""
    others = torch.cat([tokens_of(n) for n in range(12, 24)], 1)
    csa = _by_hand("boqsa", 0.5)
    start = others[:, :1]
    for _ in range(slots - 1):  # far apart, or all would settle on the ground
        farthest = torch.cdist(others, start).amin(2).argmax()
        start = torch.cat([start, others[:, [int(farthest)]]], 1)
    for _ in range(8):
        start, _ = csa.step(start, others, None)
    return start


def contest(
    variant: str, tokens: Tensor, slots: int, step: int, temperature: float, noise: float
) -> Contest:
    """The attention at `step`, which counts from 1."""
    csa = _by_hand(variant, temperature)
    state = {
        "sa": 0.1 * tokens_of(12).mean(1) + noise * _noise(slots, 1),
        "isa": _noise(slots, 2),
        "boqsa": _learned(slots),
    }[variant]
    for _ in range(step - 1):
        state, _ = csa.step(state, tokens, None)
    shares = (csa.query(csa.norm_slots(state)) @ csa.key(tokens).mT / WIDTH**0.5).softmax(1)
    return Contest(shares[0], csa.normalise(shares, None)[0])


class SlotsCompete(Demo):
    def __init__(self) -> None:
        super().__init__(
            step=slider("step", 1, 1, 8),
            slots=slider("slots", 5, 2, len(COLOURS)),
            temperature=slider("temperature", 1, 0.2, 10, 0.1),
            noise=slider("SA's noise", 0.5, 0, 2, 0.05),
            scene=slider("bird", 1, 1, 12),
        )
        self.changed("step")

    def contest(self, variant: str, one_token: bool = False) -> Contest:
        tokens = tokens_of(self["scene"] - 1)
        tokens = tokens.mean(1, keepdim=True) if one_token else tokens
        settings = {name: self[name] for name in ("slots", "step", "temperature", "noise")}
        return contest(variant, tokens, **settings)

    def sheet(self) -> Sheet:
        sheet = Sheet(940, 440)
        image = catalog.load("scenes").image(self["scene"] - 1)
        sheet.heading(8, 14, "The tokens")
        sheet.add(Picture(8, 30, 170, 170, thumbnail(image, 64, 64)))
        sheet.add(Label(8, 214, f"{SIDE} × {SIDE}: colour and place", 11, colour=GREY))
        sheet.add(Label(8, 247, "each slot's share (light: all)", 11))
        sheet.heading(8, 330, "With one token")
        sheet.add(Label(8, 360, "its share to each slot", 11))
        sheet.add(Label(8, 406, "and after the division", 11))
        for column, (variant, (name, start)) in enumerate(STARTS.items()):
            x = 205 + 245 * column
            sheet.heading(x, 14, f"{name}: {start}")
            self._maps(sheet, x, self.contest(variant).shares)
            one = self.contest(variant, one_token=True)
            _gauges(sheet, x, 376, one.shares)
            _gauges(sheet, x, 422, one.weights)
        return sheet

    def _maps(self, sheet: Sheet, x: float, shares: Tensor) -> None:
        """All the slots in their colours, and each alone below."""
        colours = COLOURS[: len(shares)]
        palette = torch.tensor([*map(to_rgb, colours)])
        sheet.add(Picture(x, 30, 170, 170, _pixels(shares.T @ palette)))
        sheet.add(Label(x, 214, f"step {self['step']}: each token's slot", 11, colour=GREY))
        for slot, colour in enumerate(colours):
            row, column = divmod(slot, 4)
            place = (x + 44 * column, 228 + 44 * row, 38, 38)
            greys = shares[slot, :, None].expand(-1, 3)
            sheet.add(Picture(*place, _pixels(greys)))
            sheet.add(Box(*place, edge=colour, line=2.5))


def _gauges(sheet: Sheet, x: float, bottom: float, values: Tensor) -> None:
    """A bar from 0 to 1 for each slot."""
    for slot, value in enumerate(values.flatten().tolist()):
        sheet.add(Box(x + 22 * slot, bottom - 34, 18, 34, PALE))
        sheet.add(Box(x + 22 * slot, bottom - 34 * value, 18, 34 * value, COLOURS[slot]))


def _pixels(colours: Tensor) -> np.ndarray:
    return (255 * colours.clamp(0, 1)).byte().reshape(SIDE, SIDE, 3).numpy()
