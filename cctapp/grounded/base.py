"""The grounded CCT: a logit is a bias plus the votes that its picture shows.

photo -> regions (where) -> parts (what) -> votes for the classes
                                         -> or, with concept labels, decisions -> a table of votes

Its three kinds differ in how they find and read the regions: see `measured.py`, `isolated.py` and
`in_context.py`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor, nn

from cctapp.calibration import confidence_of
from cctapp.grounded.attributes import decided, log_beliefs
from cctapp.grounded.crops import Crops, typical_crops
from cctapp.grounded.decisions import Decisions
from cctapp.grounded.explanation import GroundedExplanation
from cctapp.grounded.output import DecisionsOutput, GroundedOutput
from cctlib.models import Examples, Head
from cctlib.registry import Sizes
from cctlib.spec import Spec
from cctlib.training import Job

LOOKED_AT = 200  # photos of each class


class GroundedHead(Head):
    full_precision = True  # 16 bits would blur the likenesses
    regions: Any  # a module whose `slots` are the parts' and then the background's

    def __init__(self, spec: Spec, sizes: Sizes, features: int) -> None:
        super().__init__()
        head = spec.head
        self.spec = spec
        self.parts = head.latent_concepts or head.parts
        self.windowed = head.regions == "windows"
        self.inherited = False  # whether the slots are an earlier model's, and so are kept
        self.bias = nn.Parameter(torch.zeros(sizes.classes))
        self.decisions = None
        if sizes.global_concepts:
            counts = (head.width or sizes.dim, sizes.global_concepts, sizes.classes)
            self.decisions = Decisions(self.parts, features, *counts, head.feature_dropout)
        elif not head.measured:
            self.log_gains = nn.Parameter(torch.zeros(self.parts))

    def inherit(self, regions: dict[str, Tensor]) -> None:
        self.regions.load_state_dict(regions)
        self.inherited = True

    def start_table(self, examples: Examples) -> None:
        if self.decisions is not None:
            known = (examples.concept_names, examples.concepts, examples.labels)
            self.bias.data.copy_(self.decisions.start(*known))

    def decide(self, scores: Tensor, places: Tensor) -> DecisionsOutput:
        """Turn the concepts' scores and places (batch, concepts, rows, columns) into an output."""
        assert self.decisions
        attributes = self.decisions.attributes
        values = decided(log_beliefs(scores.detach(), attributes).exp(), attributes)
        return DecisionsOutput(
            values,
            self.bias.clone(),
            self.decisions.table,
            places=places.flatten(2),
            masks=places > places.amax((2, 3), keepdim=True) / 2,
            owners=torch.arange(len(attributes), device=values.device).expand_as(values),
            scores=scores,
            attributes=attributes,
        )

    def loss(self, output: Any, labels: Tensor, targets: Mapping[str, Tensor]) -> Tensor | None:
        if not isinstance(output, DecisionsOutput):
            return None
        train = self.spec.train
        table, concepts, places = output.losses(labels, targets, train.smoothing)
        return table + train.explanation * concepts + train.location * places

    def find_parts(self, job: Job, ids: Tensor) -> None:
        """Settle what each part looks like in these training photos, if the fit has not."""

    def example_outputs(self, job: Job, ids: Tensor) -> Iterator[GroundedOutput]:
        """Yield outputs for the first of these photos of one class, to choose its crops by."""
        return job.outputs(ids[:LOOKED_AT])

    def finish(self, model: Any, job: Any) -> Any:
        self.find_parts(job, job.splits.train)
        crops = typical_crops(job, job.splits.train)
        return replace(model, confidence=confidence_of(job), crops=crops, crops_inside=True)

    def explain(self, model: Any, plain: Any) -> GroundedExplanation:
        head = self.spec.head
        known = {each.name: getattr(plain, each.name) for each in fields(plain)}
        known["grid"] = tuple(plain.output.masks.shape[2:])
        shape = (len(self.bias), self.parts, head.crops)
        crops = None if model.crops is None else Crops(model.crops, shape)
        isolated = not head.measured and (head.isolate or head.regions != "slots")
        return GroundedExplanation(
            **known, crops=crops, regions=head.regions, isolated=isolated, measured=head.measured
        )

    def regions_of(self, output: GroundedOutput) -> tuple[Tensor, Tensor]:
        return output.masks, output.region_votes

    def vote_tables(self) -> dict[str, Tensor | None]:
        if self.decisions is not None:
            return {"global": self.decisions.table}
        return {"spatial": self.typical_votes().flatten(0, 1)}

    def typical_votes(self) -> Tensor:
        """Return (parts, classes, classes): what a part adds if it is just like one class's."""
        raise NotImplementedError
