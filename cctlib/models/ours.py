"""The paper's models and ours, by the names that specs use."""

from cctlib.models.classifier import LinearHead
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
        **spec.head.model_dump(exclude={"spatial_slots", "streams", "latent_concepts"}),
    )
