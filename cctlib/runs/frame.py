"""Records as tidy DataFrames, with numbers as numbers."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from cctlib.errors import InputError
from cctlib.files import output_dir
from cctlib.runs.recipes import setting_of
from cctlib.runs.record import Record
from cctlib.runs.runner import Runner
from cctlib.spec import Spec

PARTS = ("data", "backbone", "head", "rival", "train")
FIRST = ("dataset", "model", "profile", "setting", "seed")
# A field's column has its own name, but for those that two parts of a spec share.
RENAMED = {"data.name": "dataset", "backbone.name": "backbone", "rival.weights": "rival_weights"}
COLUMNS = {
    f"{part}.{name}": RENAMED.get(f"{part}.{name}", name)
    for part in PARTS
    for name in Spec.model_fields[part].annotation.model_fields  # type: ignore[union-attr]
}


def results(source: str | Path | Iterable[Record] | None = None) -> pd.DataFrame:
    """Return a row for each run, indexed by its key: what was asked for, and what was measured.

    Args:
        source: some records; or a folder that holds `results/`, whose runs join the project's.
    """
    if source is None or isinstance(source, str | Path):
        folder = Path(source or output_dir()).expanduser()
        if source and not (folder / "results").is_dir():
            raise InputError(f"{folder} has no results/. Name the folder that a Runner wrote to.")
        source = Runner(folder, train=False).records()
    rows = {record.spec.key: _row(record) for record in source}
    if not rows:
        return pd.DataFrame(columns=list(dict.fromkeys([*FIRST, "evaluate", *COLUMNS.values()])))
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("key")
    unset = frame.columns[frame.isna().all()]
    return frame.astype(dict.fromkeys(unset, float)).copy()  # a copy is not fragmented


def _row(record: Record) -> dict[str, Any]:
    spec = record.spec
    facts = record.data
    row = {
        "dataset": spec.data.name,
        "model": spec.model,
        "profile": spec.profile,
        "setting": setting_of(spec),
        "seed": spec.seed,
        "evaluate": spec.evaluate,
    }
    fields = spec.model_dump(mode="json")
    for path, column in COLUMNS.items():
        part, name = path.split(".")
        value = fields[part][name]
        row[column] = json.dumps(value, sort_keys=True) if isinstance(value, dict) else value
    row |= {
        "finetune": str(spec.backbone.finetune),  # a word or a number, so always text
        "classes": facts.classes,
        "global_concepts": facts.global_concepts,
        "spatial_concepts": facts.spatial_concepts,
        "train_images": facts.train,
        "validation_images": facts.validation,
        "test_images": facts.test,
        "backbone_parameters": record.parameters.get("backbone"),
        "head_parameters": record.parameters.get("head"),
        "best_epoch": record.best_epoch,
        "diverged": record.diverged,
        "seconds": record.seconds,
        "device": record.device,
    }
    kept = record.history[record.best_epoch - 1] if record.best_epoch else {}
    validation = {name: x for name, x in kept.items() if name.startswith("validation_")}
    return row | record.all_metrics | validation
