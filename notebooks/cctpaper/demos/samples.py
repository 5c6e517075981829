"""The images that a demo can show: a model's own data if it is at hand, built-in ones, uploads."""

import io
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.data import catalog
from cctlib.data.photos import as_pixels, opened
from cctlib.data.splits import split
from cctlib.errors import MissingDataError
from cctlib.runs.saved import TrainedModel, load
from cctpaper.demos.demo import choice

OFFERED = 24
Options = dict[str, Callable[[], Tensor]]
_shipped = cache(load)


def opened_model(name: str | Path) -> TrainedModel:
    """A shipped model is opened once. A user's file is read afresh, as it may be retrained."""
    return load(name) if Path(name).expanduser().is_file() else _shipped(name)


def drawn_for(model: TrainedModel, count: int) -> Options:
    """A fixed draw from the test set of the model's data."""
    data = catalog.for_spec(model.spec.data)
    ids = split(data, model.spec.data).test.numpy()
    drawn = enumerate(np.random.RandomState(1).permutation(ids)[:count].tolist(), 1)
    return {f"{n}: {data.class_names[data.labels[i]]}": partial(data.image, i) for n, i in drawn}


def _sample(name: str) -> Tensor:
    from sklearn.datasets import load_sample_image  # slow to import

    return as_pixels(Image.fromarray(load_sample_image(f"{name}.jpg")))


def _built_in(model: TrainedModel) -> Options:
    if len(model.preprocessing.mean) == 1:
        digits = catalog.load("digits")
        return {f"built-in digit {n + 1}": partial(digits.image, n) for n in range(OFFERED)}
    photos = {f"photo: {name}": partial(_sample, name) for name in ("flower", "china")}
    return photos | {"a drawn bird": partial(catalog.load("scenes").image, 0)}


def uploader() -> Any:
    return widgets.FileUpload(accept="image/*", description="Upload")


def uploaded(control: Any) -> tuple[str, Tensor]:
    file = control.value[-1]
    with opened(io.BytesIO(file["content"]), file["name"]) as image:
        return f"upload: {file['name']}", as_pixels(image)


def thumbnail(image: Tensor, height: int, width: int) -> np.ndarray:
    """uint8 (rows, columns, 3). Small images stay small, so that their pixels show."""
    if max(image.shape[1:]) > 64:
        image = resize(image, [height, width])
    return image.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()


class Picker:
    """A list of images and an upload button."""

    def __init__(self) -> None:
        self.controls = {"image": choice("image"), "upload": uploader()}
        self._options: Options = {}
        self._uploads: Options = {}

    def offer(self, model: TrainedModel) -> str:
        """List what suits the model. Returns a notice if its data is not at hand."""
        try:
            self._options = drawn_for(model, OFFERED)
            notice = ""
        except MissingDataError:
            self._options = _built_in(model)
            notice = "This model's data is not here, so these are built-in images. Upload your own."
        self._list(next(iter(self._options)))
        return notice

    def take_upload(self) -> None:
        if self.controls["upload"].value:
            name, image = uploaded(self.controls["upload"])
            self._uploads[name] = partial(torch.clone, image)
            self._list(name)

    def _list(self, chosen: str) -> None:
        self.controls["image"].options = [*self._options, *self._uploads]
        self.controls["image"].value = chosen

    @property
    def image(self) -> Tensor:
        return (self._options | self._uploads)[self.controls["image"].value]()
