"""Puts images in the classes and splits that a table's rows give them."""

from collections.abc import Sequence
from pathlib import Path

from cctlib.own.faults import Faults
from cctlib.own.listing import Item
from cctlib.own.matching import Row


def in_classes(items: Sequence[Item], rows: Sequence[Row], faults: Faults) -> list[Item]:
    """An image that no row gives a class has none. Cat and cat are one class."""
    given = _said(rows, "label", faults)
    spellings = {name.casefold(): name for name in sorted(given.values(), reverse=True)}
    labels = {file: spellings[name.casefold()] for file, name in given.items()}
    return [item._replace(label=labels.get(item.file, "")) for item in items]


def in_splits(items: Sequence[Item], rows: Sequence[Row], faults: Faults) -> list[Item]:
    """Where only the table gives splits, an image that it gives none is passed over."""
    splits = _said(rows, "split", faults)
    if set(splits.values()) <= {"train"} and all(item.split == "train" for item in items):
        return list(items)
    in_folders = any(item.split != "train" for item in items)
    kept = []
    for item in items:
        split = splits.get(item.file, item.split if in_folders else "")
        carved = (item.split, split) == ("train", "validation")
        if not split:
            faults.notice("Passed over, as no row puts them in a split", item.file)
        elif in_folders and split != item.split and not carved:
            what = f"is in the {item.split} folder, and the table says {split}."
            faults.add(item.file, f"{what} Correct one, or --ignore the column.", "split")
        else:
            kept.append(item._replace(split=split))
    return kept


def _said(rows: Sequence[Row], field: str, faults: Faults) -> dict[Path, str]:
    first: dict[Path, Row] = {}
    for row in rows:
        if row.file and getattr(row, field):
            twin = first.setdefault(row.file, row)
            if getattr(twin, field).casefold() != getattr(row, field).casefold():
                what = f"contradicts {twin.where} about the {field} of {row.file}. Keep one."
                faults.add(row.where, what, field)
    return {file: getattr(row, field) for file, row in first.items()}
