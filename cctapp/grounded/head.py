"""Registers the grounded CCT."""

from cctapp.grounded.base import GroundedHead
from cctapp.grounded.in_context import SlotHead
from cctapp.grounded.isolated import IsolatedHead
from cctapp.grounded.measured import MeasuredHead
from cctlib.errors import InputError
from cctlib.registry import Sizes, register_head
from cctlib.spec import Spec


@register_head("cct-grounded", concepts="independent", label="Grounded CCT (ours)", latent="part")
def grounded(spec: Spec, sizes: Sizes) -> GroundedHead:
    if not sizes.global_concepts and not spec.head.latent_concepts:
        raise InputError("These images have no concepts. Set head.latent_concepts, say to 12.")
    if spec.head.measured:
        return MeasuredHead(spec, sizes)
    if spec.head.regions == "slots":
        return SlotHead(spec, sizes)
    return IsolatedHead(spec, sizes)
