"""Classifies many photos, a batch at a time, with a row for each."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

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


class Answer(NamedTuple):
    logits: Tensor
    unfamiliar: bool | None
    votes: list[tuple[str, float]]  # the largest for the answer, by name


def predict(
    model: TrainedModel | str | Path, *photos: Any, min_probability: float = 0, reasons: bool = True
) -> pd.DataFrame:
    """Return a row for each photo, and each image in a folder. A bad image gets only an `error`.

    Args:
        photos: paths of files or folders, PIL images or arrays; or lists of them.
        min_probability: under which the `prediction` is left empty, for a person to fill in.
        reasons: False leaves that column empty. The default model then takes one pass, not five.
    """
    model = model if isinstance(model, TrainedModel) else load(model)
    return _frame(model, _rows(model, photos_in(photos), min_probability, reasons))


def write_predictions(
    model: TrainedModel, paths: Sequence[str], file: Path, least: float = 0, reasons: bool = True
) -> pd.Series:
    """Stream `predict`'s table to a CSV file, and count the cells of its first columns."""
    rows = _rows(model, photos_in(paths), least, reasons)
    counts = pd.Series(0, ["image", "prediction", "error", "unfamiliar"])
    with (
        saving(file) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as out,
    ):
        out.write(csv_text(_frame(model, [])))
        while True:
            some = _frame(model, islice(rows, WRITTEN))
            if some.empty:
                break
            out.write(csv_text(some.round(6).astype(object), header=False))
            filled = some[["image", "prediction", "error"]].count()
            counts += [*filled, some.unfamiliar.sum()]
    return counts


def _frame(model: TrainedModel, rows: Iterable[Row]) -> pd.DataFrame:
    classes = [f"probability: {name}" for name in model.names.classes]
    frame = pd.DataFrame([*rows], columns=COLUMNS + classes, dtype=object)
    return frame.astype(dict.fromkeys(["probability", *classes], float) | {"unfamiliar": "boolean"})


def _rows(
    model: TrainedModel, photos: Sequence[Photo], least: float, reasons: bool
) -> Iterator[Row]:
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
                answers = _answers(model, readable, reasons)
                for name, image in batch:
                    found = (
                        {"error": image}
                        if isinstance(image, str)
                        else _row(model, next(answers), least)
                    )
                    yield {"image": name} | found
                shown.update(len(batch))
    finally:
        model.network.to(home)


@torch.no_grad()
def _answers(model: TrainedModel, images: list[Tensor], reasons: bool) -> Iterator[Answer]:
    """Classify photos that are framed as the backbone takes them."""
    if reasons and model.spec.head.measured:  # one photo's subsets already make a batch
        framed = replace(model.preprocessing, crop=None, central=1, trim=False)
        for shown in map(replace(model, preprocessing=framed).explained, images):
            yield Answer(shown.output.logits[0], shown.unfamiliar, shown.strongest(REASONS))
        return
    device = model.network.centre.device
    inputs = Transform(model.preprocessing).normalise(torch.stack(images).to(device))
    with frozen_pass(device):
        tokens = model.network.tokens(inputs)
    output = model.network(tokens)
    explains = reasons and votes_of(output) is not None
    for n, image in enumerate(images):
        own = tokens.map(itemgetter(slice(n, n + 1)))
        unfamiliar = bool(model.confidence.unfamiliar(own.summary)) if model.confidence else None
        votes = model.explained(image, own).strongest(REASONS) if explains else []
        yield Answer(output.logits[n], unfamiliar, votes)


def _row(model: TrainedModel, answer: Answer, least: float) -> Row:
    classes = model.names.classes
    shares = model.probabilities(answer.logits).tolist()
    row: Row = {f"probability: {name}": x for name, x in zip(classes, shares, strict=True)}
    row |= {"probability": max(shares), "unfamiliar": answer.unfamiliar}
    if max(shares) >= least:
        row["prediction"] = classes[int(answer.logits.argmax())]
        row["reasons"] = "; ".join(f"{name} ({vote:+.2f})" for name, vote in answer.votes) or None
    return row
