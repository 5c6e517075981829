"""What a user waits for: a slider's picture, and a model of their own folder."""

import csv
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

from cctlib.data import catalog
from cctlib.data.base import ImageSet
from cctlib.data.photos import ImageFiles
from cctlib.explain import style
from cctlib.files import output_dir, project_dir
from cctlib.own import workflow as own
from cctlib.runs.benchmark import Row
from cctlib.runs.recipe import recipe
from cctlib.runs.runner import Runner
from cctpaper.benchmarks.measuring import empty_cache, seconds
from cctpaper.demos import CorrectACell, HideAPart, atlas, mind, tradeoff
from cctpaper.demos import compete as slots
from cctpaper.demos import waterfall as decision
from cctpaper.demos.demo import Demo

MOVES, CLASSES, EACH = 6, 10, 50


def _moves(name: str, demo: Demo) -> Row:
    """Every slider across its range. The baseline draws the same picture through Matplotlib."""
    ours, baseline = [], []
    for key, control in demo.controls.items():
        if isinstance(control, widgets.SelectionSlider):
            places = [value for _, value in control.options]
        elif isinstance(control, widgets.IntSlider | widgets.FloatSlider):
            places = [*map(type(control.value), np.linspace(control.min, control.max, MOVES))]
        elif key == "part" or key.startswith("attribute_"):
            places = [*control.options]
        elif key == "hide":
            places = [True, False]
        else:
            continue
        for place in places:
            if place != demo[key]:
                ours.append(1000 * seconds(partial(demo.set, **{key: place})))
    for _ in range(3):
        baseline.append(1000 * seconds(lambda: style.render(demo.figure(), "png", 96)))
    return {
        "demo": name,
        "moves": len(ours),
        "median_ms": round(float(np.median(ours)), 1),
        "slowest_ms": round(max(ours), 1),
        "matplotlib_median_ms": round(float(np.median(baseline)), 1),
    }


def sliders() -> list[Row]:
    """Each demo with its heaviest shipped models."""
    catalog.load("cub")
    grid = Runner(project_dir(), train=False).run_all(recipe("digits").sweep("grid"))
    birds = atlas.Atlas()
    birds.set(source="CUB")
    demos = {
        "Slots compete": slots.SlotsCompete(),
        "From attention to decision": decision.Decision(["cub"]),
        "Change its mind": mind.ChangeItsMind({"CUB": mind.FAMILIES["CUB"]}),
        "What lambda buys": tradeoff.WhatLambdaBuys({"digits": grid}),
        "Concept atlas": birds,
        "Hide a part": HideAPart(),
        "Correct a cell": CorrectACell(),
    }
    return [_moves(*pair) for pair in demos.items()]


def write_folder(data: ImageSet, folder: Path) -> tuple[Path, Path | None]:
    """The first classes that are large enough, as a user would have them, and a table if any."""
    assert isinstance(data.images, ImageFiles)
    rows: list[list[Any]] = [["image", "concept", "x", "y"]]
    for label in (data.labels.bincount() >= EACH).nonzero()[:CLASSES, 0].tolist():
        (home := folder / "images" / data.class_names[label].replace("/", " ")).mkdir(parents=True)
        for index in (data.labels == label).nonzero()[:EACH, 0].tolist():
            name = Path(shutil.copy(data.images.file(index), home)).name
            rows += [[name, data.concept_names[c], "", ""] for c in data.concepts[index].nonzero()]
            if parts := data.parts:
                seen = parts.describes * ~data.points(index)[:, 0].isnan()
                for concept, part in (parts.present[index, :, None] * seen).nonzero().tolist():
                    rows.append([name, parts.names[concept], *data.points(index)[part].tolist()])
    if not data.parts:
        return folder / "images", None
    with (folder / "concepts.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "images", folder / "concepts.csv"


def folders() -> list[Row]:
    """From folder to report. Only a data set's second model finds its features cached."""
    rows = []
    with empty_cache() as scratch:
        for name in ("imagenet", "cub"):
            data = catalog.load(name)
            images, table = write_folder(data, Path(scratch, name))
            for model in ("cct-boqsa", "cct-sealed"):
                started = time.perf_counter()
                out = output_dir() / "build" / "benchmarks" / f"{name}-{model}.safetensors"
                result = own.train(images, table, out=out, model=model)
                rows.append(
                    {
                        "data": name,
                        "caveat": data.notice,
                        "features": "cold" if model == "cct-boqsa" else "cached",
                        "seconds": round(time.perf_counter() - started, 1),
                        "record": result.record.model_dump(mode="json"),
                        "probe": result.probe.model_dump(mode="json"),
                    }
                )
    return rows
