"""The concept atlas: browse a model's latent concepts, and retrieve by concept or by image."""

import zlib
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import ipywidgets as widgets
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cctapp.images.pixels import read_photo
from cctapp.reading.listing import images_in
from cctapp.reading.words import tidy
from cctlib.errors import InputError
from cctlib.progress import bar
from cctlib.runs import TrainedModel
from cctpaper.demos.browser import Upload
from cctpaper.demos.demo import LOOK, Demo, choice, slider
from cctpaper.demos.samples import Options, drawn_for, opened_model, thumbnail, uploaded
from cctpaper.demos.sheet import BLUE, GREY, Box, Label, Picture, Sheet, short

FOLDER = "your folder"
SOURCES = {
    "drawn birds": "scenes-latent-cct-boqsa",
    "CUB": "cub-latent-regularised-cct-boqsa",
    "ImageNet": "imagenet-latent-regularised-cct-boqsa",
    FOLDER: "imagenet-latent-regularised-cct-boqsa",
}
SHOWN = 7  # images in a row
SIDE = 122  # pixels of each
MOST_FILES = 100_000


class Entry(NamedTuple):
    name: str
    thumbnail: np.ndarray
    maps: Tensor  # (concepts, rows, columns)


def entry(model: TrainedModel, name: str, image: Tensor) -> Entry:
    shown = model.explain(image)
    if not shown.maps:
        raise InputError("The atlas needs a model with spatial or latent concepts. Choose another.")
    return Entry(name, thumbnail(shown.image, SIDE, SIDE), torch.stack([*shown.maps.values()]))


class Atlas(Demo):
    """Looks at up to `images` images of a source. `model` is for your folder, if you have one."""

    def __init__(
        self, folder: str | Path | None = None, model: str | Path | None = None, images: int = 120
    ) -> None:
        self.own_model = model
        self.images = images
        self._seen: dict[object, Entry] = {}  # so that no image is looked at twice
        self._source = ("", "")
        source = choice("images", [*SOURCES])
        if folder:
            source.value = FOLDER
        super().__init__(
            source=source,
            folder=widgets.Text(
                str(folder or ""), description="folder", continuous_update=False, **LOOK
            ),
            load=widgets.ToggleButton(description="Load the folder"),
            upload=Upload(),
            concept=slider("concept", 1, 1, 2),
            query=slider("query image", 1, 1, 2),
            opacity=slider("mask", 0.8, 0, 1, 0.05),
        )
        self.changed("source")

    def _files(self) -> Options:
        folder = self["folder"].strip()
        if not folder:
            raise InputError("Type the path of a folder of images, and press Enter.")
        files = [*islice(images_in(Path(folder).expanduser()), MOST_FILES)]
        return {str(file): partial(read_photo, file) for file in _spread(files, self.images)}

    def _index(self) -> tuple[TrainedModel, list[Entry], str]:
        """The one place where the backbone runs, but for an upload."""
        if self["source"] == FOLDER:
            options = self._files()
            model = opened_model(self.own_model or SOURCES[FOLDER])
        else:
            model = opened_model(SOURCES[self["source"]])
            options = drawn_for(model, self.images)
        entries: list[Entry] = []
        skipped = []
        with bar("images", len(options), "image") as progress:
            for number, (name, read) in enumerate(options.items(), 1):
                self.notice(f"Looking at image {number} of {len(options)}.")
                try:
                    image = read()
                except InputError as error:
                    skipped.append(str(error))
                else:
                    key = (self["source"], name, zlib.crc32(image.contiguous().numpy()))
                    self._seen[key] = self._seen.get(key) or entry(model, name, image)
                    if self["source"] == FOLDER:
                        name = f"{len(entries) + 1}: {tidy(Path(name).name)}"
                    entries.append(self._seen[key]._replace(name=name))
                progress.update()
        if len(entries) < 2:
            raise InputError("The atlas needs two or more readable images. Choose another folder.")
        notice = f"Skipped {len(skipped)}. {skipped[0]}" if skipped else ""
        return model, entries, notice

    def react(self, name: str) -> None:
        if name in ("folder", "load"):
            self.set(source=FOLDER, load=False)
        source = (self["source"], self["folder"] if self["source"] == FOLDER else "")
        if source != self._source or name == "load":
            self._source = ("", "")
            self.view.value = ""  # if this fails, the last source's images must not stay
            self.model, self.entries, notice = self._index()
            self._source = source
            self.notice(notice)
            peaks = torch.stack([each.maps for each in self.entries]).amax((0, 2, 3))
            self.controls["concept"].max = len(peaks)
            self.set(concept=1 + int((peaks - self.profiles.mean(0)).argmax()))  # a sharp one
            self.controls["query"].max = len(self.entries)
        if name == "upload" and self["upload"]:
            self.entries.append(
                entry(self.model, *uploaded(self.controls["upload"], self.model.levels))
            )
            self.controls["query"].max = len(self.entries)
            self.set(query=len(self.entries))

    @property
    def profiles(self) -> Tensor:
        """Each image's mean attention to each concept."""
        return torch.stack([each.maps for each in self.entries]).mean((2, 3))

    def by_concept(self) -> list[tuple[int, float]]:
        scores, found = self.profiles[:, self["concept"] - 1].sort(descending=True, stable=True)
        return [*zip(found.tolist(), scores.tolist(), strict=True)][:SHOWN]

    def by_image(self) -> list[tuple[int, float]]:
        """The query's nearest others, by the cosine of their centred profiles."""
        units = F.normalize(self.profiles - self.profiles.mean(0))
        query = self["query"] - 1
        scores, found = (units @ units[query]).sort(descending=True, stable=True)
        pairs = zip(found.tolist(), scores.tolist(), strict=True)
        return [pair for pair in pairs if pair[0] != query][: SHOWN - 1]

    def sheet(self) -> Sheet:
        sheet = Sheet(940, 500)
        concept = self["concept"] - 1
        query = self["query"] - 1
        name = short(self.model.names.spatial_concepts[concept], 40)
        sheet.heading(8, 14, f"By concept: the images that attend most to {name} (light: where)")
        for column, (index, score) in enumerate(self.by_concept()):
            picture = self._tile(sheet, column, 30, index, f"mean attention {score:.2f}")
            weights = self.entries[index].maps[concept]
            alpha = 255 * self["opacity"] * (1 - weights / weights.max().clamp(min=1e-12))
            veil = F.pad(alpha[..., None], (3, 0))
            sheet.add(picture._replace(pixels=veil.round().byte().numpy()))
        sheet.heading(8, 212, "By image: the query, and those whose attention is most like its")
        self._tile(sheet, 0, 228, query, "the query")
        for column, (index, score) in enumerate(self.by_image(), 1):
            self._tile(sheet, column, 228, index, f"cosine {score:.2f}")
        sheet.heading(8, 408, "The query's mean attention to each concept")
        _profile(sheet, self.profiles[query], concept)
        return sheet

    def _tile(self, sheet: Sheet, column: int, y: float, index: int, score: str) -> Picture:
        x = 8 + 133 * column
        shown = self.entries[index]
        picture = Picture(x, y, SIDE, SIDE, shown.thumbnail)
        sheet.add(picture)
        sheet.add(Label(x, y + SIDE + 12, short(shown.name, 20), 10.5))
        sheet.add(Label(x, y + SIDE + 27, score, 10.5, colour=GREY))
        return picture


def _profile(sheet: Sheet, profile: Tensor, chosen: int) -> None:
    """A bar for each concept, labelled if there is room."""
    step = min(46, 920 / len(profile))
    for n, height in enumerate((42 * profile / profile.max()).tolist()):
        colour = BLUE if n == chosen else "#aaaaaa"
        sheet.add(Box(8 + step * n, 478 - height, 0.8 * step, height, colour))
        if step > 30:
            middle = 8 + step * (n + 0.4)
            sheet.add(Label(middle, 470 - height, f"{profile[n]:.2f}", 10, "center", GREY))
            sheet.add(Label(middle, 489, str(n + 1), 11, "center"))


def _spread(files: list[Path], count: int) -> list[Path]:
    """Evenly spaced, so that every subfolder has its share."""
    places = np.linspace(0, len(files), min(count, len(files)), endpoint=False)
    return [files[int(place)] for place in places]
