"""Takes a suspect, a part or a concept out of a model, by training it again without."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from cctapp.calibration import logits_of
from cctapp.dataset import Folder
from cctapp.defaults import Training
from cctapp.fitting import serving_job
from cctapp.inheritance import inherited, removable
from cctapp.origin import Origin
from cctapp.reading.folder import Tables, read
from cctapp.reading.options import Reading
from cctapp.result import Trained
from cctapp.saving import writable
from cctapp.shortcuts.copies import Retoucher
from cctapp.tables import Table
from cctapp.train import fit_and_save
from cctlib.errors import InputError
from cctlib.runs import TrainedModel, load, percent


def repair(
    model: TrainedModel | str | Path,
    folder: str | Path,
    *,
    remove: str | Sequence[str],
    out: str | Path,
    concepts: Tables = None,
) -> Trained:
    """Write a new model that does without these suspects, parts or concepts, and its report.

    Args:
        folder: the one that the model was trained on. It is read as it was then.
        concepts: its tables, if it was trained with any.
    """
    old = model if isinstance(model, TrainedModel) else load(model)
    names = removable(old, [remove] if isinstance(remove, str) else remove)
    file = writable(out)
    origin = Origin.of(old)
    if not concepts and (origin.tables or origin.reading.get("concepts")):
        raise InputError("This model was trained with a table. Give --concepts, with that table.")
    reading = Reading.parse(origin.reading | {"concepts": concepts}, "this model's options")
    data = read(folder, reading)
    start = inherited(old, data, names)
    if (origin.names or old.names).classes != data.class_names:
        raise InputError(
            "This folder's classes are not the model's. Give the one it was trained on."
        )
    compare = partial(_changes, old, data.without(origin.dropped))
    return fit_and_save(data, reading, start, file, Training(), old, compare)


def _changes(
    old: TrainedModel, data: Folder, new: TrainedModel, retoucher: Retoucher | None
) -> Table:
    test = data.splits.test
    tests = {"Test accuracy (%)": test}
    caption = f"On {len(test):,} test photos."
    if retoucher:
        moved = len(data) + torch.arange(len(test))
        tests["The same, with the mark moved to the other classes"] = moved
        copies = [(n, partial(retoucher.moved, n)) for n in test.tolist()]
        data = retoucher.with_copies(data, copies)
        caption += " A model that leaned on a mark loses that help where the test photos have it."

    def accuracy(model: TrainedModel, ids: torch.Tensor) -> float:
        logits = logits_of(serving_job(model, data, ids), ids)
        return percent(logits.argmax(1) == data.labels[ids])

    rows = [(title, accuracy(old, ids), accuracy(new, ids)) for title, ids in tests.items()]
    for then, now in zip(Origin.of(old).suspects, Origin.of(new).suspects, strict=True):
        if now.removed:
            rows.append((f"Points that {now.name} gives {now.class_name}", then.lean, now.lean))
    return Table(pd.DataFrame(rows, columns=["Measure", "Before", "After"]), caption, digits=1)
