"""The slider demos, and an example folder of images to train on."""

from cctpaper.datasets.scenes import write_example
from cctpaper.demos.atlas import Atlas
from cctpaper.demos.compete import SlotsCompete
from cctpaper.demos.correct import CorrectACell
from cctpaper.demos.hide import HideAPart
from cctpaper.demos.mind import ChangeItsMind
from cctpaper.demos.tradeoff import WhatLambdaBuys
from cctpaper.demos.waterfall import Decision
from cctpaper.demos.web import forced_concepts, hidden_parts

__all__ = [
    "Atlas",
    "ChangeItsMind",
    "CorrectACell",
    "Decision",
    "HideAPart",
    "SlotsCompete",
    "WhatLambdaBuys",
    "forced_concepts",
    "hidden_parts",
    "write_example",
]
