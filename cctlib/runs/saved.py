"""A trained model as one safetensors file, with its spec, names and preprocessing in the header."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from cctlib.data.transforms import Preprocessing, Transform
from cctlib.errors import InputError, MissingWeightsError
from cctlib.files import project_dir, write_bytes
from cctlib.models.classifier import Classifier, Output
from cctlib.runs.record import read_versioned
from cctlib.spec import Spec, Strict
from cctlib.training.build import Names, build_model
from cctlib.training.features import weights_digest

FORMAT = 1


class Card(Strict):
    format: int = FORMAT
    spec: Spec
    names: Names
    preprocessing: Preprocessing
    weights: str  # digest of the tensors


@dataclass(frozen=True)
class TrainedModel:
    """A network in evaluation mode, and what is needed to feed it and to read its answers."""

    network: Classifier
    spec: Spec
    names: Names
    preprocessing: Preprocessing

    @torch.no_grad()
    def __call__(self, images: Tensor | Sequence[Tensor]) -> Output:
        """Classify and explain uint8 images, each (channels, height, width), of any size."""
        if not len(images) or any(
            not isinstance(image, Tensor)
            or image.dtype != torch.uint8
            or image.ndim != 3
            or len(image) not in (1, 3)
            for image in images
        ):
            raise InputError(
                "Pass a list or batch of uint8 tensors, each (1 or 3, height, width), as "
                "torchvision.io.decode_image(path, 'RGB') gives."
            )
        inputs = torch.stack([*map(Transform(self.preprocessing), images)])
        return self.network.eval()(inputs.to(self.network.centre.device))

    def state(self) -> dict[str, Tensor]:
        return self.network.learned_state(_holds_backbone(self.spec))

    def save(self, file: str | Path) -> None:
        state = self.state()
        card = Card(
            spec=self.spec,
            names=self.names,
            preprocessing=self.preprocessing,
            weights=weights_digest(state),
        )
        write_bytes(Path(file), safetensors.torch.save(state, {"cctlib": card.model_dump_json()}))


def _holds_backbone(spec: Spec) -> bool:
    """Only a frozen backbone that can be fetched by name is left out of the file."""
    return spec.backbone.finetune != "none" or spec.backbone.weights != "pretrained"


def _damaged(file: Path) -> InputError:
    return InputError(
        f"{file} is damaged, or is not a model saved by cctlib. Copy it or train it again."
    )


def read_card(file: Path) -> Card:
    try:
        with safetensors.safe_open(file, "pt") as stored:
            text = (stored.metadata() or {})["cctlib"]
        return Card.parse(read_versioned(text, FORMAT, file), f"the model {file}")
    except (KeyError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise _damaged(file) from error


def load(model: str | Path) -> TrainedModel:
    """Open a shipped model by its name, such as "cifar100-cct-sa", or any by its path."""
    shipped = {file.stem: file for file in project_dir().glob("results/heads/*.safetensors")}
    file = shipped.get(str(model), Path(model).expanduser())
    if not file.is_file():
        raise MissingWeightsError(
            f"There is no model file or shipped model named {str(model)!r}. The shipped ones are: "
            f"{', '.join(sorted(shipped)) or 'none'}."
        )
    card = read_card(file)
    state = safetensors.torch.load_file(file)
    if weights_digest(state) != card.weights:
        raise _damaged(file)
    whole = _holds_backbone(card.spec)
    spec = card.spec.update({"backbone": {"weights": "untrained"}}) if whole else card.spec
    network = build_model(spec, card.names).eval()
    if network.learned_state(whole).keys() != state.keys():
        raise _damaged(file)
    network.load_state_dict(state, strict=False)
    return TrainedModel(network, card.spec, card.names, card.preprocessing)
