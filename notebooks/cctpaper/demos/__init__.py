"""What the teaching notebooks share: sliders, a few plots, sample photos, and exercises' checks.

Each demo is a function in its notebook, where it can be read and changed.
"""

from cctpaper.datasets.scenes import write_example
from cctpaper.demos.exercises import check
from cctpaper.demos.photos import PhotoPicker, held_out_images
from cctpaper.demos.plots import COLOURS, bars, dimmed, panels, show_image, show_row
from cctpaper.demos.sliders import Sliders
from cctpaper.demos.web import forced_concepts, hidden_parts

__all__ = [
    "COLOURS",
    "PhotoPicker",
    "Sliders",
    "bars",
    "check",
    "dimmed",
    "forced_concepts",
    "held_out_images",
    "hidden_parts",
    "panels",
    "show_image",
    "show_row",
    "write_example",
]
