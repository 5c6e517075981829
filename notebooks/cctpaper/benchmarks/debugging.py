"""Suspects and repair, measured on small folders with a planted mark."""

import shutil
import tempfile
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from PIL import Image

import cctlib
from cctapp.fitting import serving_job
from cctapp.result import Trained
from cctapp.shortcuts.suspects import marked, photos_of
from cctpaper.benchmarks.folders import write_small_folder
from cctpaper.benchmarks.record import Row
from cctpaper.planting import MARKS

# Each folder's data set, first class and number of classes.
FOLDERS = {
    "sparrows": ("cub", 112, 4),
    "dogs": ("imagenet", 151, 4),
    "blood cells": ("wbcatt", 0, 4),
}
PHOTOS = {"train": 20, "test": 10}  # of each class
# The sizes of a mark that are tried in turn, until the probe loses enough by it.
SIZES = {"sparrows": (1.5, 2, 2.5), "dogs": (2, 2.5, 3), "blood cells": (1, 1.5, 2)}
ENOUGH = 15  # points
MARKED = "marked "  # starts the name of a test photo's marked twin


def _clean(scratch: Path, title: str) -> Trained:
    write_small_folder(scratch / title, *FOLDERS[title], PHOTOS)
    return cctlib.train(scratch / title, out=scratch / f"{title}.safetensors")


def plant(clean: Path, folder: Path, class_name: str, mark: str, size: float) -> None:
    """Put the mark on one class's training photos, and on a twin of every test photo."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(clean, folder)
    for file in sorted([*folder.glob("test/*/*"), *(folder / "train" / class_name).iterdir()]):
        photo = MARKS[mark](Image.open(file).convert("RGB"), Random(file.name), size)
        twin = file.parent.parent.name == "test"
        photo.save(file.with_name(MARKED + file.name) if twin else file, "jpeg", quality=92)


def _accuracies(result: Trained, right: np.ndarray, class_name: str) -> dict[str, float]:
    data = result.data
    test = data.splits.test.tolist()
    has = np.array([data.images.file(n).name.startswith(MARKED) for n in test])
    own = (data.labels[test] == data.class_names.index(class_name)).numpy()
    sets = {"clean": ~has, "marked": has, "planted": has == own, "moved": has != own}
    return {name: 100 * float(right[chosen].mean()) for name, chosen in sets.items()}


def _rank(result: Trained, clean: Path, class_name: str) -> int | None:
    """Find the first suspect of that class whose pixels are mostly those that the mark changed."""
    job = serving_job(result.model, result.data, result.data.splits.train)
    ids = photos_of(job, result.data.class_names.index(class_name))
    for rank, suspect in enumerate(result.suspects, 1):
        inside = []
        for each in marked(job, suspect.detector, ids) if suspect.detector else ():
            name = result.data.images.file(each.index).name
            pixels = np.array(Image.open(clean / "train" / class_name / name).convert("RGB"))
            before = job.cache.transform.framed(torch.from_numpy(pixels).permute(2, 0, 1))
            changed = (each.image.int() - before).abs().amax(0) > 24
            inside.append(changed[each.mask].float().mean().item())
        if (
            suspect.class_name == class_name
            and len(inside) > len(ids) / 2
            and np.mean(inside) > 0.5
        ):
            return rank
    return None


def _trial(scratch: Path, title: str, clean: Trained, mark: str, label: int, mend: bool) -> Row:
    name = clean.data.class_names[label]
    folder = scratch / "planted"
    for size in SIZES[title]:
        plant(scratch / title, folder, name, mark, size)
        result = cctlib.train(folder, out=scratch / "planted.safetensors")
        probe = _accuracies(result, result.probe.answers("class_right"), name)
        if probe["planted"] - probe["moved"] >= ENOUGH:
            break
    rank = _rank(result, scratch / title, name)
    row = {"folder": title, "mark": mark, "class": name, "size": size, "rank": rank}
    row["probe_loss"] = probe["planted"] - probe["moved"]
    if not mend:
        return row
    answers: dict[str, Any] = {
        "trained on clean photos": cctlib.audit(clean.model, result.data),
        "trained on the mark": result.record,
    }
    if rank:
        found = result.suspects[rank - 1].name
        out = scratch / "repaired.safetensors"
        answers["repaired"] = cctlib.repair(result.file, folder, remove=found, out=out).record
    scores = {x: _accuracies(result, a.answers("class_right"), name) for x, a in answers.items()}
    return row | {"accuracy": scores}


def shortcuts() -> list[Row]:
    """Plant each mark on two classes of each folder, and repair the first of the two."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for title in SIZES:
            clean = _clean(Path(scratch), title)
            for number, mark in enumerate(MARKS):
                for label in number, number + 1:
                    rows.append(_trial(Path(scratch), title, clean, mark, label, label == number))
    return rows
