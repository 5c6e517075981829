"""The slider demos, and an example folder of images to train on."""

from cctpaper.datasets.scenes import write_example
from cctpaper.demos.atlas import Atlas
from cctpaper.demos.compete import SlotsCompete
from cctpaper.demos.correct import CorrectACell
from cctpaper.demos.hide import HideAPart
from cctpaper.demos.mind import ChangeItsMind
from cctpaper.demos.tradeoff import WhatLambdaBuys
from cctpaper.demos.waterfall import Decision

__all__ = [
    "Atlas",
    "ChangeItsMind",
    "CorrectACell",
    "Decision",
    "HideAPart",
    "SlotsCompete",
    "WhatLambdaBuys",
    "write_example",
]
