"""The paper's models and our two repairs of CCT, by the names that specs use."""

from functools import partial
from inspect import signature

from cctlib.method import SLOT_VARIANTS
from cctlib.models.classifier import LinearHead
from cctlib.models.compact import CompactTransformer
from cctlib.models.head import ConceptHead
from cctlib.registry import BACKBONES, Sizes, register_head
from cctlib.spec import Spec

VARIANT_LABELS = {"isa": "I-SA", "boqsa": "BO-QSA"}
# The fields of a spec's `head` that `ConceptHead` takes as they are.
ARGUMENTS = set(signature(ConceptHead).parameters) - {"spatial_slots"}


def linear_head(spec: Spec, sizes: Sizes) -> LinearHead:
    mean_patch = spec.head.global_tokens == "patches"
    return LinearHead(sizes.dim, sizes.classes, sizes.global_concepts, mean_patch)


def concept_head(spec: Spec, sizes: Sizes, slots: str | None, sealed: bool = False) -> ConceptHead:
    return ConceptHead(
        *sizes,
        slots=slots,
        sealed=sealed,
        spatial_slots="same" if spec.head.spatial_slots else None,
        **spec.head.model_dump(include=ARGUMENTS),
    )


BACKBONES["compact"] = CompactTransformer
register_head("linear", linear_head, label="Linear")
register_head("ct", partial(concept_head, slots=None), label="CT")
for variant in SLOT_VARIANTS:
    label = VARIANT_LABELS.get(variant, variant.upper())
    register_head(f"cct-{variant}", partial(concept_head, slots=variant), label=f"CCT ({label})")
register_head(
    "cct-sealed", partial(concept_head, slots="boqsa", sealed=True), label="Sealed CCT (ours)"
)
# The paper's architecture. Only its loss differs: see `Spec.interchange`.
register_head(
    "cct-interchange", partial(concept_head, slots="boqsa"), label="Interchange CCT (ours)"
)
