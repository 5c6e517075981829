"""A model's file: safetensors, with its spec, names and preprocessing in the header."""

import inspect
import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
from pydantic import PositiveFloat
from torch import Tensor, nn

from cctlib.data.images import Levels
from cctlib.data.transforms import Preprocessing
from cctlib.errors import InputError
from cctlib.files import check_replaceable, digest, write_bytes
from cctlib.runs.record import read_versioned
from cctlib.spec import Spec, Strict
from cctlib.training.build import Names, shape_of
from cctlib.training.features import weights_digest
from cctlib.training.pretrained import preprocessing_for

FORMAT = 1
# A file must not make whoever opens it run out of memory or time.
LIMITS = {"size": 1024, "zoom": 4, "pool": 128, "depth": 64, "steps": 100, "heads": 256}
LIMITS |= {"crops": 64, "patches": 128**2, "any other option": 8192}


class Card(Strict):
    format: int = FORMAT
    spec: Spec
    names: Names
    preprocessing: Preprocessing
    weights: str  # digest of the tensors
    halved: str = ""  # their digest as stored, if the large ones were rounded to float16
    own_pooling: bool = False  # see `Backbone`; a head keeps the summary that it was trained on
    revision: str = ""  # this and the next identify a backbone that is fetched by name
    backbone: str = ""
    levels: Levels = {}  # this and the rest: see `TrainedModel`
    trained_on: tuple[str, ...] = ()
    origin: dict[str, Any] = {}
    temperature: PositiveFloat | None = None


def holds_backbone(spec: Spec) -> bool:
    """Tell whether the file needs the backbone. A frozen, pretrained one is fetched by name."""
    return spec.backbone.finetune != "none" or spec.backbone.weights != "pretrained"


def backbone_digest(backbone: nn.Module) -> str:
    """Digest the weights, less their names and resampled positions, which vary by machine."""
    kept = (x for name, x in backbone.named_parameters() if "pos" not in name)
    return digest(sorted(weights_digest({"": tensor.detach()}) for tensor in kept))


def crops_file(model: Path) -> Path:
    """Beside a model's file, where its example crops are kept."""
    return model.with_name(f"{model.name.removesuffix('.safetensors')}.crops")


def damaged(file: Path) -> InputError:
    return InputError(
        f"{file} is damaged, or is not a model saved by cctlib. Copy it again; or delete it, and "
        "train again."
    )


def read_card(file: Path) -> Card:
    try:
        with safetensors.safe_open(file, "pt") as stored:
            text = (stored.metadata() or {})["cctlib"]
        return Card.parse(read_versioned(text, FORMAT, file), f"the model {file}")
    except (KeyError, json.JSONDecodeError, RecursionError, safetensors.SafetensorError) as error:
        raise damaged(file) from error


def read_whole(file: Path) -> tuple[Card, dict[str, Tensor]]:
    """Read a model's card, and its tensors once they are known to be sound."""
    card = read_card(file)
    try:
        state = safetensors.torch.load_file(file)
        sound = weights_digest(state) == (card.halved or card.weights)
    except (TypeError, safetensors.SafetensorError):  # a type that we never write
        sound = False
    if not sound or not all(tensor.isfinite().all() for tensor in state.values()):
        raise damaged(file)
    return card, state


def check_limits(spec: Spec) -> None:
    """Refuse a spec that a model's file may not hold, before anything is built from it."""
    backbone = spec.backbone
    numbers = backbone.model_dump(include=set(LIMITS)) | spec.head.model_dump(include=set(LIMITS))
    for name, value in backbone.options.items():
        loads = name in inspect.signature(timm.create_model).parameters or "pretrained" in name
        if loads or (isinstance(value, str) and not re.fullmatch(r"\w*", value)):
            raise InputError(f"A saved model's backbone may not have the option {name!r}.")
        if isinstance(value, tuple):
            numbers[name] = sum(map(abs, value))
        elif not isinstance(value, str):
            numbers[name] = value
    for name, value in numbers.items():
        _at_most(name, value or 0)
    shape = shape_of(backbone)
    _at_most("patches", shape.rows * shape.columns)
    if not holds_backbone(spec) and backbone.options:
        plain = shape_of(backbone.model_copy(update={"options": {}}))
        if shape.parameters > 1.5 * plain.parameters:
            raise InputError("The backbone's options make it larger than its pretrained weights.")


def check_card(card: Card) -> None:
    check_limits(card.spec)
    own, usual = card.preprocessing, preprocessing_for(card.spec.backbone)
    if (own.size, len(own.mean), len(own.std)) != (usual.size, len(usual.mean), len(usual.std)):
        raise InputError("Its preprocessing does not fit its backbone.")
    if any(black >= white for black, white in card.levels.values()):
        raise InputError("Its levels have no range from black to white.")
    if not re.fullmatch(r"[0-9a-f]*", card.revision):
        raise InputError("Its backbone's revision is no commit.")


def _at_most(name: str, value: float) -> None:
    limit = LIMITS.get(name, LIMITS["any other option"])
    if value > limit:
        raise InputError(f"A saved model's {name} may be at most {limit:,}, not {value:,}.")


def is_model(file: Path) -> bool:
    """Tell whether a file is a model as cctlib saved it. Such a file holds its own checksum."""
    if not file.is_file():
        return False
    try:
        read_whole(file)
    except InputError:
        return False
    return True


def write(file: Path, card: Card, state: dict[str, Tensor]) -> None:
    if not is_model(file):
        check_replaceable(file)
    write_bytes(file, safetensors.torch.save(state, {"cctlib": card.model_dump_json()}))
