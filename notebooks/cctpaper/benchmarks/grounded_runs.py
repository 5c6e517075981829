"""Measurements of the grounded CCT that are no run of a recipe."""

import shutil
import tempfile
from pathlib import Path

import cctlib
from cctlib.data import ImageFiles
from cctlib.errors import MissingWeightsError
from cctlib.files import output_dir
from cctpaper.benchmarks.record import Row
from cctpaper.datasets import catalog

# CUB's model and setting, each at its first seed.
OCCLUDED = (
    ("linear", ""),
    ("cct-boqsa", "located"),
    ("cct-grounded", ""),
    ("cct-grounded", "parts"),
    ("cct-grounded", "parts-16"),
    ("cct-grounded", "isolated"),
)
# Neighbours in each data set's own order, so look-alikes: its name, the first class, how many.
FOLDERS = {
    "gulls": ("cub", 58, 8),
    "sparrows": ("cub", 112, 8),
    "warblers": ("cub", 157, 8),
    "snakes": ("imagenet", 52, 7),
    "dogs": ("imagenet", 151, 7),
    "blood cells": ("wbcatt", 0, 5),
}
PHOTOS = {"train": 30, "test": 10}  # of each class


def pixels(images: int = 40) -> list[Row]:
    """`cctlib.audit` in pixels, on a fixed sample of the test images."""
    rows = []
    runner = cctlib.Runner(output_dir())
    with tempfile.TemporaryDirectory() as scratch:
        for model, setting in OCCLUDED:
            spec = cctlib.recipe("cub").spec(model, setting=setting)
            try:
                trained = runner.model(runner.run(spec))
            except MissingWeightsError:  # train it again, and spare the test set's features
                again = cctlib.Runner(scratch, fresh=True)
                trained = again.model(again.run(spec.update({"evaluate": "validation"})))
            found = cctlib.audit(trained, images=images, pixels=images).metrics
            own = {name: x for name, x in found.items() if "region" in name or "vote_" in name}
            about = {"model": model, "setting": setting, "images": images}
            rows.append(about | own | {"hidden_area": found["hidden_area"]})
    return rows


def write_small_folder(
    folder: Path, name: str, first: int, classes: int, photos: dict[str, int] = PHOTOS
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


def small_folders(seeds: tuple[int, ...] = (0, 1, 2)) -> list[Row]:
    """`cctlib.train` with no concept labels, beside the probe that it reports."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for title, source in FOLDERS.items():
            folder = Path(scratch, title)
            write_small_folder(folder, *source)
            for seed in seeds:
                out = output_dir() / "build" / "benchmarks" / f"{title}.safetensors"
                result = cctlib.train(folder, out=out, model="cct-grounded", seed=seed)
                rows.append(
                    {
                        "folder": title,
                        "seed": seed,
                        "classes": result.record.data.classes,
                        "test_images": result.record.data.test,
                        "accuracy": result.record.metrics["accuracy"],
                        "probe": result.probe.metrics["accuracy"],
                        "spec": result.record.spec.model_dump_json(exclude_defaults=True),
                    }
                )
    return rows
