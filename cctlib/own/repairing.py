"""Takes a suspect, a part or a concept out of a model, by training it again without."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.data.base import NO_CONCEPT, OWN, ImageSet
from cctlib.errors import InputError
from cctlib.explain.text import Table
from cctlib.models.grounded import GroundedHead
from cctlib.models.regions import k_means
from cctlib.own import workflow
from cctlib.own.copies import Copies
from cctlib.own.overview import Folder
from cctlib.own.reading import Tables, read_folder
from cctlib.own.suspects import lean, tokens_of, units_of
from cctlib.runs.confidence import logits_of
from cctlib.runs.origin import found_among
from cctlib.runs.saved import TrainedModel, load
from cctlib.training.build import Names
from cctlib.training.job import Job

SLOTS = 3  # that join the background for each mark


def repair(
    model: TrainedModel | str | Path,
    folder: str | Path,
    *,
    remove: str | Sequence[str],
    out: str | Path,
    concepts: Tables = None,
) -> workflow.Trained:
    """Write a new model that does without these suspects, parts or concepts, and its report.

    Args:
        folder: the one that the model was trained on. It is read as it was then.
        concepts: its tables, if they have moved.
    """
    old = model if isinstance(model, TrainedModel) else load(model)
    if old.spec.data.name != OWN:
        raise InputError("Only a model from `cctlib train` can be repaired.")
    names = _chosen(old, [remove] if isinstance(remove, str) else remove)
    file, report = workflow.outputs(Path(out).expanduser().absolute())
    data, reading = _read_again(old, folder, concepts)
    before = workflow.serving(old, data)
    as_given = dict(zip(old.names.global_concepts, before.names.global_concepts, strict=True))
    dropped = tuple(as_given[name] for name in names if name in as_given)
    data = data.without(dropped)
    suspects = [
        x.model_copy(update={"removed": x.removed or x.name in names}) for x in old.origin.suspects
    ]

    with tempfile.TemporaryDirectory() as scratch:
        marks = [each for each in suspects if each.removed]
        copies = Copies(before, marks, old.names.classes, Path(scratch))
        job = _job(old, names, data, copies)
        new, record = workflow.fitted(job)
        leans = {
            each.name: lean(before, new, label, having)
            for each, label, having in zip(marks, copies.labels, copies.marks, strict=True)
        }
        changes = _changes(old, new, data, copies, leans)

    origin = {
        "reading": reading,
        "names": new.names,
        "dropped": old.origin.dropped + dropped,
        "removed": old.origin.removed + tuple(names),
        "suspects": tuple(
            x.model_copy(update={"lean": leans.get(x.name, x.lean)}) for x in suspects
        ),
    }
    new = replace(new, names=_kept(old.names, names), origin=old.origin.model_copy(update=origin))
    if marks and old.confidence and new.confidence:  # photos with the mark stay familiar
        means = torch.cat([new.confidence.means, old.confidence.means[copies.labels]])
        new = replace(new, confidence=replace(new.confidence, means=means))
    new = workflow.knowing(new, data)
    new.save(file)
    return workflow.reported(new, record, data, file, report, changes)


def _chosen(model: TrainedModel, asked: Sequence[str]) -> list[str]:
    """The names to remove, as the model spells them. An attribute's values go together."""
    head = model.network.head
    suspects = [each.name for each in model.origin.suspects if not each.removed]
    own = model.names.global_concepts or model.names.spatial_concepts
    concepts = [name for name in own if name != NO_CONCEPT]
    attributes = {name: [name] for name in suspects + concepts}
    if isinstance(head, GroundedHead) and head.decisions:
        numbers = head.decisions.attributes.tolist()
        for name, number in zip(concepts, numbers, strict=True):
            values = [x for x, n in zip(concepts, numbers, strict=True) if n == number]
            attributes[name] = values
            if len(values) > 1 and ":" in name:
                attributes.setdefault(name.rpartition(":")[0], values)
    names = [x for name in asked for x in attributes[found_among(name, [*attributes])]]
    if not names:
        raise InputError("Name a suspect, a part or a concept to remove.")
    if set(concepts) <= set(names):
        raise InputError("That would leave the model nothing to decide by. Remove fewer.")
    if (
        set(names) & set(concepts)
        and model.spec.head.latent_concepts
        and not isinstance(head, GroundedHead)
    ):
        raise InputError(
            f"A latent concept of {model.spec.model} would be learned again. Train cct-grounded, "
            "whose parts can be removed."
        )
    return [*dict.fromkeys(names)]


def _kept(names: Names, removed: Sequence[str]) -> Names:
    whole, spatial = (
        tuple(name for name in each if name not in removed)
        for each in (names.global_concepts, names.spatial_concepts)
    )
    spatial = () if spatial == (NO_CONCEPT,) else spatial
    return Names(classes=names.classes, global_concepts=whole, spatial_concepts=spatial)


def _read_again(model: TrainedModel, folder: str | Path, tables: Tables) -> tuple[Folder, dict]:
    options = dict(model.origin.reading)
    saved = [Path(folder).expanduser() / file for file in options.pop("concepts", ())]
    gone = [file for file in saved if not file.exists()]
    if model.names.global_concepts and not tables and (gone or not saved):
        where = f" at {gone[0]}" if gone else ""
        raise InputError(f"This model needs its table, and there is none{where}. Give --concepts.")
    data = read_folder(folder, tables or saved, **options).without(model.origin.dropped)
    return data, workflow.reading_of(folder, tables or saved, options)


def _job(old: TrainedModel, names: Sequence[str], data: ImageSet, copies: Copies) -> Job:
    """The same training on the retouched photos. Its regions start as they were, so names hold."""
    splits = copies.job.splits
    spec = old.spec.update({"data": {"validation": data.validation_count}})
    if copies.marks:
        data = copies.data(data, copies.for_training(), copies.as_they_are(splits.test))
        passes = -(-3 * len(splits.train) // spec.train.batch)
        spec = spec.update({"train": {"epoch_steps": max(spec.train.epoch_steps or 0, passes)}})
    regions = {}
    if isinstance(old.network.head, GroundedHead):
        regions = _regions(old, names, copies)
        parts = len(regions["focus"])
        sizes = {"latent_concepts": parts} if spec.head.latent_concepts else {}
        spec = spec.update({"head": sizes | {"background": len(regions["slots"]) - parts}})
    job = Job(spec, data)
    job.examples = job.splits.train[: len(splits.train)]
    job.regions = regions
    return job


def _regions(old: TrainedModel, names: Sequence[str], copies: Copies) -> dict[str, Tensor]:
    """A removed part's slot joins the background's, and so do some for each new mark."""
    state = {name: x.cpu() for name, x in old.network.head.regions.state_dict().items()}
    parts = old.names.spatial_concepts if old.spec.head.latent_concepts else ()
    gone = [number for number, name in enumerate(parts) if name in names]
    order = [n for n in range(len(state["slots"])) if n not in gone] + gone
    slots = [state["slots"][order]]
    removed = [x for x in old.origin.suspects if x.removed or x.name in names]
    for suspect, having in zip(removed, copies.marks, strict=True):
        if not suspect.removed:
            patches = tokens_of(copies.job, torch.tensor([each.index for each in having])).patches
            masks = torch.stack([each.mask for each in having]).float()
            cover = F.adaptive_avg_pool2d(masks, copies.job.cache.grid).flatten(1)
            units = units_of(copies.job, patches)[cover >= cover.max() / 2]
            start = torch.linspace(0, len(units) - 1, SLOTS).long()
            slots.append(k_means(units, units[start], steps=10) * units.shape[1] ** 0.5)
    return {
        "slots": torch.cat(slots),
        "focus": state["focus"][order[: len(state["focus"]) - len(gone)]],
        "shut": F.pad(state["shut"][order], (0, SLOTS * (len(slots) - 1))),
    }


def _changes(
    old: TrainedModel, new: TrainedModel, data: ImageSet, copies: Copies, leans: dict[str, float]
) -> Table:
    test = copies.job.splits.test
    tests = {"Test accuracy (%)": copies.as_they_are(test)}
    caption = f"On {len(test):,} test photos."
    if copies.marks:
        tests["The same, with the mark moved to the other classes"] = copies.moved(test)
        caption += " A model that leaned on a mark loses that help where the test photos have it."
    rows = []
    for title, photos in tests.items():
        tested = copies.data(data, copies.as_they_are(copies.job.splits.train), photos)
        row: dict[str, str | float] = {"Measure": title}
        for column, model in {"Before": old, "After": new}.items():
            job = Job(copies.job.spec, tested, model.network)
            job.extract(job.splits.test)
            right = logits_of(job, job.splits.test).argmax(1) == data.labels[test]
            row[column] = 100 * right.double().mean().item()
        rows.append(row)
    for each in (x for x in old.origin.suspects if x.name in leans):
        title = f"Points that {each.name} gives {each.class_name}"
        rows.append({"Measure": title, "Before": each.lean, "After": leans[each.name]})
    return Table(rows, caption, digits=1)
