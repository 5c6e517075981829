"""The images that a demo can show: a model's own data if it is at hand, built-in ones, uploads."""

import io
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, resize, to_pil_image

from cctapp.images.decoding import opened
from cctapp.images.pixels import read_photo
from cctlib.data import Levels, data_for, split
from cctlib.errors import InputError, MissingDataError
from cctlib.runs import TrainedModel, load
from cctpaper.datasets import catalog
from cctpaper.demos.browser import MOST_MEGABYTES, Upload
from cctpaper.demos.demo import choice

OFFERED = 24
IMAGES = Path(__file__).with_name("images")  # a few test images of each data set, named by class
HARD = "Acadian_Flycatcher-1"  # the one bird that the models misread, so it is listed last
KNOWN = {
    "scenes": "our drawn birds",
    "mnist": "handwritten digits",
    "cifar100": "tiny pictures of CIFAR-100's 20 super-classes, none of which has birds",
    "cub": "photos of 200 North American birds, cropped to the bird",
    "wbcatt": "stained white blood cells",
}
Model = TrainedModel | str | Path
Options = dict[str, Callable[[], Tensor]]
_shipped = cache(load)


def opened_model(name: Model) -> TrainedModel:
    """A shipped model is opened once. A user's file is read afresh, as it may be retrained."""
    if isinstance(name, TrainedModel):
        return name
    return load(name) if Path(name).expanduser().is_file() else _shipped(name)


def drawn_for(model: TrainedModel, count: int) -> Options:
    """A fixed draw from the test set of the model's data."""
    data = data_for(model.spec.data)
    ids = split(data, model.spec.data).test.numpy()
    drawn = enumerate(np.random.RandomState(1).permutation(ids)[:count].tolist(), 1)
    return {f"{n}: {data.class_names[data.labels[i]]}": partial(data.image, i) for n, i in drawn}


def _sample(name: str) -> Tensor:
    from sklearn.datasets import load_sample_image  # slow to import

    return read_photo(Image.fromarray(load_sample_image(f"{name}.jpg")))


def _built_in(model: TrainedModel) -> Options:
    source = "mnist" if len(model.preprocessing.mean) == 1 else model.spec.data.name
    files = sorted(IMAGES.glob(f"{source}/*.*"), key=lambda file: (file.stem == HARD, file))
    titles = ("{}, sample {}".format(*x.stem.replace("_", " ").rsplit("-", 1)) for x in files)
    found: Options = {x: partial(read_photo, file) for x, file in zip(titles, files, strict=True)}
    photos: Options = {f"photo: {name}": partial(_sample, name) for name in ("flower", "china")}
    return found or photos | {"a drawn bird": partial(catalog.load("scenes").image, 0)}


def uploaded(control: Any, levels: Levels | None = None) -> tuple[str, Tensor]:
    file = control.value[-1]
    if file["size"] > control.most_bytes:
        raise InputError(f"{file['name']} is over {MOST_MEGABYTES} MB. Save it smaller.")
    with opened(io.BytesIO(file["content"]), file["name"]) as image:
        return f"upload: {file['name']}", read_photo(image, levels)


def is_photo_for_a_toy(image: Tensor, model: TrainedModel) -> bool:
    """Whether an upload is larger than the drawn birds, which are all that this model knows."""
    return model.spec.data.name == "scenes" and max(image.shape[1:]) > 2 * model.preprocessing.size


def as_digit(image: Tensor) -> Tensor:
    """As MNIST's are: light ink on black, 20 pixels high or wide, in the middle of 28."""
    grey = to_pil_image(image).convert("L")
    if np.median(grey) > np.mean(grey):  # the paper is lighter than the ink
        grey = ImageOps.invert(grey)
    grey = ImageOps.autocontrast(grey).point(lambda level: level * (level > 80))
    ink = ImageOps.contain(grey.crop(grey.getbbox()), (20, 20), Image.Resampling.BOX)
    digit = Image.new("L", (28, 28))
    digit.paste(ImageOps.autocontrast(ink), (14 - ink.width // 2, 14 - ink.height // 2))
    return pil_to_tensor(digit)


def thumbnail(image: Tensor, height: int, width: int) -> np.ndarray:
    """uint8 (rows, columns, 3). Small images stay small, so that their pixels show."""
    if max(image.shape[1:]) > 64:
        image = resize(image, [height, width])
    return image.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()


class Picker:
    """A list of images and an upload button."""

    def __init__(self) -> None:
        self.controls = {"image": choice("image"), "upload": Upload()}
        self._options: Options = {}
        self._uploads: Options = {}
        self._levels: Levels = {}
        self._data = ""  # the name of what the model was trained on

    def offer(self, model: TrainedModel, opening: str = "") -> str:
        """List what suits the model, after the built-in sample `opening` if it is one.

        The chosen image stays if it is still listed. Returns a notice if the data is not at hand.
        """
        self._levels = model.levels
        self._data = model.spec.data.name
        try:
            self._options = drawn_for(model, OFFERED)
            notice = ""
        except MissingDataError:
            self._options = _built_in(model)
            notice = "This model's data is not here, so these are a few built-in samples."
        if opening and opening in (samples := _built_in(model)):
            self._options = {opening: samples[opening]} | self._options
        chosen = self.controls["image"].value
        listed = chosen in self._options | self._uploads
        self._list(chosen if listed else next(iter(self._options)))
        return notice

    def caution(self) -> str:
        """Most of the models cannot tell that an image is out of place, so the demo says it."""
        name = self.controls["image"].value or ""
        if self._data not in KNOWN or not name.startswith(("upload: ", "photo: ")):
            return ""
        return (
            f"This model knows only {KNOWN[self._data]}. It gives one of its classes to any other "
            "image too, and then its answer means nothing."
        )

    def take_upload(self) -> None:
        if self.controls["upload"].value:
            name, image = uploaded(self.controls["upload"], self._levels)
            self._uploads[name] = partial(torch.clone, image)
            self._list(name)

    def _list(self, chosen: str) -> None:
        self.controls["image"].options = [*self._options, *self._uploads]
        self.controls["image"].value = chosen

    @property
    def image(self) -> Tensor:
        name = self.controls["image"].value
        image = (self._options | self._uploads)[name]()
        return as_digit(image) if self._data == "mnist" and name in self._uploads else image
