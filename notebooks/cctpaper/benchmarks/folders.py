"""`cctlib train` with its defaults on real folders, beside logistic regression."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image

import cctlib
from cctapp.baseline import probe
from cctapp.calibration import calibration_error, logits_of, summaries_of
from cctapp.fitting import serving_job
from cctapp.result import Trained
from cctlib.data.splits import sample
from cctlib.explain.occlusion import occlusion
from cctlib.files import data_dir
from cctlib.runs import percent
from cctlib.training import Job
from cctpaper.benchmarks.record import Row
from cctpaper.datasets import catalog
from cctpaper.datasets.files import ImageFiles

# Folders of the data folder, and their tables.
WHOLE = {"birds": ("birds",), "tiles": ("tiles/photos", "tiles/tiles.csv"), "actions": ("actions",)}
# Neighbours in a data set's own order, so look-alikes: its name, the first class, and how many.
DRAWN = {
    "sparrows": ("cub", 112, 8, {"train": 30, "test": 20}),
    "warblers": ("cub", 157, 8, {"train": 30, "test": 20}),
    "dogs": ("imagenet", 151, 8, {"train": 40, "test": 10}),
    "blood cells": ("wbcatt", 0, 5, {"train": 60, "test": 20}),
}
TRIED = 32  # test photos that have a region hidden, and that get a border


def write_small_folder(
    folder: Path, name: str, first: int, classes: int, photos: dict[str, int]
) -> None:
    data = catalog.load(name)
    assert isinstance(data.images, ImageFiles)
    for label in range(first, first + classes):
        ids = (data.labels == label).nonzero()[:, 0]
        splits = {"train": ids[ids < data.train_count], "test": ids[ids >= data.train_count]}
        for split, count in photos.items():
            home = folder / split / data.class_names[label].replace("/", " ")
            home.mkdir(parents=True)
            for index in splits[split][:count].tolist():
                shutil.copy(data.images.file(index), home)


@torch.no_grad()
def _measured(result: Trained, job: Job) -> Row:
    model, data = result.model, result.data
    test = data.splits.test
    assert model.confidence
    row: Row = {"images": len(data), "classes": len(data.class_names), "test_images": len(test)}
    row |= {"regions": model.spec.head.regions, "suspects": len(result.suspects)}
    for name in "cv_accuracy", "cv_balanced_accuracy", "accuracy":
        row |= {name: result.record.metrics[name], f"probe_{name}": result.probe.metrics[name]}
    logits = logits_of(job, test)
    probabilities = model.probabilities(logits)
    row["mean_probability"] = percent(probabilities.amax(1))
    row["error_before"] = calibration_error(logits.softmax(1), data.labels[test])
    row["error_after"] = calibration_error(probabilities, data.labels[test])
    row["unfamiliar"] = percent(model.confidence.unfamiliar(summaries_of(job, test)))
    tried = sample(test, TRIED)
    inputs = (job.cache.transform(data.image(n)) for n in tried.tolist())
    row |= occlusion(model.network, inputs).metrics()
    return row | _bordered(result, job, tried) | _defects(result)


def _bordered(result: Trained, job: Job, ids: torch.Tensor) -> Row:
    """Count the answers that a white border of a tenth of each side changes, and the probe's."""
    model, data = result.model, result.data
    photos = []
    for index in ids.tolist():
        photo = data.image(index)
        height, width = photo.shape[1:]
        photos.append(F.pad(photo, [width // 10] * 2 + [height // 10] * 2, value=255))
    tokens = model.tokens(photos)
    changed = model.network(tokens).logits.argmax(1) != logits_of(job, ids).argmax(1)
    features = torch.cat([summaries_of(job, torch.arange(len(data))), tokens.summary])
    both = torch.cat([ids, len(data) + torch.arange(len(ids))])
    before, after = probe(features, data.labels, data.groups, data.splits.train, both).chunk(2)
    return {"border": percent(changed), "probe_border": percent(before != after)}


def _defects(result: Trained) -> Row:
    """Measure how often the top window touches a defect, in the test photos that have a mask."""
    data = result.data
    rows = []
    for index in data.splits.test.tolist():
        file = (data_dir() / "tiles/masks" / data.images.name(index)).with_suffix(".png")
        if not file.exists():
            continue
        defect = torch.tensor(np.array(Image.open(file).convert("L")) > 127)
        if not defect.any():
            continue
        shown = result.model.explain(data.image(index))
        masks = shown.output.masks[0]
        cells = F.adaptive_max_pool2d(defect[None].float(), masks.shape[1:])
        touches = (masks * cells).flatten(1).amax(1)
        votes = shown.output.region_votes[0]
        for_true_class = votes[:, data.labels[index]] - votes.mean(1)
        rows.append(
            {
                "touches": touches[shown.region_reasons.argmax()].item(),
                "touches_for_true_class": touches[for_true_class.argmax()].item(),
                "touches_by_chance": touches.mean().item(),
            }
        )
    if not rows:
        return {}
    return (100 * pd.DataFrame(rows).mean()).to_dict() | {"defects": len(rows)}


def folders() -> list[Row]:
    rows = []
    jobs = {}
    with tempfile.TemporaryDirectory() as scratch:
        sources = {title: [data_dir() / path for path in paths] for title, paths in WHOLE.items()}
        for title, source in DRAWN.items():
            write_small_folder(Path(scratch, title), *source)
            sources[title] = [Path(scratch, title)]
        for title, paths in sources.items():
            file = Path(scratch, f"{title}.safetensors")
            result = cctlib.train(*paths, out=file, folds=5, skip_bad=True)
            job = serving_job(result.model, result.data)
            rows.append({"folder": title} | _measured(result, job))
            jobs[title] = result.model.confidence, summaries_of(job, result.data.splits.test)
    for row, (confidence, _) in zip(rows, jobs.values(), strict=True):
        birds = {"birds", "sparrows", "warblers"}
        own = birds if row["folder"] in birds else {row["folder"]}
        others = {"other_things": jobs.keys() - own, "other_species": own - {row["folder"]}}
        for name, titles in others.items():
            if titles and confidence:
                summaries = torch.cat([jobs[title][1] for title in sorted(titles)])
                row[name] = percent(confidence.unfamiliar(summaries))
    return rows


def rules() -> list[Row]:
    """Put the shipped model of blood cells into rules."""
    return cctlib.load("wbcatt").rules().to_dict("records")
