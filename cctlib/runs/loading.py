"""Opens a saved model, and trusts nothing in its file."""

from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from cctlib.errors import CCTError, InputError, MissingWeightsError
from cctlib.files import project_dir, shipped_dir
from cctlib.runs.model_file import (
    Card,
    backbone_digest,
    check_card,
    crops_file,
    damaged,
    holds_backbone,
    read_whole,
)
from cctlib.runs.recipes import names, recipe
from cctlib.runs.trained import Confidence, TrainedModel
from cctlib.training.build import build_model
from cctlib.training.pretrained import build_backbone

UNTRAINED = {"backbone": {"weights": "untrained"}}


def load(model: str | Path) -> TrainedModel:
    """Open a model's file, or if there is none, a shipped model such as "cub" or "mnist-ct"."""
    file = Path(model).expanduser()
    if not file.is_file():
        file = _shipped(str(model))
    card, state = read_whole(file)
    own_crops = state.pop("crops", None)
    try:
        check_card(card)
        temperature, confidence = _pop_confidence(state)
        _check_shapes(card, state)
    except CCTError as error:
        raise InputError(f"Cannot open {file}. {error}") from None
    except Exception as error:  # a header can make a constructor fail in any way
        raise damaged(file) from error

    whole = holds_backbone(card.spec)
    spec = card.spec.update(UNTRAINED) if whole else card.spec
    with torch.random.fork_rng(devices=[]):
        backbone = build_backbone(spec.backbone, card.revision)
    if card.backbone and card.backbone != backbone_digest(backbone):
        raise MissingWeightsError(
            f"The weights of {spec.backbone.name} here are not those that {file} was trained on. "
            "Delete them from the Hugging Face cache, so that they are fetched again; or if they "
            "have changed at their source, train the model again."
        )
    backbone.own_pooling = card.own_pooling
    network = build_model(spec, card.names, backbone).eval()
    network.load_state_dict(state, strict=False)
    return TrainedModel(
        network,
        card.spec,
        card.names,
        card.preprocessing,
        card.levels,
        card.trained_on,
        card.origin,
        confidence,
        crops=_crops_beside(file, card) if own_crops is None else own_crops,
        crops_inside=own_crops is not None,
        temperature=card.temperature or temperature,
    )


def _pop_confidence(state: dict[str, Tensor]) -> tuple[float | None, Confidence | None]:
    """Take the temperature and the test for unfamiliar photos out of the tensors, if there."""
    if "confidence" not in state:
        return None, None
    temperature, least = state.pop("confidence").tolist()
    means = state.pop("familiar").float()
    if temperature <= 0 or not len(means) or means.shape[1:] != state["centre"].shape[1:]:
        raise ValueError("no calibration")
    return temperature, Confidence(means, least)


def _check_shapes(card: Card, state: dict[str, Tensor]) -> None:
    """Compare shapes on the meta device, so a header cannot ask for more than its file holds."""
    with torch.device("meta"):
        outline = build_model(card.spec.update(UNTRAINED), card.names).state_dict()
    if not holds_backbone(card.spec):
        outline = {name: x for name, x in outline.items() if not name.startswith("backbone.")}
    expected = {name: tensor.shape for name, tensor in outline.items()}
    stored = {name: tensor.shape for name, tensor in state.items()}
    if expected != stored or not (state["scale"] > 0).all():
        raise ValueError("the tensors are not those that the header describes")


def _crops_beside(file: Path, card: Card) -> Tensor | None:
    """Read the crops beside a model's file. Their key is its digest, so another's never show."""
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.torch.load_file(crops_file(file)).get(card.weights)
    return None


def _shipped(name: str) -> Path:
    """Find a shipped head by its own name, or by that of the recipe whose default it is."""
    homes = (shipped_dir(), project_dir())
    files = {file.stem: file for home in homes for file in home.glob("results/heads/*.safetensors")}
    wanted = recipe(name).default_head if name in names() else name
    if wanted not in files:
        raise MissingWeightsError(
            f"There is no model file or shipped model named {name!r}. The shipped ones are: "
            f"{', '.join(sorted(files)) or 'none'}."
        )
    return files[wanted]
