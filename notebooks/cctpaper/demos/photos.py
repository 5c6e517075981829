"""The images that a demo can show: built-in samples, a data set's test images, and uploads."""

import io
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import traitlets
from torch import Tensor

from cctapp.images.decoding import opened
from cctlib import read_photo
from cctlib.data import data_for
from cctlib.data.splits import sample, split
from cctlib.errors import InputError, MissingDataError
from cctlib.runs import TrainedModel
from cctpaper.demos.digits import as_digit
from cctpaper.demos.sliders import warning

IMAGES = Path(__file__).with_name("images")  # a few test images of some data sets, named by class
KNOWN = {
    "scenes": "our drawn birds",
    "mnist": "handwritten digits",
    "cifar100": "tiny pictures of CIFAR-100's 20 super-classes",
    "cub": "photos of 200 North American birds, cropped to the bird",
    "wbcatt": "stained white blood cells",
}


def held_out_images(model: TrainedModel, count: int) -> dict[str, Tensor]:
    """Return a fixed sample of the test images of the model's data set, named by their classes."""
    data = data_for(model.spec.data)
    ids = sample(split(data, model.spec.data).test, count)
    images = {}
    for number, index in enumerate(ids.tolist(), 1):
        images[f"{number}: {data.class_names[data.labels[index]]}"] = data.image(index)
    return images


def built_in_images(dataset: str) -> dict[str, Tensor]:
    """Return the images of this data set that come with the notebooks. There may be none."""
    images = {}
    for file in sorted(IMAGES.glob(f"{dataset}/*.*")):
        name, _, number = file.stem.replace("_", " ").rpartition("-")
        images[f"{name}, sample {number}"] = read_photo(file)
    return images


class PhotoPicker(widgets.VBox):
    """A list of images that suit a model, and an upload button. `value` is the chosen image.

    The list has the given `images`, or else samples of the model's data. It opens on `first`.
    """

    value: Any = traitlets.Any()

    def __init__(
        self, model: TrainedModel, first: str = "", images: dict[str, Tensor] | None = None
    ) -> None:
        self.levels = model.levels
        self.dataset = model.spec.data.name
        known = KNOWN.get(self.dataset, "images like those that it was trained on")
        self.caution = f"This model knows only {known}. On others, its answer means nothing."
        self.notice = ""
        try:
            self.images = images or built_in_images(self.dataset) or held_out_images(model, 24)
        except MissingDataError:
            self.images = built_in_images("cub") | built_in_images("wbcatt")
            self.notice = f"The model's data set is not here, so upload a photo. {self.caution}"
        self.names = widgets.Dropdown(options=list(self.images), layout={"width": "240px"})
        if first in self.images:
            self.names.value = first
        self.upload = widgets.FileUpload(accept="image/*,.heic")
        self.message = widgets.HTML()
        super().__init__([widgets.HBox([self.names, self.upload]), self.message])
        self.names.observe(self.take_listed, "value")
        self.upload.observe(self.take_upload, "value")
        self.take_listed()

    def take_listed(self, change: object = None) -> None:
        """Make the listed image the value."""
        if self.names.value:
            self.message.value = warning(self.notice)
            self.value = self.images[self.names.value]

    def take_upload(self, change: Any) -> None:
        """Make the uploaded image the value, or say why it cannot be read."""
        for file in change.new:
            try:
                with opened(io.BytesIO(file["content"]), file["name"]) as photo:
                    image = read_photo(photo, self.levels)
                if self.dataset == "mnist":
                    image = as_digit(image)
            except InputError as error:
                self.message.value = warning(str(error))
            else:
                self.names.value = None
                self.message.value = warning(self.caution)
                self.value = image
