"""The concept atlas: browse a model's latent concepts, and retrieve by concept or by image."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import ipywidgets as widgets
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.data.photos import as_pixels
from cctlib.errors import InputError
from cctlib.own.folder import images_in, tidy
from cctlib.progress import bar
from cctlib.runs.saved import TrainedModel
from cctpaper.demos import samples as pictures
from cctpaper.demos.demo import LOOK, Demo, choice, note, slider
from cctpaper.demos.sheet import BLUE, GREY, Box, Label, Picture, Sheet, short

FOLDER = "your folder"
SOURCES = {
    "drawn birds": "scenes-latent-cct-boqsa",
    "CUB": "cub-latent-regularised-cct-boqsa",
    "ImageNet": "imagenet-latent-regularised-cct-boqsa",
    FOLDER: "imagenet-latent-regularised-cct-boqsa",
}
SHOWN, SIDE = 7, 122


class Entry(NamedTuple):
    name: str
    thumbnail: np.ndarray
    maps: Tensor  # (concepts, rows, columns)


def entry(model: TrainedModel, name: str, image: Tensor) -> Entry:
    shown = model.explain(image)
    if not shown.maps:
        raise InputError("The atlas needs a model with spatial or latent concepts. Choose another.")
    thumbnail = pictures.thumbnail(shown.image, SIDE, SIDE)
    return Entry(name, thumbnail, torch.stack([*shown.maps.values()]))


class Atlas(Demo):
    """Looks at up to `images` images of a source. `model` is for your folder, if you have one."""

    def __init__(
        self, folder: str | Path | None = None, model: str | Path | None = None, images: int = 120
    ) -> None:
        self.own_model, self.images = model, images
        self._indexes: dict[tuple[str, str], tuple[TrainedModel, list[Entry], str]] = {}
        self._source = ("", "")
        source = choice("images", [*SOURCES])
        source.value = FOLDER if folder else source.value
        super().__init__(
            source=source,
            folder=widgets.Text(
                str(folder or ""), description="folder", continuous_update=False, **LOOK
            ),
            upload=pictures.uploader(),
            concept=slider("concept", 1, 1, 2),
            query=slider("query image", 1, 1, 2),
            opacity=slider("mask", 0.9, 0, 1, 0.05),
        )
        self.changed("source")

    def _index(self) -> tuple[TrainedModel, list[Entry], str]:
        """The one place where the backbone runs, but for an upload."""
        own = self["source"] == FOLDER
        if own and not self["folder"].strip():
            raise InputError("Type the path of a folder of images, and press Enter.")
        files = islice(images_in(Path(self["folder"].strip()).expanduser()), 100_000) if own else ()
        options: pictures.Options = {}
        for number, file in enumerate(_spread([*files], self.images), 1):
            options[f"{number}: {tidy(file.name)}"] = partial(as_pixels, file)
        model = pictures.opened_model(
            self.own_model if own and self.own_model else SOURCES[self["source"]]
        )
        options = options if own else pictures.drawn_for(model, self.images)
        entries, skipped = [], []
        with bar("images", len(options), "image") as progress:
            for name, read in options.items():
                try:
                    image = read()
                except InputError as error:
                    skipped.append(str(error))
                else:
                    entries.append(entry(model, name, image))
                progress.update()
        if len(entries) < 2:
            raise InputError("The atlas needs two or more readable images. Choose another folder.")
        return model, entries, f"Skipped {len(skipped)}. {skipped[0]}" if skipped else ""

    def react(self, name: str) -> None:
        if name == "folder":
            self.set(source=FOLDER)
        source = (self["source"], self["folder"] * (self["source"] == FOLDER))
        if source != self._source:
            if source not in self._indexes:
                self._indexes[source] = self._index()
            self.model, entries, notice = self._indexes[source]
            self.entries, self._source, self.status.value = [*entries], source, note(notice)
            peaks = torch.stack([each.maps for each in entries]).amax((0, 2, 3))
            self.controls["concept"].max = len(peaks)
            self.set(concept=1 + int((peaks - self.profiles.mean(0)).argmax()))  # a sharp one
        if upload := name == "upload" and self["upload"]:
            self.entries.append(entry(self.model, *pictures.uploaded(self.controls["upload"])))
        self.controls["query"].max = len(self.entries)
        if upload:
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
        units, query = F.normalize(self.profiles - self.profiles.mean(0)), self["query"] - 1
        scores, found = (units @ units[query]).sort(descending=True, stable=True)
        pairs = zip(found.tolist(), scores.tolist(), strict=True)
        return [pair for pair in pairs if pair[0] != query][: SHOWN - 1]

    def sheet(self) -> Sheet:
        sheet, concept, query = Sheet(940, 500), self["concept"] - 1, self["query"] - 1
        name = short(self.model.names.spatial_concepts[concept], 40)
        sheet.heading(8, 14, f"By concept: the images that attend most to {name}, masked by it")
        for column, (index, score) in enumerate(self.by_concept()):
            picture = self._tile(sheet, column, 30, index, f"mean attention {score:.2f}")
            weights = self.entries[index].maps[concept]
            alpha = 255 * self["opacity"] * (1 - weights / weights.max().clamp(min=1e-12))
            veil = torch.cat([torch.full((*weights.shape, 3), 245), alpha[..., None]], -1)
            sheet.add(picture._replace(pixels=veil.round().byte().numpy()))
        sheet.heading(8, 212, "By image: the query, and those whose attention is most like its")
        self._tile(sheet, 0, 228, query, "the query")
        for column, (index, score) in enumerate(self.by_image(), 1):
            self._tile(sheet, column, 228, index, f"cosine {score:.2f}")
        sheet.heading(8, 408, "The query's mean attention to each concept")
        profile = self.profiles[query]
        step = min(46, 920 / len(profile))
        for n, share in enumerate((profile / profile.max()).tolist()):
            colour = BLUE if n == concept else "#aaaaaa"
            sheet.add(Box(8 + step * n, 478 - 42 * share, 0.8 * step, 42 * share, colour))
            if step > 30:
                sheet.add(
                    Label(
                        8 + step * (n + 0.4),
                        470 - 42 * share,
                        f"{profile[n]:.2f}",
                        10,
                        "center",
                        GREY,
                    )
                )
                sheet.add(Label(8 + step * (n + 0.4), 489, str(n + 1), 11, "center"))
        return sheet

    def _tile(self, sheet: Sheet, column: int, y: float, index: int, score: str) -> Picture:
        x, shown = 8 + 133 * column, self.entries[index]
        sheet.add(picture := Picture(x, y, SIDE, SIDE, shown.thumbnail))
        sheet.add(Label(x, y + SIDE + 12, short(shown.name, 20), 10.5))
        sheet.add(Label(x, y + SIDE + 27, score, 10.5, colour=GREY))
        return picture


def _spread(files: list[Path], count: int) -> list[Path]:
    """Evenly spaced, so that every subfolder has its share."""
    places = np.linspace(0, len(files), min(count, len(files)), endpoint=False)
    return [files[int(place)] for place in places]
