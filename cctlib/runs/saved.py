"""A trained model as one safetensors file, with its spec, names and preprocessing in the header."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
import torch
from torch import Tensor

import cctlib
from cctlib.data.levels import Levels
from cctlib.data.photos import Photo, as_pixels, corners, is_pixels
from cctlib.data.transforms import Preprocessing, Transform
from cctlib.errors import InputError, MissingWeightsError
from cctlib.files import project_dir, shipped_dir, write_bytes
from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier, Output
from cctlib.models.grounded import GroundedHead
from cctlib.models.grounded_output import GroundedOutput
from cctlib.models.head import ConceptHead
from cctlib.models.output import HeadOutput
from cctlib.runs import recipe
from cctlib.runs.confidence import Confidence
from cctlib.runs.crops import Crops
from cctlib.runs.origin import Origin, renamed
from cctlib.runs.record import read_versioned
from cctlib.spec import Spec, Strict
from cctlib.training.build import Names, build_model
from cctlib.training.features import weights_digest

if TYPE_CHECKING:
    import pandas as pd

LARGE = 4096  # numbers in a tensor that `halve` rounds
FORMAT = 1
UNCROPPED = (
    "This model was trained on images cropped to the subject. If yours is not, pass "
    "box=(x, y, width, height)."
)
UNFAMILIAR = "This photo is unlike the training photos, so do not trust the answer."


class Card(Strict):
    format: int = FORMAT
    spec: Spec
    names: Names
    preprocessing: Preprocessing
    weights: str  # digest of the tensors
    halved: str = ""  # their digest as stored, if the large ones were rounded to float16
    own_pooling: bool = False  # see `Backbone`; a head keeps the summary that it was trained on
    levels: Levels = {}  # this and the next: see `TrainedModel`
    trained_on: tuple[str, ...] = ()
    origin: Origin = Origin()


@dataclass(frozen=True)
class TrainedModel:
    """A network in evaluation mode, and what is needed to feed it and to read its answers."""

    network: Classifier
    spec: Spec
    names: Names
    preprocessing: Preprocessing
    levels: Levels = field(default_factory=dict)  # for `as_pixels`: its folder's black and white
    trained_on: tuple[str, ...] = field(default=(), repr=False)  # see `ImageFiles.contents`
    crops: Crops | None = field(default=None, repr=False, kw_only=True)
    confidence: Confidence | None = field(default=None, repr=False, kw_only=True)
    origin: Origin = field(default_factory=Origin, repr=False, kw_only=True)

    @torch.no_grad()
    def __call__(self, images: Tensor | Sequence[Tensor]) -> Output:
        """Classify and explain uint8 images, each (channels, height, width), of any size."""
        if not len(images) or not all(map(is_pixels, images)):
            raise InputError(
                "Pass a list or batch of uint8 tensors, each (1 or 3, height, width), as "
                "torchvision.io.decode_image(path, 'RGB') gives."
            )
        return self.network(self.tokens(images))

    def concepts(self, images: Tensor | Sequence[Tensor]) -> HeadOutput | GroundedOutput:
        """The same, from a model that must have concepts."""
        return _with_concepts(self(images))

    def votes(self, stream: str | None = None) -> "pd.DataFrame":
        """What all the attention on a concept (a row) adds to each class's logit (a column).

        CT and the sealed CCT have such a table; CT's heads are added up, as if they attended alike.
        A grounded model's rows are what a decision adds as it goes from 0 to 1, or else what a
        part adds if it is just like one class's typical part. Each row is less its mean, which no
        class gains by.
        """
        import pandas as pd

        head = self.network.head
        streams = list(head.streams) if isinstance(head, ConceptHead | GroundedHead) else []
        stream = stream or next(iter(streams), "")
        if stream not in streams:
            raise InputError(f"This model's streams are {streams}, so it has no {stream!r} votes.")
        rows: Any = self.names.of(stream)
        if isinstance(head, GroundedHead):
            table = head.table
            if head.decisions is None:
                rows = pd.MultiIndex.from_product(
                    [rows, self.names.classes], names=["part", "like"]
                )
        elif head.stream(stream).votes is None:
            raise InputError(
                "This stream's votes depend on the image, so there is no table. Read them from an "
                "output's beta, or train cct-sealed."
            )
        else:
            table = head.stream(stream).votes.sum(0)
        centred = (table - table.mean(1, keepdim=True)).detach().cpu().numpy()
        return pd.DataFrame(centred, rows, self.names.classes)

    @torch.no_grad()
    def explain(self, photo: Photo, box: Sequence[float] | None = None) -> "cctlib.Explanation":
        """Classify one photo, and say which concepts the model attends to, and where.

        Args:
            photo: a file's path, a PIL image, or a uint8 tensor (1 or 3, height, width).
            box: x, y, width and height in pixels of the upright photo; only its inside is used.
        """
        image = as_pixels(photo, self.levels)
        left = top = 0
        if box is not None:
            left, top, right, bottom = corners(box, *image.shape[1:])
            image = image[:, top:bottom, left:right]
        notice = UNCROPPED if self.spec.data.crop_to_box and box is None else ""
        return self.explained(image, self.tokens([image]), (left, top), notice)

    @torch.no_grad()
    def explained(
        self, image: Tensor, tokens: Tokens, corner: tuple[int, int] = (0, 0), notice: str = ""
    ) -> "cctlib.Explanation":
        """`explain`, for an image whose tokens are at hand."""
        x0, y0, x1, y1 = self.preprocessing.frame(*image.shape[1:])
        rows, columns = tokens.patches.shape[1:3]
        kind: Any = cctlib.Explanation
        if isinstance(self.network.head, GroundedHead):
            kind = partial(cctlib.GroundedExplanation, crops=self.crops)
        confidence = self.confidence
        unfamiliar = bool(confidence.unfamiliar(tokens.summary)) if confidence else None
        return kind(
            _with_concepts(self.network(tokens)),
            self.names,
            (rows // 2 if self.spec.head.isolate else rows, columns),
            self.spec.train.smoothing,
            model=self.spec.model,
            image=image[:, y0:y1, x0:x1],
            corner=(corner[0] + x0, corner[1] + y0),
            notice=f"{UNFAMILIAR} {notice}".strip() if unfamiliar else notice,
            temperature=confidence.temperature if confidence else None,
            unfamiliar=unfamiliar,
        )

    def predict(self, *paths: str | Path) -> "pd.DataFrame":
        """A row for each image in these files and folders; see `cctlib.predict`."""
        return cctlib.predict(self, *paths)

    def rename(self, old: str, new: str) -> "TrainedModel":
        """A copy in which a part, concept, class or suspect has another name. `save` keeps it."""
        names, origin = renamed(self.names, self.origin, old, new)
        return replace(self, names=names, origin=origin)

    @torch.no_grad()
    def tokens(self, images: Tensor | Sequence[Tensor]) -> Tokens:
        """The backbone's part, which `network` takes in place of the images."""
        inputs = torch.stack([*map(Transform(self.preprocessing), images)])
        return self.network.eval().tokens(inputs.to(self.network.centre.device))

    def state(self) -> dict[str, Tensor]:
        crops = {"crops": self.crops.encoded} if self.crops else {}
        confidence = self.confidence.state() if self.confidence else {}
        return self.network.learned_state(_holds_backbone(self.spec)) | crops | confidence

    def save(self, file: str | Path) -> None:
        state = self.state()
        card = Card(
            spec=self.spec,
            names=self.names,
            preprocessing=self.preprocessing,
            weights=weights_digest(state),
            own_pooling=self.network.backbone.own_pooling,
            levels=self.levels,
            trained_on=self.trained_on,
            origin=self.origin,
        )
        _write(Path(file).expanduser(), card, state)


def _with_concepts(output: Output) -> Any:
    if not isinstance(output, HeadOutput | GroundedOutput):
        raise InputError(
            "A linear model has no concepts to show, and a rival no attention. Explain with a CT "
            "or a CCT, or call this model on a list of images."
        )
    return output


def _holds_backbone(spec: Spec) -> bool:
    """Only a frozen backbone that can be fetched by name is left out of the file."""
    return spec.backbone.finetune != "none" or spec.backbone.weights != "pretrained"


def _damaged(file: Path) -> InputError:
    return InputError(
        f"{file} is damaged, or is not a model saved by cctlib. Copy it again; or delete it, and "
        "train again."
    )


def read_card(file: Path) -> Card:
    try:
        with safetensors.safe_open(file, "pt") as stored:
            text = (stored.metadata() or {})["cctlib"]
        return Card.parse(read_versioned(text, FORMAT, file), f"the model {file}")
    except (KeyError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise _damaged(file) from error


def read_whole(file: Path) -> tuple[Card, dict[str, Tensor]]:
    """A model's card, and its tensors once they are known to be sound."""
    card = read_card(file)
    state = safetensors.torch.load_file(file)
    if weights_digest(state) != (card.halved or card.weights):
        raise _damaged(file)
    return card, state


def halve(file: Path) -> None:
    """Round a saved model's large tensors to float16. It stays tied to its record."""
    card, state = read_whole(file)
    if not card.halved:
        large = (name for name, x in state.items() if x.is_floating_point() and x.numel() >= LARGE)
        state |= {name: state[name].half() for name in large}
        _write(file, card.model_copy(update={"halved": weights_digest(state)}), state)


def _write(file: Path, card: Card, state: dict[str, Tensor]) -> None:
    write_bytes(file, safetensors.torch.save(state, {"cctlib": card.model_dump_json()}))


def _shipped(name: str) -> Path:
    homes = (shipped_dir(), project_dir())
    files = {file.stem: file for home in homes for file in home.glob("results/heads/*.safetensors")}
    wanted = recipe.recipe(name).default_head if name in recipe.names() else name
    if wanted not in files:
        raise MissingWeightsError(
            f"There is no model file or shipped model named {name!r}. The shipped ones are: "
            f"{', '.join(sorted(files)) or 'none'}."
        )
    return files[wanted]


def load(model: str | Path) -> TrainedModel:
    """Open a model's file; or if there is none, a shipped model, such as "cub" or "mnist-ct"."""
    file = Path(model).expanduser()
    if not file.is_file():
        file = _shipped(str(model))
    card, state = read_whole(file)
    whole = _holds_backbone(card.spec)
    spec = card.spec.update({"backbone": {"weights": "untrained"}}) if whole else card.spec
    network = build_model(spec, card.names).eval()
    confidence = Confidence.taken_from(state)
    crops = None
    if "crops" in state:
        counts = (len(card.names.classes), spec.head.latent_concepts, spec.head.crops)
        crops = Crops(state.pop("crops"), counts)
    if network.learned_state(whole).keys() != state.keys():
        raise _damaged(file)
    network.load_state_dict(state, strict=False)
    network.backbone.own_pooling = card.own_pooling
    return TrainedModel(
        network,
        card.spec,
        card.names,
        card.preprocessing,
        card.levels,
        card.trained_on,
        crops=crops,
        confidence=confidence,
        origin=card.origin,
    )
