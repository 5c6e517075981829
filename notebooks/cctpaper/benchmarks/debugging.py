"""Suspects, repair and confidence, measured on small folders with and without a planted mark."""

import shutil
import tempfile
from pathlib import Path
from random import Random

import numpy as np
import torch
from cctlib.explain.audit import Audited
from cctlib.own.workflow import serving
from PIL import Image

import cctlib
from cctapp.calibration import calibration_error, logits_of, summaries_of
from cctapp.result import Trained
from cctapp.shortcuts.suspects import marked, photos_of
from cctlib.training import Job
from cctpaper.benchmarks.grounded_runs import write_small_folder
from cctpaper.benchmarks.record import Row
from cctpaper.planting import MARKS

# What a folder shows; and its data set, first class and number of classes.
FOLDERS = {
    "sparrows": ("birds", "cub", 112, 4),
    "dogs": ("dogs", "imagenet", 151, 4),
    "blood cells": ("cells", "wbcatt", 0, 4),
    "other sparrows": ("birds", "cub", 116, 4),
    "other dogs": ("dogs", "imagenet", 155, 4),
    "snakes": ("snakes", "imagenet", 52, 4),
}
PHOTOS = {"train": 20, "test": 10}  # of each class
# The sizes of a mark that are tried in turn, until the probe loses enough by it.
SIZES = {"sparrows": (1.5, 2, 2.5), "dogs": (2, 2.5, 3), "blood cells": (1, 1.5, 2)}
ENOUGH = 15  # points
MARKED = "marked "  # starts the name of a test photo's marked twin


def _clean(scratch: Path, title: str) -> Trained:
    write_small_folder(scratch / title, *FOLDERS[title][1:], PHOTOS)
    return cctlib.train(scratch / title, out=scratch / f"{title}.safetensors")


def plant(clean: Path, folder: Path, class_name: str, mark: str, size: float) -> None:
    """The mark goes on one class's training photos, and on a twin of every test photo."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(clean, folder)
    for file in sorted([*folder.glob("test/*/*"), *(folder / "train" / class_name).iterdir()]):
        photo = MARKS[mark](Image.open(file).convert("RGB"), Random(file.name), size)
        twin = file.parent.parent.name == "test"
        photo.save(file.with_name(MARKED + file.name) if twin else file, "jpeg", quality=92)


def _accuracies(result: Trained, right: np.ndarray, class_name: str) -> dict[str, float]:
    data = result.data
    test = range(data.train_count, len(data))
    has = np.array([data.image_digest(n).startswith(MARKED) for n in test])
    own = (data.labels[data.train_count :] == data.class_names.index(class_name)).numpy()
    sets = {"clean": ~has, "marked": has, "planted": has == own, "moved": has != own}
    return {name: 100 * float(right[chosen].mean()) for name, chosen in sets.items()}


def _rank(result: Trained, clean: Path, class_name: str) -> int | None:
    """Of the first suspect of that class whose pixels are mostly those that the mark changed."""
    job = serving(result.model, result.data)
    ids = photos_of(job, result.data.class_names.index(class_name))
    for rank, suspect in enumerate(result.suspects, 1):
        inside = []
        for each in marked(job, suspect.detector, ids):
            name = result.data.images.file(each.index).name  # type: ignore[union-attr]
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
    answers: dict[str, Audited] = {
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
    """Each mark on two classes of each folder. The first of the two is repaired."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for title in SIZES:
            clean = _clean(Path(scratch), title)
            for number, mark in enumerate(MARKS):
                for label in number, number + 1:
                    rows.append(_trial(Path(scratch), title, clean, mark, label, label == number))
    return rows


def clean_folders() -> list[Row]:
    """With no mark: the suspects, the calibration, and which photos are called unfamiliar."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        results = {title: _clean(Path(scratch), title) for title in FOLDERS}
        jobs = {title: serving(each.model, each.data) for title, each in results.items()}
        for title, result in results.items():
            row = {"folder": title, "suspects": len(result.suspects)}
            rows.append(row | _confidence(result, title, jobs))
    return rows


def _confidence(result: Trained, title: str, jobs: dict[str, Job]) -> Row:
    confidence = result.model.confidence
    assert confidence
    flags: dict[str, list[bool]] = {}
    for other, job in jobs.items():
        kind = "unseen_species" if FOLDERS[other][0] == FOLDERS[title][0] else "other_things"
        found = confidence.unfamiliar(summaries_of(job, job.splits.test)).tolist()
        flags.setdefault("ordinary" if other == title else kind, []).extend(found)
    job = jobs[title]
    logits = logits_of(job, job.splits.test)
    labels = job.data.labels[job.splits.test]
    return {kind: 100 * float(np.mean(each)) for kind, each in flags.items()} | {
        "error_before": calibration_error(logits.softmax(1), labels),
        "error_after": calibration_error((logits / confidence.temperature).softmax(1), labels),
    }
