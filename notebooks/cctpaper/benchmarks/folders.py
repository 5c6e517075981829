"""`cctlib train` with its defaults on real folders, beside logistic regression."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

import cctlib
from cctapp.baseline import probe
from cctapp.calibration import calibration_error, logits_of, summaries_of
from cctapp.result import Trained
from cctapp.splits import sample
from cctlib.data import Transform
from cctlib.explain.occlusion import lead, occlusion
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


def serving(result: Trained) -> Job:
    job = result.model.serving(result.data, result.data.splits.train)
    job.extract(torch.arange(len(result.data)))
    return job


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
    row["error_before"] = calibration_error(logits.softmax(1), data.labels[test])
    row["error_after"] = calibration_error(model.probabilities(logits), data.labels[test])
    row["unfamiliar"] = percent(model.confidence.unfamiliar(summaries_of(job, test)))
    tried = sample(test, TRIED)
    inputs = (job.cache.transform(data.image(n)) for n in tried.tolist())
    row |= occlusion(model.network, inputs).metrics()
    own = _defects if row["regions"] == "windows" else _shapes
    return row | _bordered(result, job, tried) | own(result, job)


def _bordered(result: Trained, job: Job, ids: torch.Tensor) -> Row:
    """The answers that a white border of a tenth of each side changes. The probe sees it."""
    model, data = result.model, result.data
    photos = [data.image(n) for n in ids.tolist()]
    photos = [F.pad(x, [x.shape[2] // 10] * 2 + [x.shape[1] // 10] * 2, value=255) for x in photos]
    ours = torch.cat([model([x]).logits for x in photos]).argmax(1) != logits_of(job, ids).argmax(1)
    plain = Transform(replace(model.preprocessing, trim=False))
    inputs = model.network.unzoomed(torch.stack([*map(plain, photos)]))
    features = torch.cat(
        [summaries_of(job, torch.arange(len(data))), model.network.backbone(inputs).summary]
    )
    both = torch.cat([ids, len(data) + torch.arange(len(ids))])
    before, after = probe(features, data.labels, data.groups, data.splits.train, both).chunk(2)
    return {"border": percent(ours), "probe_border": percent(before != after)}


def _shapes(result: Trained, job: Job) -> Row:
    """What the outlines alone say of the class: logistic regression on each part's coarse mask."""
    data = result.data
    train, _, test = data.splits
    maps = (F.adaptive_avg_pool2d(x.maps, 7) for x in job.outputs(torch.arange(len(data))))
    answers = probe(torch.cat([*maps]).flatten(1), data.labels, data.groups, train, test)
    chance = percent(data.labels[test] == data.labels[test].mode().values)
    return {"outlines_accuracy": percent(answers == data.labels[test]), "chance": chance}


def _defects(result: Trained, job: Job) -> Row:
    """How often the strongest window touches a defect, in the test photos that have a mask."""
    data = result.data
    hits = []
    for index in data.splits.test.tolist():
        file = (data_dir() / "tiles/masks" / data.images.name(index)).with_suffix(".png")
        if not file.exists():
            continue
        left, top, right, bottom = job.preprocessing.window(data.image(index))
        defect = torch.tensor(np.array(Image.open(file).convert("L")) > 127)[top:bottom, left:right]
        (output,) = job.outputs(torch.tensor([index]))
        cells = F.adaptive_max_pool2d(defect[None].float(), output.masks.shape[2:])
        touches = (output.masks[0] * cells).flatten(1).amax(1)
        votes = output.region_votes
        shown = lead(votes, output.logits.topk(2).indices)[0].argmax()
        true = (votes[0, :, data.labels[index]] - votes[0].mean(1)).argmax()
        if defect.any():
            hits.append([touches[shown], touches[true], touches.mean()])
    names = ("touches", "touches_for_true_class", "touches_by_chance")
    return dict(zip(names, 100 * np.mean(hits, 0), strict=True)) if hits else {}


def folders() -> list[Row]:
    rows = []
    jobs = {}
    with tempfile.TemporaryDirectory() as scratch:
        sources = {title: [data_dir() / path for path in paths] for title, paths in WHOLE.items()}
        for title, source in DRAWN.items():
            write_small_folder(Path(scratch, title), *source)
            sources[title] = [Path(scratch, title)]
        for title, paths in sources.items():
            result = cctlib.train(*paths, out=Path(scratch, "model"), folds=5, skip_bad=True)
            job = serving(result)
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
    """The shipped model of blood cells, in rules."""
    return cctlib.load("wbcatt").rules().to_dict("records")
