"""From a user's folder to a saved model and a report."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cctlib.data.base import OWN, ImageSet
from cctlib.data.photos import ImageFiles
from cctlib.errors import CCTError, InputError
from cctlib.files import write_text
from cctlib.own.overview import Folder
from cctlib.own.reading import Tables, read_folder
from cctlib.progress import duration, say
from cctlib.runs.recipe import recipe
from cctlib.runs.record import Record
from cctlib.runs.runner import train_job
from cctlib.runs.saved import TrainedModel
from cctlib.spec import ModelName, Profile, Spec
from cctlib.training.job import Job

MODELS = ("ct", "cct-sa", "cct-isa", "cct-boqsa", "cct-sealed", "cct-grounded")
GENERATOR = '<meta name="generator" content="cctlib">'  # marks a report as ours to replace
CARD = b'{"__metadata__":{"cctlib"'  # and a model, whole or cut short, after its first 8 bytes


@dataclass(frozen=True, repr=False)
class Trained:
    """Shows itself as the accuracy beside the probe's, and the audit."""

    model: TrainedModel
    record: Record
    probe: Record  # a linear classifier on the same features
    data: Folder
    file: Path
    report: Path

    def _summary(self) -> list[Any]:
        from cctlib.own.report import summary  # slow to import

        return summary(self)

    def __repr__(self) -> str:
        return "\n\n".join(part.plain() for part in self._summary())

    def _repr_markdown_(self) -> str:
        return "\n\n".join(part._repr_markdown_() for part in self._summary())


def train(
    folder: str | Path,
    concepts: Tables = None,
    *,
    out: str | Path,
    model: ModelName = "cct-boqsa",
    skip_bad: bool = False,
    seed: int = 0,
    profile: Profile = "laptop",
    changes: dict[str, Any] | None = None,
    image_column: str | None = None,
    class_column: str | None = None,
    ignore: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> Trained:
    """Train an explainable head on your images; save it to `out`, and a report beside it.

    Args:
        folder: a subfolder for each class, with or without train, val and test above them.
        concepts: a table of concepts by image or by class, or several. With none they are latent.
        profile: "smoke" takes a tiny untrained backbone, to try things with no download.
        changes: to the spec, as in `{"train": {"epochs": 20}}`.
        skip_bad, image_column, class_column, ignore, categorical, encoding: see `read_folder`.
    """
    if model not in MODELS:
        raise InputError(f"There is no model {model!r} to train. Choose from: {', '.join(MODELS)}.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("Your own folder trains in one process. Run this without torchrun.")
    recipe("own").spec(model, profile, seed).update(changes or {})  # to fail before the reading
    file, report = _outputs(Path(out).expanduser().absolute())
    data = read_folder(
        folder,
        concepts,
        skip_bad=skip_bad,
        image_column=image_column,
        class_column=class_column,
        ignore=ignore,
        categorical=categorical,
        encoding=encoding,
    )
    say(data.describe())
    setting = "" if data.concept_names else "latent"
    spec = recipe("own").spec(model, profile, seed, setting).update(changes or {})
    if data.concept_names and spec.head.latent_concepts:
        raise InputError("Latent concepts take the place of a concept table. Give only one.")

    def keep(trained: TrainedModel, record: Record) -> None:
        if not record.diverged:
            _knowing(trained, data).save(file)

    own = _sized(spec, data, changes or {})
    probe = _probe(own, recipe("own").spec("linear", profile, seed))
    trained, record = train_job(_job(own, data), keep)
    if record.diverged:
        raise CCTError("The training diverged, so nothing was saved. Lower the learning rate.")
    _, probe_record = train_job(_job(probe, data))
    result = Trained(_knowing(trained, data), record, probe_record, data, file, report)
    _write_report(result)
    return result


def _knowing(model: TrainedModel, data: ImageSet) -> TrainedModel:
    """The model, with its folder's levels and the images that it was trained on."""
    assert isinstance(data.images, ImageFiles)
    seen = data.images.contents[: data.train_count - data.validation_count]
    return replace(model, levels=data.images.levels, trained_on=seen)


def _write_report(result: Trained) -> None:
    from cctlib.own.report import page  # slow to import

    write_text(result.report, page(result, GENERATOR))


def _probe(spec: Spec, linear: Spec) -> Spec:
    """A linear model on the same features as `spec`, and with as many steps."""
    same = spec.model_dump(include={"data", "backbone", "profile", "seed"})
    budget = spec.train.model_dump(include={"epochs", "epoch_steps", "batch"})
    train = linear.train.model_dump() | budget
    return Spec.parse(same | {"model": "linear", "train": train}, "the probe")


def _outputs(file: Path) -> tuple[Path, Path]:
    """The model's file and the report's, once it is sure that writing them loses nothing."""
    report = file.with_name(f"{file.name.removesuffix('.safetensors')}.html")
    if file.is_dir() or report.is_dir():
        raise InputError(f"{file} is a folder. Name a file, such as {file / 'model.safetensors'}.")
    advice = "is not cctlib's to replace. Move it, or choose another name."
    if file.exists() and file.stat().st_size:
        with file.open("rb") as stream:
            if stream.read(8 + len(CARD))[8:] != CARD:
                raise InputError(f"{file} {advice}")
    if report.exists() and GENERATOR.encode() not in report.read_bytes():
        raise InputError(f"{report} {advice}")
    folder = next(parent for parent in file.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write in {folder}. Choose another place for the model.")
    return file, report


def _sized(spec: Spec, data: ImageSet, changes: dict[str, Any]) -> Spec:
    one_pass = math.ceil((data.train_count - data.validation_count) / spec.train.batch)
    sizes = {
        "data": {"name": OWN, "validation": data.validation_count},
        "head": {"width": min(256, max(spec.head.width or 0, 2 * len(data.class_names)))},
        "train": {"epoch_steps": max(spec.train.epoch_steps or 0, one_pass)},
    }
    return spec.update(sizes).update(changes)


def _job(spec: Spec, data: ImageSet) -> Job:
    job = Job(spec, data)
    estimate = duration(job.estimate())
    say(f"Training {spec.model} on {len(job.splits.train):,} images: about {estimate}.")
    return job
