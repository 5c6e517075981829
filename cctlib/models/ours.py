"""The paper's models and ours, by the names that specs use."""

from cctlib.errors import InputError
from cctlib.models.classifier import LinearHead
from cctlib.models.grounded import GroundedHead
from cctlib.models.head import ConceptHead
from cctlib.models.registry import Sizes, register_head
from cctlib.models.slots import Variant
from cctlib.spec import Spec

SLOTS: dict[str, Variant | None] = {
    "ct": None,
    "cct-sa": "sa",
    "cct-isa": "isa",
    "cct-boqsa": "boqsa",
    "cct-sealed": "boqsa",
}
NOT_THE_HEADS = {"spatial_slots", "streams", "latent_concepts"}
NOT_THE_HEADS |= {"parts", "background", "shrinkage", "isolate", "crops"}


@register_head("linear")
def linear(spec: Spec, sizes: Sizes) -> LinearHead:
    mean_patch = spec.head.global_tokens == "patches"
    return LinearHead(sizes.dim, sizes.classes, sizes.global_concepts, mean_patch)


@register_head("cct-sealed")
@register_head("cct-boqsa")
@register_head("cct-isa")
@register_head("cct-sa")
@register_head("ct")
def concept_head(spec: Spec, sizes: Sizes) -> ConceptHead:
    return ConceptHead(
        *sizes,
        slots=SLOTS[spec.model],
        sealed=spec.model == "cct-sealed",
        spatial_slots="same" if spec.head.spatial_slots else None,
        **spec.head.model_dump(exclude=NOT_THE_HEADS),
    )


@register_head("cct-grounded")
def grounded(spec: Spec, sizes: Sizes) -> GroundedHead:
    head = spec.head
    if not sizes.global_concepts and not head.latent_concepts:
        raise InputError("These images have no concepts. Set head.latent_concepts, say to 12.")
    options = head.model_dump(
        include={"width", "background", "shrinkage", "feature_dropout", "isolate"}
    )
    parts = head.latent_concepts or head.parts
    return GroundedHead(sizes.dim, sizes.classes, sizes.global_concepts, parts=parts, **options)
