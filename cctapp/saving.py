"""Writes a model, its example crops and its report, and replaces nothing of the user's."""

from pathlib import Path

import safetensors.torch

from cctlib import files
from cctlib.runs import TrainedModel
from cctlib.runs.model_file import crops_file, is_model, read_card

GENERATOR = '<meta name="generator" content="cctlib">'  # marks a page as a report
STOPPED = f"{GENERATOR}<p>The training was stopped before this report was written."


def report_of(file: Path) -> Path:
    return file.with_name(f"{file.name.removesuffix('.safetensors')}.html")


def writable(out: str | Path) -> Path:
    """Return the model's path, once it is sure that saving there loses nothing."""
    file = Path(out).expanduser().absolute()
    if not is_model(file):
        files.check_replaceable(file)
    files.check_replaceable(report_of(file), crops_file(file))
    return file


def save(model: TrainedModel, file: Path, page: str) -> None:
    """Save all three, in an order that never leaves a model beside another model's report."""
    writable(file)  # one of them may have been edited during the training
    report = report_of(file)
    crops = crops_file(file)
    for each in file, report, crops:
        files.remove_partials(each)
    if report.exists():
        files.save(report, STOPPED.encode())
    model.save(file)
    if model.crops is None or model.crops_inside:
        crops.unlink(missing_ok=True)
    else:
        named = {read_card(file).weights: model.crops}
        files.save(crops, safetensors.torch.save(named, {"cctlib": "crops"}))
    files.save(report, page.encode())
