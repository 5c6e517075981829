"""Gives something in a saved model another name, there and in its report."""

from pathlib import Path

import jinja2

from cctlib.errors import InputError
from cctlib.files import write_text
from cctlib.own.workflow import GENERATOR, report_of
from cctlib.runs.origin import found_among
from cctlib.runs.saved import TrainedModel, load


def rename(model: str | Path, old: str, new: str) -> TrainedModel:
    """Rename a part, a concept, a class or a suspect in a model's file, and return the model."""
    file = Path(model).expanduser()
    if not file.is_file():
        raise InputError(
            f"There is no model file at {file}. To rename in a shipped model, save a copy first: "
            "cctlib.load(NAME).save(FILE)."
        )
    before = load(file)
    after = before.rename(old, new)
    after.save(file.resolve())
    report = report_of(file)
    page = report.read_text("utf-8", "replace") if report.is_file() else ""
    if GENERATOR in page:
        old = found_among(old, before.origin.every_name(before.names))
        new = found_among(new, after.origin.every_name(after.names))
        write_text(report, page.replace(_written(old), _written(new)))
    return after


def _written(name: str) -> str:
    """As the report's template writes every name."""
    return f'<span class="name">{jinja2.filters.do_forceescape(name)}</span>'
