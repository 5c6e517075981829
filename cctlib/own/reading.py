"""Joins a user's folder and concept tables into a data set."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch

from cctlib.data.base import OWN
from cctlib.data.levels import levels_for
from cctlib.data.photos import ImageFiles
from cctlib.errors import InputError
from cctlib.own.concept_table import ConceptTable, read_tables
from cctlib.own.faults import Faults
from cctlib.own.folder import divided, scan
from cctlib.own.headings import Choices
from cctlib.own.labels import Labels
from cctlib.own.listing import Item, listed
from cctlib.own.matching import Finder, own_rows
from cctlib.own.overview import Folder, note_levels
from cctlib.own.placing import in_classes, in_splits

Tables = str | Path | Sequence[str | Path] | None


def read_folder(
    folder: str | Path,
    concepts: Tables = None,
    *,
    skip_bad: bool = False,
    image_column: str | None = None,
    class_column: str | None = None,
    ignore: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> Folder:
    """Check a folder of images and its tables, and report every fault at once.

    The result's `describe()` says what was read, and what was passed over.

    Args:
        concepts: a CSV file or a workbook, or several, such as one for each split.
        skip_bad: leave out images that are unreadable, too large, in no class, or copies that
            cross classes or splits.
        image_column, class_column: their headings, in place of those that are found.
        ignore: columns to pass over.
        categorical: columns that give a concept for each of their values, whatever those are.
        encoding: of a CSV file, such as "cp1250".
    """
    root = Path(os.path.abspath(Path(folder).expanduser()))
    files = [Path(file).expanduser().absolute() for file in many(concepts)]
    choices = Choices(image_column, class_column, many(ignore), many(categorical), encoding)
    if not files and choices != Choices(ignore=[], categorical=[]):
        raise InputError("The options for columns and the encoding need a table. Give --concepts.")
    faults = Faults()
    items = listed(root, faults, files)
    table = ConceptTable([], False)
    if files:
        table, items = _joined(root, items, files, choices, faults)
    items, skipped = scan(root, faults, skip_bad, items)
    labels = Labels(items, faults)
    if items and table.rows:
        labels.fill(table, ", ".join(file.name for file in files))
    faults.check()

    kept, note = divided([item for item in items if item.digest])
    levels = levels_for(item.extent for item in kept if item.extent)
    note_levels(kept, levels, faults)
    names = (str(item.file) for item in kept)
    contents = (item.digest[-8:].hex() for item in kept)
    classes = sorted({item.label for item in kept})
    number = {name: at for at, name in enumerate(classes)}
    splits = [item.split for item in kept]
    data = Folder(
        OWN,
        ImageFiles(root, names, upright=True, levels=levels, contents=contents),
        labels=torch.tensor([number[item.label] for item in kept]),
        train_count=len(kept) - splits.count("test"),
        class_names=tuple(classes),
        concept_names=(),
        concepts=torch.zeros(len(kept), 0),
        caveat=note,
        validation_count=splits.count("validation"),
        skipped=tuple(skipped),
        kinds=table.kinds,
        passed=table.passed,
        notices=dict(faults.notices),
    )
    return labels.added(data, kept, table.complete) if table.rows else data


def many(given: Tables) -> list[str]:
    return [str(given)] if isinstance(given, str | os.PathLike) else [*map(str, given or ())]


def _joined(
    root: Path, items: list[Item], files: list[Path], choices: Choices, faults: Faults
) -> tuple[ConceptTable, list[Item]]:
    """The rows with their images, and the images with the classes and splits of their rows."""
    finder = Finder(items)
    table = read_tables(files, faults, finder, choices)
    given = {row.label for row in table.rows if row.image} - {""}
    overruled = choices.class_column and not all(map(finder.label, given))
    has_classes = bool(given and (overruled or len(finder.classes) < 2))
    rows = own_rows(finder.matched(table.rows, faults, not has_classes, root), root, faults)
    if table.rows and not rows:
        faults.add(
            root, "no row of the table is about this folder. Check that they belong together."
        )
    if has_classes:
        items = in_classes(items, rows, faults)
        if len(finder.classes) > 1:
            faults.notice("The classes are the table's, and not the folders'.")
    items = in_splits(items, rows, faults)
    if not table.kinds and (has_classes or any(row.split for row in rows)):
        rows = []  # it gives only those, and the concepts are latent
    return table._replace(rows=rows), items
