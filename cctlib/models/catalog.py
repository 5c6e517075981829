"""The paper's models and the sealed one, by the names that specs use."""

from inspect import signature

from cctlib.models.classifier import LinearHead
from cctlib.models.head import ConceptHead
from cctlib.models.slots import Variant
from cctlib.registry import Sizes, register_head
from cctlib.spec import Spec

SLOTS: dict[str, Variant | None] = {
    "ct": None,
    "cct-sa": "sa",
    "cct-isa": "isa",
    "cct-boqsa": "boqsa",
    "cct-sealed": "boqsa",
}
ARGUMENTS = {*signature(ConceptHead).parameters} - {"spatial_slots"}


@register_head("linear", label="Linear")
def linear(spec: Spec, sizes: Sizes) -> LinearHead:
    mean_patch = spec.head.global_tokens == "patches"
    return LinearHead(sizes.dim, sizes.classes, sizes.global_concepts, mean_patch)


@register_head("cct-sealed", label="Sealed CCT (ours)")
@register_head("cct-boqsa", label="CCT (BO-QSA)")
@register_head("cct-isa", label="CCT (I-SA)")
@register_head("cct-sa", label="CCT (SA)")
@register_head("ct", label="CT")
def concept_head(spec: Spec, sizes: Sizes) -> ConceptHead:
    return ConceptHead(
        *sizes,
        slots=SLOTS[spec.model],
        sealed=spec.model == "cct-sealed",
        spatial_slots="same" if spec.head.spatial_slots else None,
        **spec.head.model_dump(include=ARGUMENTS),
    )
