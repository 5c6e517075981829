"""Builds the model that a spec describes."""

from functools import cache
from typing import NamedTuple

import torch

from cctlib.data.base import ImageSet
from cctlib.models.classifier import Classifier, LinearHead
from cctlib.models.head import ConceptHead
from cctlib.models.slots import Variant
from cctlib.rivals.base import Rival
from cctlib.rivals.names import RIVALS
from cctlib.spec import BackboneSpec, Spec, Strict
from cctlib.training.pretrained import build_backbone, preprocessing_for

SLOTS: dict[str, Variant | None] = {
    "ct": None,
    "cct-sa": "sa",
    "cct-isa": "isa",
    "cct-boqsa": "boqsa",
    "cct-sealed": "boqsa",
}


class Names(Strict):
    """What a model's outputs mean."""

    classes: tuple[str, ...]
    global_concepts: tuple[str, ...]
    spatial_concepts: tuple[str, ...]

    def of(self, stream: str) -> tuple[str, ...]:
        return self.global_concepts if stream == "global" else self.spatial_concepts


def names_for(spec: Spec, data: ImageSet) -> Names:
    head, classes = spec.head, data.class_names[: spec.data.classes]
    if spec.model in RIVALS:
        known = data.concept_names if RIVALS[spec.model].needs_concepts else ()
        return Names(classes=classes, global_concepts=known, spatial_concepts=())
    if head.latent_concepts:
        latent = tuple(f"latent {number + 1}" for number in range(head.latent_concepts))
        return Names(classes=classes, global_concepts=(), spatial_concepts=latent)
    spatial = data.parts.names if data.parts and head.streams != "global" else ()
    whole = data.concept_names if head.streams != "spatial" else ()
    return Names(classes=classes, global_concepts=whole, spatial_concepts=spatial)


def build_head(
    spec: Spec, dim: int, classes: int, global_concepts: int, spatial_concepts: int
) -> ConceptHead | LinearHead | Rival:
    if spec.model in RIVALS:
        return RIVALS[spec.model](spec, dim, classes, global_concepts)
    if spec.model == "linear":
        return LinearHead(dim, classes, global_concepts, spec.head.global_tokens == "patches")
    return ConceptHead(
        dim,
        classes,
        global_concepts,
        spatial_concepts,
        slots=SLOTS[spec.model],
        sealed=spec.model == "cct-sealed",
        spatial_slots="same" if spec.head.spatial_slots else None,
        **spec.head.model_dump(exclude={"spatial_slots", "streams", "latent_concepts"}),
    )


def build_model(spec: Spec, names: Names) -> Classifier:
    """A new model, the same for the same spec. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        # A frozen, untrained backbone is one network for all seeds, and so has one feature cache.
        torch.default_generator.manual_seed(0 if spec.backbone.finetune == "none" else spec.seed)
        backbone = build_backbone(spec.backbone)
        torch.default_generator.manual_seed(spec.seed + 1_000_003)
        counts = map(len, (names.classes, names.global_concepts, names.spatial_concepts))
        head = build_head(spec, backbone.dim, *counts)
        return Classifier(backbone, head, spec.backbone.pool, bool(spec.backbone.whiten))


class Shape(NamedTuple):
    parameters: int
    size: int
    rows: int
    columns: int
    dim: int


def shape_of(spec: BackboneSpec) -> Shape:
    return _shape(spec.model_dump_json(include={"name", "options", "size"}))


@cache
def _shape(backbone_json: str) -> Shape:
    """Built on the meta device: shapes without memory, and no weights to fetch."""
    spec = BackboneSpec.model_validate_json(backbone_json)
    preprocessing = preprocessing_for(spec)
    with torch.device("meta"), torch.no_grad():
        backbone = build_backbone(spec.model_copy(update={"weights": "untrained"})).eval()
        image = torch.empty(1, len(preprocessing.mean), preprocessing.size, preprocessing.size)
        count = sum(weight.numel() for weight in backbone.parameters())
        return Shape(count, preprocessing.size, *backbone(image).patches.shape[1:])
