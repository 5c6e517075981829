"""The spec that a folder is trained with: the recipe's, sized to it, and with its regions."""

import math
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from cctapp.dataset import OWN, Folder
from cctapp.grounded.regions import has_object, pieces
from cctapp.splits import folds_of
from cctlib.data import Splits
from cctlib.errors import InputError
from cctlib.progress import say
from cctlib.registry import HEADS
from cctlib.runs import recipe
from cctlib.runs.model_file import check_limits
from cctlib.runs.scoring.scores import score
from cctlib.spec import Profile, Spec, Strict
from cctlib.training import Job, fit, frozen_pass

GROUNDED = "cct-grounded"
LOOKED_AT = 24  # photos that say whether there is an object
TRIED = 300  # photos on which concepts are read both ways
AFFORDABLE = 2  # points of accuracy that reading them in isolation may cost
WHY = {"parts": "the photos show an object", "windows": "the photos show no one object"}


class Training(Strict):
    """The options of `cctlib.train` that are not about reading the folder."""

    model: str = GROUNDED
    seed: NonNegativeInt = 0
    profile: Profile = "laptop"  # "smoke" takes a tiny untrained backbone, and downloads nothing
    regions: Literal["parts", "windows"] | None = None  # None chooses on the training photos
    isolate: bool | None = None  # None isolates only a table's concepts, if that costs little
    size: PositiveInt | None = None  # pixels a side at which the backbone sees a photo
    crops: bool | None = None  # True keeps them inside the model's file, and None beside it
    folds: int | None = Field(default=None, ge=2)
    changes: dict[str, Any] | None = None  # to the spec, as in {"train": {"epochs": 20}}

    def spec(self, latent: bool) -> Spec:
        HEADS.named(self.model)
        if self.model == "linear":
            raise InputError(
                "A linear model explains nothing. It is trained beside any other model."
            )
        if self.model != GROUNDED and (self.regions or self.isolate):
            raise InputError(f"--regions and --isolate are for {GROUNDED}, and not {self.model}.")
        setting = "latent" if latent and HEADS[self.model].concepts != "none" else ""
        spec = recipe("own").spec(self.model, self.profile, self.seed, setting)
        return self.changed(spec)

    def changed(self, spec: Spec) -> Spec:
        spec = spec.update({"backbone": {"size": self.size}} if self.size else {})
        spec = spec.update({"head": {"crops": 0}} if self.crops is False else {})
        spec = spec.update(self.changes or {})
        check_limits(spec)  # or the model could be saved, and never opened
        return spec


def sized(spec: Spec, data: Folder) -> Spec:
    one_pass = math.ceil(len(data.splits.train) / spec.train.batch)
    steps = max(spec.train.epoch_steps or 0, one_pass)
    held = {"name": OWN, "validation": len(data.splits.validation)}
    return spec.update({"data": held, "train": {"epoch_steps": steps}})


def spec_for(data: Folder, options: Training) -> Spec:
    spec = options.spec(latent=not data.concept_names)
    if data.concept_names and spec.head.latent_concepts:
        raise InputError("Latent concepts take the place of a concept table. Give only one.")
    width = min(256, max(spec.head.width or 0, 2 * len(data.class_names)))
    spec = options.changed(sized(spec.update({"head": {"width": width}}), data))
    asked = (options.changes or {}).get("head", {})
    isolate = asked.get("isolate", options.isolate)
    regions = asked.get("regions", options.regions)
    if spec.model != GROUNDED or regions == "slots":
        return spec
    if data.concept_names and isolate is False:
        if regions:
            raise InputError("A table's --regions are encoded alone, so leave --no-isolate out.")
        return spec
    if data.parts and not (isolate or regions):
        say("The table's points teach each concept its place, so concepts are read in context.")
        return spec
    if data.parts:
        say("Each region is read alone, so the table's concepts are used without their points.")
    chosen = regions or _regions_for(spec, data)
    if not data.concept_names and not isolate:
        return options.changed(measured(spec, chosen))
    alone = isolated(spec, chosen, trim=bool(isolate))
    if isolate or regions:
        return options.changed(alone)
    loss = _tried(spec, data) - _tried(alone, data)
    how = "its own region" if loss <= AFFORDABLE else "the whole photo (--isolate overrules that)"
    say(
        f"On training photos, isolation changes the accuracy by {-loss:+.0f} points, "
        f"so each concept is read from {how}."
    )
    return options.changed(alone) if loss <= AFFORDABLE else spec


def measured(spec: Spec, regions: str) -> Spec:
    """Return the spec of the default model. It is fitted in closed form, so it needs no epoch."""
    head = {"regions": regions, "measured": True, "background": 0}
    return spec.update({"head": head, "train": {"epochs": 0}})


def isolated(spec: Spec, regions: str, trim: bool) -> Spec:
    head = {"regions": regions, "isolate": True, "background": 0, "shrinkage": 0.05}
    return spec.update({"head": head, "backbone": {"trim": trim, "zoom": 2}})


def _sample(data: Folder, count: int) -> torch.Tensor:
    """Choose training photos by their pixels, so that other folds choose mostly the same."""
    train = data.splits.train
    return train[data.facts.digest[train.tolist()].argsort().to_numpy()[:count].tolist()]


@torch.no_grad()
def _regions_for(spec: Spec, data: Folder) -> str:
    """Choose parts if the training photos show an object, and else windows."""
    job = Job(spec, data, splits=data.splits)
    photos = [job.cache.transform(data.image(n)) for n in _sample(data, LOOKED_AT).tolist()]
    images = job.model.unzoomed(torch.stack(photos).to(job.device))
    with frozen_pass(job.device):
        tokens, saliency = job.model.eval().backbone.with_saliency(images)
    masks, _ = pieces(tokens.patches, saliency)
    regions = "parts" if has_object(masks) else "windows"
    say(f"Regions: {regions}, as {WHY[regions]}. --regions overrules that.")
    return regions


def _tried(spec: Spec, data: Folder) -> float:
    """Score classes and concepts alike, on a held-out third of some training photos."""
    ids = _sample(data, max(TRIED, 6 * len(data.class_names)))
    train, held = next(folds_of(ids, data.labels, data.groups, 3), (ids, ids))
    steps = {"epoch_steps": min(spec.train.epoch_steps or 25, 25)}
    job = Job(spec.update({"train": steps}), data, splits=Splits(train, held, held))
    fit(job)
    metrics = score(job, held).metrics
    classes = metrics["balanced_accuracy"]
    return (classes + metrics.get("concept_f1", classes)) / 2
