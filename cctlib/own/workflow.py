"""From a user's folder to a saved model and a report."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from cctlib.data.base import OWN, ImageSet
from cctlib.data.photos import ImageFiles
from cctlib.errors import CCTError, InputError
from cctlib.files import write_text
from cctlib.own.overview import Folder
from cctlib.own.reading import Tables, many, read_folder
from cctlib.own.suspects import find_suspects
from cctlib.progress import duration, say
from cctlib.runs.origin import Origin, Suspect
from cctlib.runs.recipe import recipe
from cctlib.runs.record import Record
from cctlib.runs.runner import train_job
from cctlib.runs.saved import TrainedModel
from cctlib.spec import ModelName, Profile, Spec
from cctlib.training.job import Job

if TYPE_CHECKING:
    from cctlib.explain.text import Table

MODELS = ("ct", "cct-sa", "cct-isa", "cct-boqsa", "cct-sealed", "cct-grounded")
GENERATOR = '<meta name="generator" content="cctlib">'  # marks a report as ours to replace
CARD = b'{"__metadata__":{"cctlib"'  # and a model, whole or cut short, after its first 8 bytes


@dataclass(frozen=True, repr=False)
class Trained:
    """Shows itself as the accuracy beside the probe's, the suspects, and the audit."""

    model: TrainedModel
    record: Record
    probe: Record  # a linear classifier on the same features
    data: Folder
    file: Path
    report: Path
    changes: "Table | None" = field(default=None, kw_only=True)  # of a repair: before and after

    @property
    def suspects(self) -> list[Suspect]:
        """Strongest first; those that have been removed are left out."""
        return [each for each in self.model.origin.suspects if not each.removed]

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
    model: ModelName = "cct-grounded",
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
    file, report = outputs(Path(out).expanduser().absolute())
    options: dict[str, Any] = {
        "skip_bad": skip_bad,
        "image_column": image_column,
        "class_column": class_column,
        "ignore": many(ignore),
        "categorical": many(categorical),
        "encoding": encoding,
    }
    data = read_folder(folder, concepts, **options)
    say(data.describe())
    setting = "" if data.concept_names else "latent"
    spec = recipe("own").spec(model, profile, seed, setting).update(changes or {})
    if data.concept_names and spec.head.latent_concepts:
        raise InputError("Latent concepts take the place of a concept table. Give only one.")

    job = Job(_sized(spec, data, changes or {}), data)
    trained, record = fitted(job)
    origin = Origin(
        reading=reading_of(folder, concepts, options), suspects=find_suspects(job, trained)
    )
    trained = replace(knowing(trained, data), origin=origin)
    trained.save(file)
    return reported(trained, record, data, file, report)


def fitted(job: Job) -> tuple[TrainedModel, Record]:
    estimate = duration(job.estimate())
    say(f"Training {job.spec.model} on {len(job.splits.train):,} images: about {estimate}.")
    trained, record = train_job(job)
    if record.diverged and job.spec.model != "linear":
        raise CCTError("The training diverged, so nothing was saved. Lower the learning rate.")
    return trained, record


def reported(
    model: TrainedModel,
    record: Record,
    data: Folder,
    file: Path,
    report: Path,
    changes: "Table | None" = None,
) -> Trained:
    linear = recipe("own").spec("linear", model.spec.profile, model.spec.seed)
    _, probe = fitted(Job(_probe(model.spec, linear), data))
    result = Trained(model, record, probe, data, file, report, changes=changes)
    _write_report(result)
    return result


def serving(model: TrainedModel, data: ImageSet) -> Job:
    """A job that only serves a folder's tokens to a trained model."""
    job = Job(
        model.spec.update({"data": {"validation": data.validation_count}}), data, model.network
    )
    if job.names != (model.origin.names or model.names):
        raise InputError(
            "This folder's classes or concepts are not the model's. Give the folder and the table "
            "that it was trained on."
        )
    job.extract(torch.arange(len(data)))
    return job


def reading_of(folder: str | Path, concepts: Tables, options: dict[str, Any]) -> dict[str, Any]:
    """The options to keep. Tables are named from the folder, so that both can move together."""
    root = Path(folder).expanduser().resolve()
    tables = [Path(file).expanduser().resolve() for file in many(concepts)]
    paths = [os.path.relpath(x, root) if x.anchor == root.anchor else str(x) for x in tables]
    return {name: x for name, x in (options | {"concepts": paths}).items() if x}


def knowing(model: TrainedModel, data: ImageSet) -> TrainedModel:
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


def report_of(file: Path) -> Path:
    return file.with_name(f"{file.name.removesuffix('.safetensors')}.html")


def outputs(file: Path) -> tuple[Path, Path]:
    """The model's file and the report's, once it is sure that writing them loses nothing."""
    report = report_of(file)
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
