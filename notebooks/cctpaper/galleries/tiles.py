"""One magnetic tile, as the shipped model of windows explains it."""

import cctlib
from cctlib.errors import MissingDataError, MissingWeightsError
from cctlib.files import data_dir, shipped_dir
from cctpaper.lab import Lab

PHOTO = "tiles/photos/blowhole/exp1_num_40410.jpg"
NOTE = (
    "The first test photo of a blowhole that the model gets right. The tile is not one it has seen."
)


def worked_case(lab: Lab) -> None:
    try:
        if not (photo := data_dir() / PHOTO).exists():
            raise MissingDataError(f"There is no {photo}.")
        model = cctlib.load(shipped_dir() / "results/examples/tiles.safetensors")
    except (MissingDataError, MissingWeightsError) as error:
        lab.left_as_it_was("grounded_tiles", error)
        return
    lab.figure("grounded_tiles", model.explain(photo).figure(), photos=True, note=NOTE)
