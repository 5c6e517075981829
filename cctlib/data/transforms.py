"""Turns stored images into a backbone's input, and carries part locations along."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from cctlib.data.warps import AREAS
from cctlib.errors import InputError
from cctlib.spec import Augmentation

WARPED = ("flip-rotate-reflect", "stretch-crop-flip")  # `geometry` only stretches; see `warps`
PLAIN = 12  # levels by which a plain border's pixels may differ from its corner
SPECKS = 0.02  # the share of them that may differ more
Share = Annotated[float, Field(ge=0.05, le=1)]


@dataclass(frozen=True)
class Preprocessing:
    """The bounds are checked when a saved model is opened."""

    size: int
    mean: tuple[Annotated[float, Field(ge=0, le=1)], ...]  # one value a channel
    std: tuple[Annotated[float, Field(ge=0.01, le=1)], ...]
    interpolation: Annotated[str, Field(pattern="^(bilinear|bicubic|nearest)$")]
    crop: Annotated[float, Field(ge=0.05, le=2)] | None = None  # of the short side; None stretches
    central: Share = 1.0  # of each side, that is kept after stretching
    trim: bool = False  # this and the next: see `BackboneSpec`
    grey: bool = False

    def window(self, image: Tensor) -> tuple[int, int, int, int]:
        """Return what is kept of an image: left, top, right, bottom."""
        x0, y0, x1, y1 = self.inside(image)
        left, top, right, bottom = self.frame(y1 - y0, x1 - x0)
        return x0 + left, y0 + top, x0 + right, y0 + bottom

    def inside(self, image: Tensor) -> list[int]:
        """Return what trimming leaves of an image: left, top, right, bottom."""
        if self.trim:
            return inside_borders(image).tolist()
        height, width = image.shape[-2:]
        return [0, 0, width, height]

    def frame(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return what is kept of an image of that size: left, top, right, bottom."""
        if self.crop is None:
            left = int(width * (1 - self.central) / 2)
            top = int(height * (1 - self.central) / 2)
            return left, top, width - left, height - top
        side = max(1, round(min(height, width) * self.size / int(self.size / self.crop)))
        left = (width - side) // 2
        top = (height - side) // 2
        return left, top, left + side, top + side


def inside_borders(images: Tensor) -> Tensor:
    """Find the box inside the plain borders: uint8 (..., channels, height, width) -> (..., 4).

    A border is rows and columns of the corner's colour. Two are cut, as one may frame another.
    """
    height, width = images.shape[-2:]
    ys = torch.arange(height, device=images.device)
    xs = torch.arange(width, device=images.device)
    box = torch.stack([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1]).expand(*images.shape[:-3], 4)
    for _ in range(2):
        left, top, right, bottom = box.split(1, -1)
        corner = (top * width + left)[..., None].expand(*images.shape[:-2], 1)
        colour = images.flatten(-2).gather(-1, corner)[..., None].short()
        differs = ((images.short() - colour).abs() > PLAIN).any(-3)
        differs = differs & ((ys >= top) & (ys < bottom))[..., None]
        differs = differs & ((xs >= left) & (xs < right))[..., None, :]
        x0, x1 = span(differs.sum(-2, dtype=torch.int32) > SPECKS * (bottom - top))
        y0, y1 = span(differs.sum(-1, dtype=torch.int32) > SPECKS * (right - left))
        enough = (8 * (x1 - x0) > width) & (8 * (y1 - y0) > height)  # or it is plain throughout
        box = torch.where(enough[..., None], torch.stack([x0, y0, x1, y1], -1), box)
    return box


def span(flags: Tensor) -> tuple[Tensor, Tensor]:
    """Find where the first flag of the last axis starts, and where the last one ends."""
    places = torch.arange(flags.shape[-1], device=flags.device)
    first = torch.where(flags, places, places[-1]).amin(-1)
    last = (flags * places).amax(-1)
    return first, last + 1


class Transform:
    """Preprocessing, after one of the recipes' augmentations if any."""

    def __init__(self, preprocessing: Preprocessing, augment: Augmentation = "none") -> None:
        self.preprocessing = preprocessing
        size = preprocessing.size
        larger = size * 256 // 224
        mode = v2.InterpolationMode(preprocessing.interpolation)
        stretch = v2.Resize((size, size), mode)
        flip = v2.RandomHorizontalFlip()
        rotate = [v2.ToPILImage(), v2.RandomRotation(30), v2.ToImage()]  # Pillow is far the quicker
        if preprocessing.crop:
            resize = v2.Resize(int(size / preprocessing.crop), mode)
        else:
            resize = v2.Resize([round(size / preprocessing.central)] * 2, mode)
        self.geometry = v2.Compose(
            {
                "none": [resize, v2.CenterCrop(size)],
                "resized-crop": [v2.RandomResizedCrop(size, AREAS, interpolation=mode)],
                "flip-rotate": [stretch, flip, *rotate],
                "flip-rotate-reflect": [stretch],
                "crop-flip": [v2.Resize(larger, mode), v2.RandomCrop(size), flip],
                "stretch-crop-flip": [v2.Resize((larger, larger), mode)],
                "pad-flip": [stretch, v2.Lambda(_padded), v2.RandomCrop(size), flip],
            }[augment]
        )

    def __call__(self, images: Tensor) -> Tensor:
        """Turn uint8 (..., channels, height, width) into float (..., channels, size, size)."""
        return self.normalise(self.framed(images))

    def framed(self, images: Tensor) -> Tensor:
        """Apply the geometry alone, in uint8. Borders are trimmed from one image at a time."""
        left, top, right, bottom = self.preprocessing.inside(images)
        inside = self.greyed(images[..., top:bottom, left:right])
        return self.geometry(inside).as_subclass(Tensor)

    def greyed(self, images: Tensor) -> Tensor:
        """Remove the colours if that is asked for, and round as a grey file is rounded."""
        if not self.preprocessing.grey or images.shape[-3] == 1:
            return images
        luma = _by_channel((0.299, 0.587, 0.114), images.device)
        shades = (images * luma).sum(-3, keepdim=True)
        return shades.round().byte().expand_as(images)

    def with_parts(self, image: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """Apply `framed` to one image and its parts (parts, 2), which are x, y in pixels.

        The parts come back as shares of the side, NaN if hidden or moved out of the frame.
        """
        left, top, right, bottom = self.preprocessing.inside(image)
        points = _key_points(parts - parts.new_tensor([left, top]), (bottom - top, right - left))
        inside = tv_tensors.Image(self.greyed(image[:, top:bottom, left:right]))
        image, moved = self.geometry(inside, points)
        return image.as_subclass(Tensor), _shares(parts, moved)

    def parts_alone(self, size: tuple[int, int], parts: Tensor) -> Tensor:
        """Move the parts of an image of that height and width, which need not be read."""
        return _shares(parts, self.geometry(_key_points(parts, size)))

    def normalise(self, images: Tensor) -> Tensor:
        """Normalise values of 0 to 255, and give them the channels that the backbone takes."""
        mean = self.preprocessing.mean
        std = self.preprocessing.std
        if len(mean) != images.shape[-3]:
            images = v2.functional.rgb_to_grayscale(images, len(mean))
        centred = (images / 255).sub_(_by_channel(tuple(mean), images.device))
        return centred.div_(_by_channel(tuple(std), images.device))


def _padded(value: Tensor) -> Tensor:
    """Pad by reflection. torchvision will not reflect points, which only have to move."""
    mode = "constant" if isinstance(value, tv_tensors.KeyPoints) else "reflect"
    return v2.functional.pad(value, [4], padding_mode=mode)


@cache  # copying them to a GPU at every step would wait for it
def _by_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)[:, None, None]


def _shares(parts: Tensor, moved: tv_tensors.KeyPoints) -> Tensor:
    shares = moved.as_subclass(Tensor) / moved.canvas_size[0]
    gone = (parts.isnan() | (shares < 0) | (shares >= 1)).any(-1, keepdim=True)
    return shares.masked_fill(gone, torch.nan)


def _key_points(parts: Tensor, size: tuple[int, int]) -> tv_tensors.KeyPoints:
    # torchvision flips points as pixel indices, x -> width - 1 - x, and scales them as lengths,
    # so they land within a pixel of the truth.
    return tv_tensors.KeyPoints(parts.nan_to_num(), canvas_size=size)


def corners(box: Sequence[float], height: int, width: int) -> tuple[int, int, int, int]:
    """Turn x, y, width and height into left, top, right and bottom, cut to the image."""
    try:
        x, y, wide, high = map(float, box)
        left = max(math.floor(x), 0)
        top = max(math.floor(y), 0)
        right = min(math.ceil(x + wide), width)
        bottom = min(math.ceil(y + high), height)
        if min(wide, high, right - left, bottom - top) > 0:
            return left, top, right, bottom
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"The box {box!r} covers none of the {width} x {height} px photo. Give x, y, width and "
        "height in pixels."
    )
