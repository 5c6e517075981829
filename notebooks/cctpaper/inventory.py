"""What the recipes ask for and build, as DataFrames. Nothing here trains, or fetches weights."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch

from cctlib import Runner, Spec, recipe
from cctlib.data import split
from cctlib.runs import COLUMNS
from cctlib.spec import Profile
from cctlib.training import build_head, preprocessing_for, shape_of
from cctpaper.captions import describe_backbone
from cctpaper.datasets import catalog
from cctpaper.legend import look_of
from cctpaper.rivals.catalog import RIVALS
from cctpaper.rivals.constraint import NestedRival

RECIPES = ("mnist", "cifar100", "cub", "imagenet")
PROFILES: tuple[Profile, ...] = ("paper", "laptop")
CONTROLS = ("shuffled", "untrained")  # they take the headline runs' settings
PER_CLASS = ("protopnet", "protopool", "deformable-protopnet", "protopformer")
COUNTS = ("classes", "global_concepts", "spatial_concepts", "train", "validation", "test")
CONCEPT_FIELDS = ("explanation", "sparsity", "width", "heads", "dropout")
# Fields that the tables give a column; `options` lists any other that a recipe sets.
TABULATED = {
    *("dataset", "validation", "validation_per_class", "crop_to_box", "augment"),
    *("backbone", "weights", "options", "size", "finetune"),
    *("stretch", "central", "interpolation", "normalise"),
    *("batch", "epochs", "epoch_steps", "warmup", "lr", "weight_decay"),
    *("per_class", "units", "rival_weights"),
    *CONCEPT_FIELDS,
}


def data_sizes(runner: Runner) -> pd.DataFrame:
    """Return a row for each data set, with its `COUNTS` and their `source`."""
    rows = []
    for name in RECIPES:
        chosen = recipe(name)
        specs = chosen.specs("laptop") + chosen.specs("paper")
        record = next(filter(None, map(runner.find, specs)), None)
        counts = (record.data if record else chosen.task).model_dump()
        source = "a record" if record else "the recipe; no run yet"
        rows.append(counts | {"dataset": chosen.title, "source": source})
    for name in ("mnist", "cifar100"):
        spec = recipe(name).specs("smoke")[0].data
        data = catalog.load(spec.name)
        names = (data.class_names, data.concept_names, data.parts.names if data.parts else ())
        counts = dict(zip(COUNTS, map(len, (*names, *split(data, spec))), strict=True))
        rows.append(counts | {"dataset": f"{data.name} (built in)", "source": "the data"})
    return pd.DataFrame(rows, columns=["dataset", *COUNTS, "source"]).convert_dtypes()


def models() -> pd.DataFrame:
    """List each model of each setting, with its `spec`, that spec's fields, and its backbone's
    shape and preprocessing. A field that the model does not use is empty."""
    rows = []
    for setting, spec in _specs():
        if spec.model in RIVALS:
            continue
        row = _fields(spec) | _backbone(spec) | {"setting": setting}
        row["width"] = spec.head.width or row["backbone_width"]
        if spec.model == "linear":
            row |= dict.fromkeys(CONCEPT_FIELDS)
        rows.append(row)
    return pd.DataFrame(rows)


def rivals() -> pd.DataFrame:
    """List each rival of each setting, with the weights of its loss's terms in `terms`."""
    rows = []
    for setting, spec in _specs():
        if spec.model not in RIVALS:
            continue
        kind = RIVALS[spec.model]
        weights = kind.weights_for(spec)
        row = _fields(spec) | {"setting": setting}
        row["terms"] = ", ".join(f"{name} {x:g}" for name, x in weights.items() if x)
        row["width"] = spec.head.width or shape_of(spec.backbone).dim
        if issubclass(kind, NestedRival):
            row["width"] = None
        if spec.model not in PER_CLASS:
            row["per_class"] = None
        rows.append(row)
    return pd.DataFrame(rows)


def head_parameters(spec: Spec) -> int:
    counts = recipe(spec.data.name).task.counts(spec)
    dim = shape_of(spec.backbone).dim
    with torch.device("meta"):
        head = build_head(spec, dim, **counts)
    return sum(weight.numel() for weight in head.parameters())


def _specs() -> Iterator[tuple[str, Spec]]:
    for profile in PROFILES:
        for chosen in map(recipe, RECIPES):
            for spec in chosen.rivals(profile, [0]):
                yield "", spec
            settings = [name for name in chosen.plan(profile).settings if name not in CONTROLS]
            for setting in ("", *settings):
                for spec in chosen.specs(profile, setting, [0]):
                    yield setting, spec


def _fields(spec: Spec) -> dict[str, Any]:
    everything = spec.model_dump()
    changed = spec.model_dump(exclude_defaults=True)
    if spec.model == "cct-sealed":  # worth showing even at its default
        changed.setdefault("head", {})["vote_scale"] = spec.head.vote_scale
    row = {}
    options = []
    for path, column in COLUMNS.items():
        part, name = path.split(".")
        row[column] = everything[part][name]
        if name in changed.get(part, {}) and column not in TABULATED:
            options.append(_option(name, row[column]))
    return row | {
        "spec": spec,
        "profile": spec.profile,
        "dataset": recipe(spec.data.name).title,
        "model": spec.model,
        "method": look_of(spec.model).label,
        "options": ", ".join(options),
    }


def _option(name: str, value: object) -> str:
    if isinstance(value, bool):
        return name if value else f"no {name}"
    return f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"


def _backbone(spec: Spec) -> dict[str, Any]:
    shape = shape_of(spec.backbone)
    steps = preprocessing_for(spec.backbone)
    side = int(steps.size / (steps.crop or steps.central))
    framing = f"short side to {side}" if steps.crop else f"stretched to {side}"
    if side != steps.size:
        framing += f", central {steps.size}"
    return {
        "description": describe_backbone(spec.backbone.model_copy(update={"size": None})),
        "size": shape.size,
        "grid": f"{shape.rows} × {shape.columns}",
        "backbone_width": shape.dim,
        "backbone_parameters": shape.parameters,
        "framing": f"the true box, {framing}" if spec.data.crop_to_box else framing,
        "interpolation": steps.interpolation,
        "means": ", ".join(f"{x:g}" for x in steps.mean),
        "deviations": ", ".join(f"{x:g}" for x in steps.std),
    }
