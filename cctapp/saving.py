"""Writes a model, its example crops and its report, and replaces nothing of the user's."""

import glob
import os
from pathlib import Path

import safetensors.torch

from cctlib.errors import InputError
from cctlib.files import write_bytes, write_text
from cctlib.runs import TrainedModel
from cctlib.runs.model_file import crops_file, read_card

GENERATOR = '<meta name="generator" content="cctlib">'  # marks a report as ours to replace
CARD = b'{"__metadata__":{"cctlib"'  # and a model or its crops, after the first 8 bytes


def report_of(file: Path) -> Path:
    return file.with_name(f"{file.name.removesuffix('.safetensors')}.html")


def writable(out: str | Path) -> Path:
    """The model's file, once it is sure that writing it and those beside it loses nothing."""
    file = Path(out).expanduser().absolute()
    report = report_of(file)
    if any(map(Path.is_dir, (file, report, crops_file(file)))):
        raise InputError(f"{file} is a folder. Name a file, such as {file / 'model.safetensors'}.")
    advice = "is not cctlib's to replace. Move it, or choose another name."
    for each in file, crops_file(file):
        if each.exists() and each.stat().st_size:
            with each.open("rb") as stream:
                if stream.read(8 + len(CARD))[8:] != CARD:
                    raise InputError(f"{each} {advice}")
    if report.exists() and GENERATOR.encode() not in report.read_bytes():
        raise InputError(f"{report} {advice}")
    folder = next(parent for parent in file.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write in {folder}. Choose another place for the model.")
    return file


def save(model: TrainedModel, file: Path, page: str) -> None:
    """In an order that never leaves a model beside another model's report or crops."""
    report, crops = report_of(file), crops_file(file)
    for each in file, report, crops:  # what a kill may have left
        for scratch in each.parent.glob(f".{glob.escape(each.name)}.*.partial"):
            scratch.unlink(missing_ok=True)
    if report.exists():
        write_text(
            report, f"{GENERATOR}<p>The training was stopped before this report was written."
        )
    model.save(file)
    if model.crops is None or model.crops_inside:
        crops.unlink(missing_ok=True)
    else:
        named = {read_card(file).weights: model.crops}
        write_bytes(crops, safetensors.torch.save(named, {"cctlib": "crops"}))
    write_text(report, page)
