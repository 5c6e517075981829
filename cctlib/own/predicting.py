"""Classifies many photos, a batch at a time, with a row for each."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cctlib.data.photos import as_pixels
from cctlib.data.transforms import Transform
from cctlib.errors import InputError
from cctlib.explain.decision import Explanation, chances
from cctlib.explain.reasons import GroundedExplanation
from cctlib.explain.text import csv_text
from cctlib.files import atomic
from cctlib.models.backbones import Tokens
from cctlib.models.grounded import GroundedHead
from cctlib.models.head import ConceptHead
from cctlib.own.listing import photos_in
from cctlib.progress import bar, warn
from cctlib.runs.saved import TrainedModel, load
from cctlib.training.device import choose_device
from cctlib.training.inference import frozen_pass, prepared

COLUMNS = ["image", "prediction", "probability", "unfamiliar", "error", "reasons"]
REASONS = 3
WRITTEN = 256  # rows at a time
Row = dict[str, Any]


def predict(
    model: TrainedModel | str | Path, *paths: str | Path | Iterable[str | Path]
) -> pd.DataFrame:
    """A row for each image in these files and folders. A bad image's has only its `error`."""
    model = model if isinstance(model, TrainedModel) else load(model)
    given = [x for path in paths for x in ([path] if isinstance(path, str | Path) else path)]
    return _frame(model, _rows(model, photos_in(given)))


def write_predictions(model: TrainedModel, paths: Sequence[str | Path], file: Path) -> pd.Series:
    """Stream `predict`'s table to a CSV file, and count its images, errors and unfamiliar ones."""
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file, such as {file / 'predictions.csv'}.")
    if file.exists() and file.stat().st_size:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            if not stream.read(99).startswith(",".join(COLUMNS)):
                raise InputError(
                    f"{file} is not cctlib's to replace. Move it, or choose another name."
                )
    rows = _rows(model, photos_in(paths))
    counts = pd.Series(0, ["image", "error", "unfamiliar"])
    with (
        atomic(file) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as out,
    ):
        out.write(csv_text(_frame(model, [])))
        while len(some := _frame(model, islice(rows, WRITTEN))):
            out.write(csv_text(some.round(6).astype(object), header=False))
            counts += [len(some), some.error.count(), some.unfamiliar.sum()]
    return counts


def _frame(model: TrainedModel, rows: Iterable[Row]) -> pd.DataFrame:
    classes = [f"probability: {name}" for name in model.names.classes]
    frame = pd.DataFrame([*rows], columns=COLUMNS + classes, dtype=object)
    return frame.astype(dict.fromkeys(["probability", *classes], float) | {"unfamiliar": "boolean"})


def _rows(model: TrainedModel, files: Sequence[str]) -> Iterator[Row]:
    if model.spec.data.crop_to_box:
        warn("This model was trained on images cropped to the subject. Crop yours likewise.")
    transform = Transform(model.preprocessing)
    home = model.network.centre.device
    device = choose_device()

    def read(file: str) -> tuple[str, Tensor | str]:
        try:
            return file, transform.framed(as_pixels(file, model.levels)).expand(3, -1, -1)
        except InputError as error:
            return file, str(error)

    try:
        network = model.network.to(device).eval()
        with bar("predicting", len(files), "image") as shown:
            for batch in prepared(read, files, device):
                if images := [image for _, image in batch if isinstance(image, Tensor)]:
                    with torch.no_grad(), frozen_pass(device):
                        tokens = network.tokens(transform.normalise(torch.stack(images).to(device)))
                    each = map(Tokens, tokens.summary.split(1), tokens.patches.split(1))
                for file, image in batch:
                    found = (
                        {"error": image}
                        if isinstance(image, str)
                        else _row(model, image, next(each))
                    )
                    yield {"image": file} | found
                shown.update(len(batch))
    finally:
        model.network.to(home)


@torch.no_grad()
def _row(model: TrainedModel, image: Tensor, tokens: Tokens) -> Row:
    if isinstance(model.network.head, ConceptHead | GroundedHead):
        shown = model.explained(image, tokens)
        shares = shown.chances
        row = {"unfamiliar": shown.unfamiliar, "reasons": _reasons(shown)}
    else:
        shares = chances(model.network(tokens).logits[0], model.spec.train.smoothing)
        row = {}
    names = model.names.classes
    row |= {f"probability: {name}": x for name, x in zip(names, shares.tolist(), strict=True)}
    return row | {"prediction": names[int(shares.argmax())], "probability": shares.max().item()}


def _reasons(shown: Explanation) -> str:
    """The largest votes for the answer."""
    votes = shown.votes
    if isinstance(shown, GroundedExplanation):
        votes = [
            (shown.said(name), vote) for name, vote in islice(shown.reasons.items(), 4 * REASONS)
        ]
    strongest = sorted(votes, key=lambda vote: -vote[1])[:REASONS]
    return "; ".join(f"{name} ({vote:+.2f})" for name, vote in strongest if vote > 0)
