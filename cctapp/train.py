"""From a user's folder to a model and its report, in one pass: read, fit, measure, write."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import torch

from cctapp import saving
from cctapp.dataset import Folder
from cctapp.defaults import Training, sized, spec_for
from cctapp.evaluation import evaluate
from cctapp.fitting import cross_validated, fitted
from cctapp.inheritance import Inheritance, Slots, inherited
from cctapp.origin import Origin, Suspect
from cctapp.reading.folder import Tables, read
from cctapp.reading.options import Reading
from cctapp.report.page import page
from cctapp.result import Trained
from cctapp.rules import rules_of
from cctapp.shortcuts.copies import Retoucher
from cctapp.shortcuts.suspects import find_suspects, lean
from cctapp.tables import Table
from cctlib.data.splits import sample
from cctlib.errors import InputError
from cctlib.explain.occlusion import occlusion
from cctlib.files import digest
from cctlib.progress import say
from cctlib.runs import TrainedModel, load
from cctlib.runs.measure import measure
from cctlib.spec import Spec
from cctlib.training import Job
from cctlib.training.features import weights_digest

OCCLUDED = 16  # test photos on which the explanation is tested in pixels
Compare = Callable[[TrainedModel, Retoucher | None], Table]


def train(
    folder: str | Path,
    concepts: Tables = None,
    *,
    out: str | Path,
    like: TrainedModel | str | Path | None = None,
    **options: Any,
) -> Trained:
    """Train an explainable model on your images; save it to `out`, and a report beside it.

    Args:
        folder: a subfolder for each class, with or without train, val and test above them.
        concepts: a table of concepts by image or by class, or several. With none, it finds parts.
        like: an earlier model, whose settings, parts, names and repairs are kept.
        options: those of `read_folder`; and `model`, `regions`, `isolate`, `size`, `crops`,
            `folds`, `seed`, `profile` and `changes`, as for `cctlib train`.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("Your own folder trains in one process. Run this without torchrun.")
    given = {name: options.pop(name) for name in Reading.model_fields if name in options}
    training = Training.parse(options, "these options")
    training.spec(latent=True)  # to fail before the reading
    file = saving.writable(out)
    old = like if like is None or isinstance(like, TrainedModel) else load(like)
    if old:
        kept = {"model", "regions", "isolate", "size"}
        for name in training.model_dump(exclude_defaults=True, include=kept):
            raise InputError(f"--like keeps the earlier model's parts, so leave --{name} out.")
        given = Origin.of(old).reading | {name: x for name, x in given.items() if x}
    reading = Reading.parse(given | {"concepts": concepts}, "these options")
    data = read(folder, reading)
    say(data.describe())
    if old:
        start = inherited(old, data)
        start = start._replace(spec=training.changed(start.spec.update({"seed": training.seed})))
    else:
        start = Inheritance(spec_for(data, training), {}, Origin(), {})
    return fit_and_save(data, reading, start, file, training, old)


def job_for(spec: Spec, data: Folder, slots: Slots, old: TrainedModel | None) -> Job:
    """Build the job. It reuses an earlier model's frozen backbone, whose file may be gone."""
    same = old and (spec.backbone.name, spec.backbone.finetune) == (old.spec.backbone.name, "none")
    backbone = old.network.backbone if old and same else None
    job = Job(spec, data, splits=data.splits, backbone=backbone)
    if slots:  # before any features are extracted, as a removed part changes them
        job.model.head.inherit(slots)
    return job


def fit_and_save(
    data: Folder,
    reading: Reading,
    start: Inheritance,
    file: Path,
    options: Training,
    old: TrainedModel | None = None,
    compare: Compare | None = None,
) -> Trained:
    """Fit, measure and save a model and its report. `compare` sets it beside the `old` one."""
    data = data.without(start.origin.dropped)
    job = plain = job_for(start.spec, data, start.slots, old)
    classes = start.named(plain.names).classes
    trained_on, examples = data, data.splits.train
    removed = [x for x in start.origin.suspects if x.removed and x.class_name in classes]
    retoucher = None
    marks = [each for each in removed if each.detector]
    if marks:
        plain.extract(torch.arange(len(data)))
        retoucher = Retoucher(plain, marks, classes)
        if any(retoucher.marks):  # or the folder has been cleaned
            trained_on, examples = retoucher.for_training(data)
            job = job_for(sized(start.spec, trained_on), trained_on, start.slots, old)

    model, course = fitted(job, trained_on, examples)
    job.extract(torch.arange(len(data)))
    weights = job.spec.backbone.weights_file
    model = replace(
        model,
        spec=job.spec.update({"backbone": {"weights": weights.name}} if weights else {}),
        names=start.named(job.names),
        levels=data.images.levels,
        trained_on=tuple(data.contents[data.splits.train.tolist()]),
        crops_inside=bool(options.crops),
    )

    record = measure(job, course, weights_digest(model.state()))
    folds = cross_validated(job, data, options.folds) if options.folds else None
    record, probe = evaluate(job, data, record, folds)
    tested = sample(data.splits.test, OCCLUDED)
    hidden = occlusion(job.model, (job.cache.transform(data.image(n)) for n in tested.tolist()))
    record.metrics.update(hidden.metrics())

    if compare:  # the same folder, so the same suspects
        suspects = [_measured(x, job, model, retoucher, marks) for x in start.origin.suspects]
    else:
        found = find_suspects(job, model, torch.tensor(trained_on.facts.grey))
        suspects = _renumbered(removed, found)
    origin = {
        "reading": reading.model_dump(exclude_defaults=True, exclude={"concepts"}),
        "tables": tuple(digest(Path(table).name) for table in reading.concepts),
        "names": job.names if job.names != model.names else None,
        "suspects": tuple(suspects),
        "rules": tuple(rules_of(job, job.splits.train, job.splits.test).to_dict("records")),
    }
    model = replace(model, origin=start.origin.model_copy(update=origin).model_dump(mode="json"))
    changes = compare(model, retoucher) if compare else None
    result = Trained(model, record, probe, data, file, saving.report_of(file), changes, folds)
    saving.save(model, file, page(result, job, (tested, hidden), saving.GENERATOR))
    return result


def _measured(
    suspect: Suspect,
    job: Job,
    model: TrainedModel,
    retoucher: Retoucher | None,
    marks: list[Suspect],
) -> Suspect:
    """Return the suspect with how much the new model leans on it, if it has been removed."""
    having = retoucher.marks[marks.index(suspect)] if retoucher and suspect in marks else []
    if not suspect.removed or (suspect.detector and not having):
        return suspect
    label = model.names.classes.index(suspect.class_name)
    return suspect.model_copy(update={"lean": lean(job, model, label, having)})


def _renumbered(removed: list[Suspect], found: list[Suspect]) -> list[Suspect]:
    """Name the suspects that were found, passing over the names of those that were removed."""
    taken = {each.name for each in removed}
    names = (f"suspect {number}" for number in count(1))
    free = (name for name in names if name not in taken)
    return removed + [each.model_copy(update={"name": next(free)}) for each in found]
