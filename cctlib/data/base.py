"""What every data set looks like to the rest of the library."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import Tensor

from cctlib.data.images import Images
from cctlib.errors import InputError
from cctlib.registry import DATASETS
from cctlib.spec import DataSpec

CLASS_LABELS = "Concept labels come from the class table and visible parts, not from each image."
NO_CONCEPT = "(no concept)"  # takes the attention that none of a user's concepts should get


@dataclass(frozen=True, eq=False)
class Parts:
    """Spatial concepts: which ones each image has, and where."""

    names: tuple[str, ...]
    present: Tensor  # (images, concepts), 0 or 1
    describes: Tensor  # (concepts, parts), 1 where the concept is about that part
    points: Tensor  # (images, parts, 2), x and y in pixels; NaN if hidden
    part_names: tuple[str, ...]

    def without(self, names: Sequence[str]) -> "Parts":
        kept = [n for n, name in enumerate(self.names) if name not in names]
        left = tuple(self.names[n] for n in kept)
        return replace(
            self, names=left, present=self.present[:, kept], describes=self.describes[kept]
        )

    def targets(self, ids: Tensor, points: Tensor, grid: tuple[int, int]) -> Tensor:
        """Mark each present concept on its parts' patches: (batch, patches, concepts).

        `points` (batch, parts, 2) are shares of the transformed image's side.
        """
        rows, columns = grid
        x, y = points.unbind(-1)
        cell = (y * rows).floor() * columns + (x * columns).floor()  # NaN matches no patch
        holds = cell[:, None] == torch.arange(rows * columns)[:, None]  # (batch, patches, parts)
        return (holds.float() @ self.describes.T).clamp(max=1) * self.present[ids, None]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A whole data set: its published training images, then its test images.

    An image's id is its position here.
    """

    name: str
    images: Tensor | Images  # (images, channels, height, width), uint8; see `image`
    labels: Tensor  # (images,)
    train_count: int
    class_names: tuple[str, ...]
    concept_names: tuple[str, ...]  # the global concepts
    concepts: Tensor  # (images, concepts), 0 or 1; a row of NaN is not annotated
    parts: Parts | None = None
    caveat: str = ""  # how this copy differs from the published data
    boxes: Tensor | None = None  # (images, 4): left, top, right, bottom; may overshoot
    concept_labels: Literal["image", "class"] = "image"  # "class": each image takes its class's
    crop: bool = False  # see `cropped`
    origin: "ImageSet | None" = None  # the set that this one is a view of; see `all_global`

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def cropped(self) -> "ImageSet":
        """The same data, whose `image`, `size` and `points` are of the inside of each box."""
        if self.boxes is None:
            raise InputError(f"{self.name} has no bounding boxes. Set crop_to_box to false.")
        return replace(self, crop=True)

    @cached_property
    def all_global(self) -> "ImageSet":
        """The same data, in which each spatial concept is one more global concept."""
        if self.parts is None:
            raise InputError(f"{self.name} has no spatial concepts. Set all_global to false.")
        return replace(
            self,
            concept_names=self.concept_names + self.parts.names,
            concepts=torch.cat([self.concepts, self.parts.present], 1),
            parts=None,
            origin=self,
        )

    @cached_property
    def independent(self) -> "ImageSet":
        """Like `all_global`, but each concept comes once, and `NO_CONCEPT` not at all."""
        source = self.origin or self
        marks = dict(zip(source.concept_names, source.concepts.T, strict=True))
        if source.parts:
            parts = source.parts.without([NO_CONCEPT])
            for name, present in zip(parts.names, parts.present.T, strict=True):
                marks[name] = marks.pop(name, present)  # those with places come last
            source = replace(source, parts=parts)
        marks.pop(NO_CONCEPT, None)
        concepts = torch.stack(list(marks.values()), 1) if marks else source.concepts
        return replace(
            source, concept_names=tuple(marks), concepts=concepts, parts=None, origin=source
        )

    def image(self, index: int) -> Tensor:
        """Return an image as uint8 (channels, height, width)."""
        image = self.images[index]
        if not self.crop:
            return image
        left, top, right, bottom = self._window(index, *image.shape[1:])
        return image[:, top:bottom, left:right]

    def size(self, index: int) -> tuple[int, int]:
        """Return the height and width of `image`, without decoding it."""
        stored = self.images
        height, width = stored.shape[2:] if isinstance(stored, Tensor) else stored.size(index)
        left, top, right, bottom = self._window(index, height, width)
        return bottom - top, right - left

    def points(self, index: int) -> Tensor:
        """Return where the parts are on `image`: (parts, 2), x and y in pixels; NaN if hidden."""
        assert self.located
        box = self._box(index)
        points = self.located.points[index]
        return points if box is None else points - box[:2]

    @property
    def located(self) -> Parts | None:
        """The concepts that have places, though `all_global` may have made them global."""
        return (self.origin or self).parts

    @property
    def pointed(self) -> tuple[str, ...]:
        """The `independent` concepts that an explanation also lists as spatial ones."""
        return ()

    def _window(self, index: int, height: int, width: int) -> tuple[int, int, int, int]:
        box = self._box(index)
        if box is None:
            return 0, 0, width, height
        left, top, right, bottom = box.tolist()
        if left >= min(right, width) or top >= min(bottom, height):
            raise InputError(
                f"The box of image {index} of {self.name} lies outside its {width} x {height} px. "
                "If the images were resized, resize the boxes and part locations too."
            )
        return left, top, min(right, width), min(bottom, height)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label or annotation, and with the order of the images."""
        if self.origin is not None:
            return self.origin.fingerprint
        images = self.images if isinstance(self.images, Tensor) else self.images.fingerprint
        parts = [self.parts.present, self.parts.describes, self.parts.points] if self.parts else []
        count = torch.tensor([self.train_count])
        return content_digest(images, self.labels, self.concepts, count, *parts, self.boxes)

    def image_key(self, index: int) -> str:
        """Return a name that changes with what `image` returns, and not with the labels."""
        stored = self.images
        image = stored[index] if isinstance(stored, Tensor) else stored.key(index).encode()
        return content_digest(image, self._box(index))

    def _box(self, index: int) -> Tensor | None:
        """Return the box that the image is cropped to, if it is."""
        return self.boxes[index] if self.crop and self.boxes is not None else None

    def unseen_by(self, model: Any) -> tuple[Self, Tensor]:
        """Return the data as a trained model reads it, and the test images that are new to it."""
        return self, torch.arange(self.train_count, len(self))

    @cached_property
    def class_of_concept(self) -> Tensor | None:
        """Each global concept's class, if every one occurs in a single class of training images."""
        train = slice(self.train_count)
        return class_of_concept(self.concepts[train], self.labels[train], len(self.class_names))


def data_for(spec: DataSpec, data: ImageSet | None = None) -> ImageSet:
    """Return the data as a run sees it. `data` stands in for the set that the spec names."""
    data = DATASETS.named(spec.name)(spec) if data is None else data
    data = data.cropped if spec.crop_to_box else data
    return data.all_global if spec.all_global and not data.origin else data


def class_of_concept(concepts: Tensor, labels: Tensor, classes: int) -> Tensor | None:
    """Return each concept's class, or None unless the concepts nest in several classes."""
    marks = concepts.nan_to_num()
    seen = marks.new_zeros(classes, marks.shape[1]).index_add(0, labels, marks) > 0
    one_class_each = (seen.sum(0) == 1).all()
    several_classes = seen.any(1).sum() > 1
    return seen.byte().argmax(0) if one_class_each and several_classes else None


def content_digest(*contents: Tensor | bytes | None) -> str:
    sha = hashlib.sha256()
    for content in contents:
        if isinstance(content, Tensor):
            sha.update(content.contiguous().flatten().numpy().data)
        elif content:
            sha.update(content)
    return sha.hexdigest()[:16]
