"""Gives something in a model another name, there and in its report."""

from dataclasses import replace
from pathlib import Path

from markupsafe import escape

from cctapp.origin import Origin, found_among, renamed
from cctapp.saving import GENERATOR, report_of
from cctlib.errors import InputError
from cctlib.files import is_ours, save, write_bytes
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
    page = report.read_bytes() if report.is_file() else b""
    if GENERATOR.encode() in page:
        page = page.replace(_in_report(before, old), _in_report(after, new))
        if is_ours(report):
            save(report, page)
        else:  # the user's edits stay in it, so it does not become ours to replace
            write_bytes(report, page)
    return after


def _in_report(model: TrainedModel, name: str) -> bytes:
    """Return a name as the report's template writes it."""
    own = found_among(name, Origin.of(model).every_name(model.names))
    return f'<span class="name">{escape(own)}</span>'.encode()
