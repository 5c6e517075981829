"""A trained network, with what is needed to feed it and to read its answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import cctlib  # for the calls that lead up, to the pictures and to the application
from cctlib.data.base import ImageSet
from cctlib.data.images import Levels, is_pixels
from cctlib.data.splits import Splits
from cctlib.data.transforms import Preprocessing, Transform, corners
from cctlib.errors import InputError
from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier
from cctlib.models.evidence import PlainOutput
from cctlib.models.output import SummedOutput
from cctlib.runs.model_file import Card, backbone_digest, holds_backbone, write
from cctlib.spec import Spec
from cctlib.training.build import Names
from cctlib.training.features import weights_digest
from cctlib.training.inference import frozen_pass
from cctlib.training.job import Job

if TYPE_CHECKING:
    import pandas as pd

Photo = Any  # whatever `cctlib.read_photo` takes
UNCROPPED = (
    "This model was trained on images cropped to the subject. If yours is not, pass "
    "box=(x, y, width, height)."
)
UNFAMILIAR = "This photo is unlike the training photos, so do not trust the answer."


class Confidence(NamedTuple):
    """Tells whether a photo is like those that a model was trained on."""

    means: Tensor  # (classes or more, dim): the summary tokens' mean directions
    least: float  # the cosine to the nearest of them, under which a photo is unfamiliar

    def nearness(self, summaries: Tensor) -> Tensor:
        return (F.normalize(summaries.cpu().float(), dim=1) @ self.means.T).amax(1)

    def unfamiliar(self, summaries: Tensor) -> Tensor:
        return self.nearness(summaries) < self.least


@dataclass(frozen=True)
class TrainedModel:
    """What `cctlib.load` and `cctlib.train` give. `network` is the `nn.Module`."""

    network: Classifier
    spec: Spec
    names: Names
    preprocessing: Preprocessing
    levels: Levels = field(default_factory=dict)  # for `read_photo`: its folder's black and white
    trained_on: tuple[str, ...] = field(default=(), repr=False)  # a digest of each image
    origin: dict[str, Any] = field(default_factory=dict, repr=False)  # what its folder was like
    confidence: Confidence | None = field(default=None, repr=False)
    crops: Tensor | None = field(default=None, repr=False)  # of training images, as one WebP file
    crops_inside: bool = False  # whether `save` puts those in the model's file
    temperature: float | None = None  # divides the logits; None if the model is not calibrated

    @torch.no_grad()
    def __call__(self, images: Tensor | Sequence[Photo]) -> Any:
        """Return the network's output for a list of photos, or for a batch of uint8 tensors."""
        return self.network(self.tokens(images))

    @torch.no_grad()
    def tokens(self, images: Tensor | Sequence[Photo]) -> Tokens:
        """Run the backbone. `network` takes the result in place of the images."""
        if not hasattr(images, "__len__") or isinstance(images, str) or is_pixels(images):
            images = [images]
        if not len(images):
            raise InputError("Pass a list of photos, or a batch of uint8 tensors.")
        transform = Transform(self.preprocessing)
        inputs = torch.stack([transform(self._pixels(x)) for x in images])
        return self.network.eval().tokens(inputs.to(self.network.centre.device))

    def _pixels(self, photo: Photo) -> Tensor:
        """Decode a photo. A tensor needs no decoding, and so nothing of the application."""
        return photo.cpu() if is_pixels(photo) else cctlib.read_photo(photo, self.levels)

    def serving(self, data: ImageSet, ids: Tensor) -> Job:
        """Make a job that serves these images to the network. `extract` has it use the cache."""
        return Job(self.spec, data, self.network, splits=Splits(ids, ids, ids))

    def probabilities(self, logits: Tensor) -> Tensor:
        """Turn logits into probabilities, by the model's temperature.

        A model with no temperature takes off what label smoothing hands to each class.
        """
        if self.temperature:
            return (logits / self.temperature).softmax(-1)
        earned = (logits.softmax(-1) - self.spec.train.smoothing / logits.shape[-1]).clamp(min=0)
        return earned / earned.sum(-1, keepdim=True)

    def votes(self, stream: str | None = None) -> "pd.DataFrame":
        """Tabulate what all the attention on a concept (row) adds to a class's logit (column).

        CT, the sealed CCT and the grounded model have such a table. A grounded model's rows are
        what a decision adds as it goes from 0 to 1, or else what a part adds if it is just like
        one class's typical part. Each row is less its mean, which no class gains by.
        """
        import pandas as pd

        tables = self.network.hooks.vote_tables()
        stream = stream or next(iter(tables), "")
        if stream not in tables:
            raise InputError(
                f"This model's streams are {[*tables]}, so it has no {stream!r} votes."
            )
        table = tables[stream]
        if table is None:
            raise InputError(
                "This stream's votes depend on the image, so there is no table. Read them from an "
                "explanation or an output's beta, or train cct-sealed."
            )
        rows: Any = self.names.of(stream)
        if len(table) > len(rows):
            rows = pd.MultiIndex.from_product([rows, self.names.classes], names=["part", "like"])
        centred = (table - table.mean(1, keepdim=True)).detach().cpu().numpy()
        return pd.DataFrame(centred, rows, self.names.classes)

    def explain(self, photo: Photo, box: Sequence[float] | None = None) -> Any:
        """Classify one photo, and say which concepts the model attends to, and where.

        Args:
            photo: a file's path, a PIL image, a NumPy array, or a uint8 tensor.
            box: x, y, width and height in pixels of the upright photo; only its inside is used.

        Returns:
            An `Explanation`.
        """
        image, corner = self.read(photo, box)
        notice = UNCROPPED if self.spec.data.crop_to_box and box is None else ""
        return self.explained(image, None, corner, notice)

    def read(self, photo: Photo, box: Sequence[float] | None) -> tuple[Tensor, tuple[int, int]]:
        """Return the photo's pixels inside the box, and the x and y at which they start."""
        image = self._pixels(photo)
        if box is None:
            return image, (0, 0)
        left, top, right, bottom = corners(box, *image.shape[1:])
        return image[:, top:bottom, left:right], (left, top)

    @torch.no_grad()
    def explained(
        self,
        image: Tensor,
        tokens: Tokens | None = None,
        corner: tuple[int, int] = (0, 0),
        notice: str = "",
    ) -> Any:
        """Explain a decoded image. Its `tokens` save a pass, unless the votes must be measured."""
        if tokens is None or self.spec.head.measured:
            device = self.network.centre.device
            inputs = Transform(self.preprocessing)(image)[None].to(device)
            with frozen_pass(device):
                tokens, output = self.network.eval().with_votes(inputs)
        else:
            output = self.network(tokens)
        names = self.names
        if isinstance(output, PlainOutput) and output.evidence:
            if output.concept_scores is None:
                units = (f"unit {n + 1}" for n in range(output.evidence.presence.shape[1]))
                names = names.model_copy(update={"global_concepts": (*units,)})
            output = output.summed()
        if not isinstance(output, SummedOutput):
            raise InputError(
                f"A {self.spec.model} model has no concepts to show. Explain a model that has "
                "some, or call this one on a list of images."
            )
        left, top, right, bottom = self.preprocessing.window(image)
        unfamiliar = bool(self.confidence.unfamiliar(tokens.summary)) if self.confidence else None
        plain = cctlib.Explanation(
            output,
            names,
            (tokens.patches.shape[1], tokens.patches.shape[2]),
            self.probabilities,
            model=self.spec.model,
            image=image[:, top:bottom, left:right],
            corner=(corner[0] + left, corner[1] + top),
            notice=f"{UNFAMILIAR} {notice}".strip() if unfamiliar else notice,
            temperature=self.temperature,
            unfamiliar=unfamiliar,
        )
        return self.network.hooks.explain(self, plain)

    def predict(
        self, *photos: Any, min_probability: float = 0, reasons: bool = True
    ) -> "pd.DataFrame":
        """Answer for these photos, and for each image in these folders; see `cctlib.predict`."""
        return cctlib.predict(self, *photos, min_probability=min_probability, reasons=reasons)

    def rename(self, old: str, new: str) -> "TrainedModel":
        """Return a copy with a part, concept, class or suspect renamed. `save` keeps it."""
        return cctlib.rename(self, old, new)

    def rules(self, data: Any = None, conditions: int = 4) -> "pd.DataFrame":
        """Find a short rule over the concepts for each class; see `cctlib.rules`."""
        return cctlib.rules(self, data, conditions)

    def export(self, file: str | Path, *, reasons: bool = True) -> Path:
        """Write the model, with its explanation, as one ONNX file; see `cctlib.export`."""
        return cctlib.export(self, file, reasons=reasons)

    def state(self) -> dict[str, Tensor]:
        state = self.network.learned_state(holds_backbone(self.spec))
        if self.crops is not None and self.crops_inside:
            state["crops"] = self.crops
        if self.confidence:
            means, least = self.confidence
            state["confidence"] = torch.tensor([self.temperature or 1, least], dtype=torch.float64)
            state["familiar"] = means.half()
        return state

    def save(self, file: str | Path) -> None:
        """Write the model as one safetensors file, which `cctlib.load` opens."""
        state = self.state()
        backbone = self.network.backbone
        card = Card(
            spec=self.spec,
            names=self.names,
            preprocessing=self.preprocessing,
            weights=weights_digest(state),
            own_pooling=backbone.own_pooling,
            revision=backbone.revision,
            backbone="" if holds_backbone(self.spec) else backbone_digest(backbone),
            levels=self.levels,
            trained_on=self.trained_on,
            origin=self.origin,
            temperature=self.temperature,
        )
        write(Path(file).expanduser(), card, state)
