"""Classifies many photos, a batch at a time, with a row for each."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Real
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cctapp.images.photos import photos_in
from cctapp.images.pixels import Photo, read_photo
from cctapp.tables import csv_text
from cctlib.data import Transform
from cctlib.errors import InputError
from cctlib.files import saving
from cctlib.progress import bar, warn
from cctlib.runs import TrainedModel, load, votes_of
from cctlib.training import choose_device, frozen_pass
from cctlib.training.inference import prepared

COLUMNS = ["image", "prediction", "probability", "unfamiliar", "error", "reasons"]
REASONS = 3
WRITTEN = 256  # rows at a time
Row = dict[str, Any]


def predict(
    model: TrainedModel | str | Path, *photos: Any, min_probability: float = 0
) -> pd.DataFrame:
    """A row for each photo, and for each image in a folder. A bad image's has only its `error`.

    Args:
        photos: paths of files or folders, PIL images or arrays; or lists of them.
        min_probability: under which the `prediction` is left empty, for a person to fill in.
    """
    model = model if isinstance(model, TrainedModel) else load(model)
    return _frame(model, _rows(model, photos_in(photos), min_probability))


def write_predictions(
    model: TrainedModel, paths: Sequence[str], file: Path, least: float = 0
) -> pd.Series:
    """Stream `predict`'s table to a CSV file, and count the cells of its first columns."""
    rows = _rows(model, photos_in(paths), least)
    counts = pd.Series(0, ["image", "prediction", "error", "unfamiliar"])
    with (
        saving(file) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as out,
    ):
        out.write(csv_text(_frame(model, [])))
        while len(some := _frame(model, islice(rows, WRITTEN))):
            out.write(csv_text(some.round(6).astype(object), header=False))
            counts += [*some[counts.index[:3]].count(), some.unfamiliar.sum()]
    return counts


def _frame(model: TrainedModel, rows: Iterable[Row]) -> pd.DataFrame:
    classes = [f"probability: {name}" for name in model.names.classes]
    frame = pd.DataFrame([*rows], columns=COLUMNS + classes, dtype=object)
    return frame.astype(dict.fromkeys(["probability", *classes], float) | {"unfamiliar": "boolean"})


def _rows(model: TrainedModel, photos: Sequence[Photo], least: float) -> Iterator[Row]:
    if not isinstance(least, Real) or not 0 <= least <= 1:
        raise InputError(f"The least probability must be a number from 0 to 1, not {least!r}.")
    if model.spec.data.crop_to_box:
        warn("This model was trained on images cropped to the subject. Crop yours likewise.")
    transform = Transform(model.preprocessing)
    home = model.network.centre.device
    device = choose_device()

    def read(number: int) -> tuple[str, Tensor | str]:
        photo = photos[number]
        name = str(photo) if isinstance(photo, str | os.PathLike) else f"photo {number + 1}"
        try:
            return name, transform.framed(read_photo(photo, model.levels)).expand(3, -1, -1)
        except InputError as error:
            return name, str(error)

    try:
        model.network.to(device).eval()
        with bar("predicting", len(photos), "image") as shown:
            for batch in prepared(read, range(len(photos)), device):
                readable = [image for _, image in batch if isinstance(image, Tensor)]
                answers = _answers(model, readable, least)
                for name, image in batch:
                    found = {"error": image} if isinstance(image, str) else next(answers)
                    yield {"image": name} | found
                shown.update(len(batch))
    finally:
        model.network.to(home)


@torch.no_grad()
def _answers(model: TrainedModel, images: list[Tensor], least: float) -> Iterator[Row]:
    """For photos that are framed as the backbone takes them."""
    device = model.network.centre.device
    inputs = Transform(model.preprocessing).normalise(torch.stack(images).to(device))
    with frozen_pass(device):
        tokens = model.network.tokens(inputs)
    output = model.network(tokens)
    explains = votes_of(output) is not None
    titles = [f"probability: {name}" for name in model.names.classes]
    for n, (image, logits) in enumerate(zip(images, output.logits, strict=True)):
        own = tokens.map(itemgetter(slice(n, n + 1)))
        shares = model.probabilities(logits).tolist()
        row: Row = dict(zip(titles, shares, strict=True), probability=max(shares))
        if model.confidence:
            row["unfamiliar"] = bool(model.confidence.unfamiliar(own.summary))
        if max(shares) >= least:
            row["prediction"] = model.names.classes[int(logits.argmax())]
            reasons = model.explained(image, own).strongest(REASONS) if explains else []
            row["reasons"] = "; ".join(f"{name} ({vote:+.2f})" for name, vote in reasons) or None
        yield row
