"""What a new model keeps of an earlier one: its parts, their names, and its repairs."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from cctapp.dataset import OWN, Folder
from cctapp.defaults import sized
from cctapp.grounded.base import GroundedHead
from cctapp.origin import Origin, found_among
from cctlib.data import NO_CONCEPT
from cctlib.errors import InputError
from cctlib.runs import TrainedModel
from cctlib.spec import Spec
from cctlib.training import Names

Slots = dict[str, Tensor]  # an earlier model's, for a grounded head to keep


class Inheritance(NamedTuple):
    spec: Spec
    slots: Slots
    origin: Origin
    titles: dict[str, str]  # what the user has called the classes and concepts that the data names
    parts: tuple[str, ...] = ()

    def named(self, names: Names) -> Names:
        renamed = {kind: tuple(self.titles.get(x, x) for x in each) for kind, each in names}
        return Names(**renamed | ({"spatial_concepts": self.parts} if self.parts else {}))


def inherited(old: TrainedModel, data: Folder, remove: Sequence[str] = ()) -> Inheritance:
    if old.spec.data.name != OWN:
        raise InputError("Only a model from `cctlib train` can be repaired, or be trained like.")
    origin = Origin.of(old)
    given = origin.names or old.names
    latent = bool(old.spec.head.latent_concepts)
    kinds = ["classes"] + ([] if latent else ["global_concepts", "spatial_concepts"])
    pairs: list[tuple[str, str]] = []
    for kind in kinds:
        pairs += zip(getattr(given, kind), getattr(old.names, kind), strict=True)
    dropped = [name for name, title in pairs if title in remove and name in given.global_concepts]
    if latent == bool(data.concept_names) and (latent or old.names.global_concepts):
        how = "no concept table, so give none" if latent else "a concept table. Give --concepts"
        raise InputError(f"The earlier model was trained with {how}.")
    suspects = [
        x.model_copy(update={"removed": x.removed or x.name in remove}) for x in origin.suspects
    ]
    changes = {
        "dropped": (*origin.dropped, *dropped),
        "removed": (*origin.removed, *remove),
        "suspects": tuple(suspects),
    }
    spec = sized(old.spec, data)
    if any(each.removed and not each.detector for each in suspects):
        spec = spec.update({"backbone": {"grey": True}})
    parts = tuple(x for x in old.names.spatial_concepts if x not in remove) if latent else ()
    slots: Slots = {}
    if isinstance(old.network.head, GroundedHead):
        gone = [n for n, name in enumerate(old.names.spatial_concepts) if latent and name in remove]
        slots = _without(old.network.head, gone)
        counts = {"latent_concepts": len(parts), "background": spec.head.background + len(gone)}
        spec = spec.update({"head": counts})
    else:
        parts = ()  # they are learned anew, so the old names would not fit
    return Inheritance(spec, slots, origin.model_copy(update=changes), dict(pairs), parts)


def _without(head: GroundedHead, gone: list[int]) -> Slots:
    """Move the slots of the parts that are `gone` to the background's, which do not vote."""
    state = {name: each.cpu() for name, each in head.regions.state_dict().items()}
    order = [n for n in range(len(state["slots"])) if n not in gone] + gone
    kept = order[: head.parts - len(gone)]
    return {name: each[kept if name == "focus" else order] for name, each in state.items()}


def removable(model: TrainedModel, asked: Sequence[str]) -> list[str]:
    """List the names to remove, as the model spells them. An attribute's values go together."""
    head = model.network.head
    grounded = isinstance(head, GroundedHead)
    suspects = [each.name for each in Origin.of(model).suspects if not each.removed]
    own = model.names.global_concepts or model.names.spatial_concepts
    concepts = [name for name in own if name != NO_CONCEPT]
    attributes = {name: [name] for name in suspects + concepts}
    if grounded and head.decisions:
        numbers = head.decisions.attributes.tolist()
        for name, number in zip(concepts, numbers, strict=True):
            values = [x for x, n in zip(concepts, numbers, strict=True) if n == number]
            attributes[name] = values
            if len(values) > 1 and ":" in name:
                attributes.setdefault(name.rpartition(":")[0], values)
    names = [x for name in asked for x in attributes[found_among(name, [*attributes])]]
    if not names:
        raise InputError("Name a suspect, a part or a concept to remove.")
    if concepts and set(concepts) <= set(names):
        raise InputError("That would leave the model nothing to decide by. Remove fewer.")
    if set(names) & set(concepts) and model.spec.head.latent_concepts and not grounded:
        raise InputError(
            f"A latent concept of {model.spec.model} would be learned again. Train cct-grounded, "
            "whose parts can be removed."
        )
    return [*dict.fromkeys(names)]
