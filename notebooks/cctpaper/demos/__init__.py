"""What the teaching notebooks share: sliders, a few plots, sample photos, and exercises' checks.

Each demo is a function in its notebook, where it can be read and changed.
"""

from cctapp.grounded.attributes import yes_or_no
from cctapp.grounded.crops import crop_of
from cctapp.reading.listing import images_in
from cctlib.data.splits import sample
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
    "crop_of",
    "dimmed",
    "forced_concepts",
    "held_out_images",
    "hidden_parts",
    "images_in",
    "panels",
    "sample",
    "show_image",
    "show_row",
    "write_example",
    "yes_or_no",
]
