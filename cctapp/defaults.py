"""The spec that a folder is trained with: the recipe's, sized to it, and with its regions."""

import math
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from cctapp.dataset import OWN, Folder
from cctapp.grounded.regions import has_object
from cctapp.splits import folds_of
from cctlib.data import Splits
from cctlib.errors import InputError
from cctlib.progress import say
from cctlib.registry import HEADS
from cctlib.runs import recipe
from cctlib.runs.model_file import check_limits
from cctlib.runs.scoring.scores import score
from cctlib.spec import Profile, Spec, Strict
from cctlib.training import Job, fit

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
    isolate: bool | None = None  # None isolates, unless that costs a table's concepts accuracy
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
        if self.regions and self.isolate is False:
            raise InputError("--regions are encoded alone, so leave --no-isolate out.")
        latent = latent and HEADS[self.model].concepts != "none"
        spec = recipe("own").spec(self.model, self.profile, self.seed, "latent" * latent)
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
    if spec.model != GROUNDED or isolate is False or regions == "slots":
        return spec
    if data.parts and not (isolate or regions):
        say("The table's points teach each concept its place, so concepts are read in context.")
        return spec
    alone = isolated(spec, regions or "parts")
    if not regions:
        regions = "parts" if _shows_an_object(alone, data) else "windows"
        say(f"Regions: {regions}, as {WHY[regions]}. --regions overrules that.")
        alone = isolated(spec, regions)
    if not data.concept_names or isolate or options.regions:
        return options.changed(alone)
    loss = _tried(spec, data) - _tried(alone, data)
    how = "its own region" if loss <= AFFORDABLE else "the whole photo (--isolate overrules that)"
    say(
        f"On training photos, isolation changes the accuracy by {-loss:+.0f} points, "
        f"so each concept is read from {how}."
    )
    return options.changed(alone) if loss <= AFFORDABLE else spec


def isolated(spec: Spec, regions: str) -> Spec:
    head = {"regions": regions, "isolate": True, "background": 0, "shrinkage": 0.05}
    return spec.update({"head": head, "backbone": {"trim": True, "zoom": 2}})


def _sample(data: Folder, count: int) -> torch.Tensor:
    """Training photos, chosen by their pixels, so that other folds choose mostly the same."""
    train = data.splits.train
    return train[data.facts.digest[train.tolist()].argsort().to_numpy()[:count].tolist()]


@torch.no_grad()
def _shows_an_object(spec: Spec, data: Folder) -> bool:
    ids = _sample(data, LOOKED_AT)
    job = Job(spec, data, splits=data.splits)
    job.extract(ids)
    regions = torch.cat([job.model.tokens(x.inputs).regions for x in job.in_order(ids)])  # type: ignore[misc]
    return has_object(job.model.head.split(regions)[2])


def _tried(spec: Spec, data: Folder) -> float:
    """The mean of the classes' and the concepts' accuracy, on a third of some training photos."""
    ids = _sample(data, max(TRIED, 6 * len(data.class_names)))
    train, held = next(folds_of(ids, data.labels, data.groups, 3), (ids, ids))
    steps = {"epoch_steps": min(spec.train.epoch_steps or 25, 25)}
    job = Job(spec.update({"train": steps}), data, splits=Splits(train, held, held))
    fit(job)
    metrics = score(job, held).metrics
    classes = metrics["balanced_accuracy"]
    return (classes + metrics.get("concept_f1", classes)) / 2
