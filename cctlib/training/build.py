"""Builds the model that a spec describes."""

import inspect
from functools import cache
from typing import Any, NamedTuple

import torch

from cctlib.data.base import ImageSet
from cctlib.errors import InputError
from cctlib.models.backbones import Backbone
from cctlib.models.classifier import Classifier
from cctlib.registry import HEADS, Sizes
from cctlib.spec import BackboneSpec, Spec, Strict
from cctlib.training.pretrained import build_backbone, preprocessing_for


class Names(Strict):
    """What a model's outputs mean."""

    classes: tuple[str, ...]
    global_concepts: tuple[str, ...]
    spatial_concepts: tuple[str, ...]

    def of(self, stream: str) -> tuple[str, ...]:
        return self.global_concepts if stream == "global" else self.spatial_concepts


def names_for(spec: Spec, data: ImageSet) -> Names:
    head = spec.head
    classes = data.class_names[: spec.data.classes]
    entry = HEADS.named(spec.model)
    if entry.concepts in ("global", "none"):
        known = data.concept_names if entry.concepts == "global" else ()
        return Names(classes=classes, global_concepts=known, spatial_concepts=())
    if head.latent_concepts:
        latent = tuple(f"{entry.latent} {number + 1}" for number in range(head.latent_concepts))
        if head.measured and head.regions == "parts" and len(latent) > 1:
            latent = (*latent[:-1], "background")
        return Names(classes=classes, global_concepts=(), spatial_concepts=latent)
    if entry.concepts == "independent":
        return Names(
            classes=classes, global_concepts=data.concept_names, spatial_concepts=data.pointed
        )
    spatial = data.parts.names if data.parts and head.streams != "global" else ()
    whole = data.concept_names if head.streams != "spatial" else ()
    return Names(classes=classes, global_concepts=whole, spatial_concepts=spatial)


def build_head(
    spec: Spec, dim: int, classes: int, global_concepts: int, spatial_concepts: int
) -> Any:
    head = HEADS.named(spec.model).build(
        spec, Sizes(dim, classes, global_concepts, spatial_concepts)
    )
    if not isinstance(head, torch.nn.Module):
        raise InputError(f"{spec.model!r} was built as {head!r:.60}. Return a torch.nn.Module.")
    try:
        inspect.signature(head.forward).bind("summary", "patches")
    except TypeError:
        raise InputError(f"Give {spec.model!r} a forward(self, summary, patches).") from None
    return head


def build_model(spec: Spec, names: Names, backbone: Backbone | None = None) -> Classifier:
    """Build a new model, the same for the same spec. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        # A frozen, untrained backbone is one network for all seeds, and so has one feature cache.
        torch.default_generator.manual_seed(0 if spec.backbone.finetune == "none" else spec.seed)
        backbone = backbone or build_backbone(spec.backbone)
        torch.default_generator.manual_seed(spec.seed + 1_000_003)
        concepts = len(names.global_concepts)
        spatial_concepts = len(names.spatial_concepts)
        head = build_head(spec, backbone.dim, len(names.classes), concepts, spatial_concepts)
    whiten = spec.backbone.whiten > 0
    return Classifier(backbone, head, spec.backbone.pool, whiten, concepts, spec.backbone.zoom)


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
    """Build it on the meta device, which takes no memory and no weights."""
    spec = BackboneSpec.model_validate_json(backbone_json)
    preprocessing = preprocessing_for(spec)
    with torch.device("meta"), torch.no_grad():
        backbone = build_backbone(spec.model_copy(update={"weights": "untrained"})).eval()
        image = torch.empty(1, len(preprocessing.mean), preprocessing.size, preprocessing.size)
        count = sum(weight.numel() for weight in backbone.parameters())
        return Shape(count, preprocessing.size, *backbone(image).patches.shape[1:])
