"""The report's photos: what the model looks at, its suspects, and single answers."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import resize, to_pil_image

from cctlib.data.base import NO_CONCEPT
from cctlib.explain.decision import Explanation
from cctlib.explain.reasons import GroundedExplanation
from cctlib.models.backbones import Tokens
from cctlib.own.listing import tidy
from cctlib.own.retouch import grown
from cctlib.own.suspects import framed, marked, photos_of
from cctlib.runs.crops import SEEN, cut, windows
from cctlib.runs.origin import Suspect
from cctlib.runs.saved import TrainedModel
from cctlib.training.job import Job

SIDE = 224  # pixels of a whole photo
CROP = 96
YELLOW = (240, 228, 66)
COLOURS = [YELLOW, (86, 180, 233), (230, 159, 0), (204, 121, 167), (0, 158, 115)]
LOOKED_AT = 12  # training photos of each class
MOST_CLASSES = 60


class Photo(NamedTuple):
    source: str
    file: str


class Reason(NamedTuple):
    name: str
    answer: str  # of a decision that is yes or no
    vote: float
    photos: list[Photo]
    colour: str = ""


def embedded(image: Tensor) -> str:
    stream = io.BytesIO()
    to_pil_image(image).save(stream, "jpeg", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def outlined(image: Tensor, inside: Tensor, colour: tuple[int, int, int] = YELLOW) -> Tensor:
    """With a dark edge, so that the line shows on any ground."""
    line = inside & grown(~inside, 1)
    image = image.masked_fill(grown(line, 1), 0)
    return torch.where(line, torch.tensor(colour, dtype=torch.uint8)[:, None, None], image)


def _region(shown: Explanation, name: str, side: int) -> Tensor:
    smooth = F.interpolate(shown.maps[name][None, None], (side, side), mode="bicubic")[0, 0]
    return smooth > smooth.max() / 2


def _answer(shown: Explanation, name: str) -> str:
    return shown.said(name).removeprefix(name) if isinstance(shown, GroundedExplanation) else ""


class Gallery:
    def __init__(self, job: Job, model: TrainedModel) -> None:
        self.job = job
        self.model = model

    def _named(self, index: int, image: Tensor) -> Photo:
        images: Any = self.job.data.images
        return Photo(embedded(image), tidy(str(images.file(index).relative_to(images.root))))

    def photo(self, index: int) -> Photo:
        return self._named(index, resize(framed(self.job, index), [SIDE, SIDE]))

    def explained(self, index: int) -> Explanation:
        (batch,) = self.job.in_order(torch.tensor([index]))
        tokens: Tokens = self.job.model.tokens(batch.inputs)
        return self.model.explained(self.job.data.image(index), tokens)

    def _crop(self, index: int, shown: Explanation, name: str) -> Photo:
        image = resize(shown.image, [SIDE, SIDE]).expand(3, -1, -1)
        if name not in shown.maps:
            return self._named(index, resize(image, [CROP, CROP]))
        place = shown.maps[name]
        window = windows(place[None] / place.max().clamp(min=1e-9))[0]
        window[2] = window[2].clamp(min=0.45)
        return self._named(index, cut(outlined(image, _region(shown, name, SIDE)), window, CROP))

    def looks(self) -> tuple[dict[str, list[Reason]], dict[str, list[Photo]]]:
        """Each class's largest mean votes, with crops; and each found part in many classes."""
        by_class = {}
        by_part: dict[str, list[Photo]] = defaultdict(list)
        classes = self.model.names.classes[:MOST_CLASSES]
        found = self.model.names.spatial_concepts if self.model.spec.head.latent_concepts else ()
        for label, title in enumerate(classes):
            ids = photos_of(self.job, label)[:LOOKED_AT].tolist()
            shown = [self._small(self.explained(index)) for index in ids]
            by_class[title] = [*islice(self._reasons(label, ids, shown), 3)]
            for name in found:
                having = [x for x in zip(ids, shown, strict=True) if x[1].maps[name].max() > SEEN]
                room = min(-(-8 // len(classes)), 8 - len(by_part[name]))
                by_part[name] += [self._crop(*pair, name) for pair in having[:room]]
        return by_class, by_part

    def _small(self, shown: Explanation) -> Explanation:
        return replace(shown, image=resize(shown.image, [SIDE, SIDE]))

    def _reasons(self, label: int, ids: list[int], shown: list[Explanation]) -> Iterator[Reason]:
        names = [name for stream in shown[0].output.streams for name in self.model.names.of(stream)]
        each = [torch.cat([*x.output.centred_contributions.values()], 1) for x in shown]
        votes = torch.cat(each)[..., label].cpu()
        for number in votes.mean(0).argsort(descending=True).tolist():
            name, mean = names[number], votes[:, number].mean().item()
            best = votes[:, number].argsort(descending=True, stable=True)[:3].tolist()
            if mean > 0 and name != NO_CONCEPT:
                crops = [self._crop(ids[n], shown[n], name) for n in best]
                yield Reason(name, _answer(shown[best[0]], name), mean, crops)

    def suspect(self, suspect: Suspect) -> list[Photo]:
        label = self.model.names.classes.index(suspect.class_name)
        having = islice(marked(self.job, suspect.detector, photos_of(self.job, label)), 6)
        return [self._named(x.index, outlined(x.image, grown(x.mask, 2))) for x in having]

    def decision(self, index: int) -> dict[str, Any]:
        """A grounded model's answer: the photo with its strongest places, and their votes."""
        shown = self._small(self.explained(index))
        assert isinstance(shown, GroundedExplanation)
        image = framed(self.job, index)
        reasons = []
        for (name, vote), colour in zip(shown.reasons.items(), COLOURS, strict=False):
            if shown.beliefs or shown.maps[name].max() > SEEN:
                image = outlined(image, _region(shown, name, image.shape[1]), colour)
                reasons.append(Reason(name, _answer(shown, name), vote, [], f"rgb{colour}"))
        rest = shown.margin - sum(each.vote for each in reasons)
        return {
            "shown": shown,
            "photo": self._named(index, image),
            "reasons": reasons,
            "rest": rest,
        }
