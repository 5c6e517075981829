"""One magnetic tile, as the shipped model of windows explains it."""

import cctlib
from cctlib.errors import MissingDataError, MissingWeightsError
from cctlib.files import data_dir, shipped_dir
from cctpaper.lab import Lab

PHOTO = "tiles/photos/blowhole/exp1_num_40410.jpg"
CAPTION = (
    "The first test photo of a blowhole that the default model gets right, on a tile that it has "
    "not seen. The three windows with the largest measured votes are outlined. The hole is the "
    "dark spot in the middle, and only the second of them touches it."
)


def worked_case(lab: Lab) -> None:
    photo = data_dir() / PHOTO
    try:
        if not photo.exists():
            raise MissingDataError(f"There is no {photo}.")
        model = cctlib.load(shipped_dir() / "results/examples/tiles.safetensors")
    except (MissingDataError, MissingWeightsError) as error:
        lab.left_as_it_was("grounded_tiles", error)
        return
    lab.figure("grounded_tiles", model.explain(photo).figure(), photos=True, caption=CAPTION)
