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
from cctapp.reading.listing import TABLES
from cctapp.reading.options import Reading
from cctapp.result import Trained
from cctapp.saving import writable
from cctapp.shortcuts.copies import Retoucher
from cctapp.tables import Table
from cctapp.train import fit_and_save
from cctlib.errors import InputError
from cctlib.files import digest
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
        concepts: its tables, unless they lie in the folder, beside it, or in the current one.
    """
    old = model if isinstance(model, TrainedModel) else load(model)
    names = removable(old, [remove] if isinstance(remove, str) else remove)
    file = writable(out)
    origin = Origin.of(old)
    tables = concepts or _tables(origin, Path(folder).expanduser().absolute())
    reading = Reading.parse(origin.reading | {"concepts": tables}, "this model's options")
    data = read(folder, reading)
    start = inherited(old, data, names)
    if (origin.names or old.names).classes != data.class_names:
        raise InputError(
            "This folder's classes are not the model's. Give the one it was trained on."
        )
    compare = partial(_changes, old, data.without(origin.dropped))
    return fit_and_save(data, reading, start, file, Training(), old, compare)


def _tables(origin: Origin, folder: Path) -> list[Path]:
    """A model keeps no path, only a digest of each table's name. The first release kept paths."""
    near = [*folder.glob("*"), *folder.parent.glob("*"), *Path.cwd().glob("*"), *folder.glob("*/*")]
    by_name = {digest(file.name): file for file in reversed(near) if file.suffix.lower() in TABLES}
    tables = [folder / path for path in origin.reading.get("concepts", ())]
    tables += [by_name.get(name, folder / name) for name in origin.tables]
    if not all(map(Path.exists, tables)):
        raise InputError("The model's table is not in or beside the folder. Give --concepts.")
    return tables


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
