"""The report's photos: what the model looks at, its suspects, and single answers."""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize, to_pil_image

from cctapp.grounded.crops import crop_of
from cctapp.grounded.explanation import GroundedExplanation
from cctapp.grounded.output import SEEN
from cctapp.grounded.regions import in_pixels
from cctapp.origin import Suspect
from cctapp.reading.words import tidy
from cctapp.shortcuts.suspects import framed, marked, photos_of
from cctlib.data import NO_CONCEPT
from cctlib.data.splits import sample
from cctlib.explain import Explanation
from cctlib.explain.occlusion import Occlusion
from cctlib.models.foreground import grown
from cctlib.models.regions import resized
from cctlib.runs import TrainedModel
from cctlib.training import Job

SIDE = 224  # pixels of a whole photo
CROP = 96
YELLOW = (240, 228, 66)
COLOURS = [YELLOW, (86, 180, 233), (230, 159, 0), (204, 121, 167), (0, 158, 115)]
LOOKED_AT = 48  # training photos that are explained, if that leaves each class three
MOST_CLASSES = 60
PART_CROPS = 8


class Photo(NamedTuple):
    source: str  # empty if the report holds no photos
    file: str


class Reason(NamedTuple):
    name: str
    answer: str  # of a decision that is yes or no
    vote: float
    photos: list[Photo]
    colour: str = ""


def outlined(image: Tensor, mask: Tensor, colour: tuple[int, int, int] = YELLOW) -> Tensor:
    """Draw the mask's outline, with a dark edge so that it shows on any ground."""
    inside = in_pixels(mask[None, None], (image.shape[1], image.shape[2]))[0, 0]
    outside = torch.nn.functional.pad(~inside, (1, 1, 1, 1), value=True)
    line = inside & grown(outside, 1)[1:-1, 1:-1]
    image = image.masked_fill(grown(line, 1), 0)
    return torch.where(line, torch.tensor(colour, dtype=torch.uint8)[:, None, None], image)


def _region(shown: Any, name: str) -> Tensor:
    """Return a concept's mask. For a kind of window, it is the window that votes most."""
    if getattr(shown, "regions", "") == "windows" and not shown.beliefs:
        own = shown.output.owners[0].cpu() == shown.concept_names.index(name)
        return shown.output.masks[0, shown.region_reasons.where(own, -torch.inf).argmax()].cpu()
    return shown.maps[name] > shown.maps[name].max() / 2


def _answer(shown: Explanation, name: str) -> str:
    return shown.said(name).removeprefix(name) if isinstance(shown, GroundedExplanation) else ""


class Gallery:
    def __init__(self, job: Job, model: TrainedModel) -> None:
        self.job = job
        self.model = model
        self.shows_photos = bool(model.spec.head.crops)
        self.classes = model.names.classes[:MOST_CLASSES]
        self.per_class = max(3, min(12, LOOKED_AT // len(self.classes)))

    def _named(self, index: int, image: Tensor) -> Photo:
        name = tidy(self.job.data.images.name(index))  # type: ignore[union-attr]
        if not self.shows_photos:
            return Photo("", name)
        stream = io.BytesIO()
        to_pil_image(image).save(stream, "jpeg", quality=80)
        return Photo(f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}", name)

    def _whole(self, index: int) -> Tensor:
        return resize(framed(self.job, index), [SIDE, SIDE])

    def photo(self, index: int) -> Photo:
        return self._named(index, self._whole(index))

    def explained(self, index: int) -> Any:
        batches = replace(self.job.batches, needs_patches=True)
        (batch,) = batches.in_order(torch.tensor([index]), 1, self.job.device)
        tokens = self.job.model.tokens(batch.inputs)
        shown = self.model.explained(self.job.data.image(index), tokens)
        large = min(shown.image.shape[1:]) > SIDE
        return replace(shown, image=resize(shown.image, SIDE)) if large else shown

    def _crop(self, index: int, shown: Explanation, name: str) -> Photo:
        image = resize(shown.image, [SIDE, SIDE]).expand(3, -1, -1)
        if name not in shown.maps:
            return self._named(index, resize(image, [CROP, CROP]))
        mask = _region(shown, name)
        return self._named(
            index, crop_of(outlined(image, mask), grown(mask, len(mask) // 12), CROP)
        )

    def looks(self) -> tuple[dict[str, list[Reason]], dict[str, list[Photo]]]:
        """Return each class's largest mean votes, with crops; and crops of each found part."""
        by_class = {}
        by_part: dict[str, list[Photo]] = defaultdict(list)
        found = self.model.names.spatial_concepts if self.model.spec.head.latent_concepts else ()
        for label, title in enumerate(self.classes):
            ids = sample(photos_of(self.job, label), self.per_class).tolist()
            shown = [*map(self.explained, ids)]
            by_class[title] = [*islice(self._reasons(label, ids, shown), 3)]
            for name in (x for x in found if x in shown[0].maps):
                having = [x for x in zip(ids, shown, strict=True) if x[1].maps[name].max() > SEEN]
                room = min(
                    math.ceil(PART_CROPS / len(self.classes)), PART_CROPS - len(by_part[name])
                )
                by_part[name] += [self._crop(*pair, name) for pair in having[:room]]
        return by_class, by_part

    def _reasons(self, label: int, ids: list[int], shown: list[Explanation]) -> Iterator[Reason]:
        names = [name for stream in shown[0].output.streams for name in shown[0].names.of(stream)]
        each = [torch.cat([*x.output.centred_contributions.values()], 1) for x in shown]
        votes = torch.cat(each)[..., label].cpu()
        for number in votes.mean(0).argsort(descending=True).tolist():
            name, mean = names[number], votes[:, number].mean().item()
            best = votes[:, number].argsort(descending=True, stable=True)[:3].tolist()
            if mean > 0 and name != NO_CONCEPT:
                crops = [self._crop(ids[n], shown[n], name) for n in best if votes[n, number] > 0]
                yield Reason(name, _answer(shown[best[0]], name), mean, crops)

    def suspect(self, suspect: Suspect) -> list[Photo]:
        ids = photos_of(self.job, self.model.names.classes.index(suspect.class_name))
        if not suspect.detector:
            return [*map(self.photo, ids[:6].tolist())]
        having = islice(marked(self.job, suspect.detector, ids), 6)
        return [
            self._named(x.index, outlined(resize(x.image, [SIDE, SIDE]), grown(x.mask, 2)))
            for x in having
        ]

    def decision(self, index: int, shown: GroundedExplanation) -> dict[str, Any]:
        """Return a grounded model's answer: its strongest regions on the photo, and their votes."""
        image = self._whole(index)
        reasons = []
        for row, colour in zip(shown.strongest_regions, COLOURS, strict=False):
            image = outlined(image, row.mask, colour)
            answer = _answer(shown, row.name) if shown.beliefs else ""
            reasons.append(Reason(row.name, answer, row.vote, [], f"rgb{colour}"))
        rest = shown.margin - sum(each.vote for each in reasons)
        photo = self._named(index, image)
        return {"shown": shown, "photo": photo, "reasons": reasons, "rest": rest}

    def hidden(self, ids: Tensor, found: Occlusion) -> Iterator[list[tuple[Photo, str, float]]]:
        """Yield a few photos, whole and with a region hidden, and the margin that is left."""
        for n in sample(torch.arange(len(ids)), 3).tolist():
            index = int(ids[n])
            image, margin = self._whole(index), float(found.margin[n])
            wanted = self.model.preprocessing
            mean, std = torch.tensor([wanted.mean, wanted.std])[..., None, None]
            fill = resize(255 * (mean + std * found.fill[n]), [SIDE, SIDE]).clamp(0, 255).byte()
            row = [(self._named(index, image), "Nothing", margin)]
            for title, mask, loss in (
                ("The top region", found.top[n], found.top_loss[n]),
                ("A random region", found.random[n], found.random_loss[n]),
            ):
                covered = torch.where(resized(mask[None, None], (SIDE, SIDE))[0], fill, image)
                row.append((self._named(index, covered), title, margin - float(loss)))
            yield row
