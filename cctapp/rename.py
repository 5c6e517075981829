"""Gives something in a model another name, there and in its report."""

from dataclasses import replace
from pathlib import Path

from markupsafe import escape

from cctapp.origin import Origin, found_among, renamed
from cctapp.saving import GENERATOR, report_of
from cctlib.errors import InputError
from cctlib.files import write_text
from cctlib.runs import TrainedModel, load


def rename(model: TrainedModel | str | Path, old: str, new: str) -> TrainedModel:
    """Rename a part, a concept, a class or a suspect. Given a file, this writes the name there."""
    if isinstance(model, TrainedModel):
        names, origin = renamed(model.names, Origin.of(model), old, new)
        return replace(model, names=names, origin=origin.model_dump(mode="json"))
    file = Path(model).expanduser()
    if not file.is_file():
        raise InputError(
            f"There is no model file at {file}. To rename in a shipped model, save a copy first: "
            "cctlib.load(NAME).save(FILE)."
        )
    before = load(file)
    after = rename(before, old, new)
    after.save(file)
    report = report_of(file)
    page = report.read_text("utf-8", "replace") if report.is_file() else ""
    if GENERATOR in page:
        write_text(report, page.replace(_written(before, old), _written(after, new)))
    return after


def _written(model: TrainedModel, name: str) -> str:
    """As the report's template writes every name."""
    own = found_among(name, Origin.of(model).every_name(model.names))
    return f'<span class="name">{escape(own)}</span>'
