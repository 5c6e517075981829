"""Turns stored images into a backbone's input, and carries part locations along."""

from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from cctlib.data import warps
from cctlib.spec import Augmentation

WARPED = ("flip-rotate-reflect", "stretch-crop-flip")  # `geometry` only stretches; see `warps`


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]  # one value a channel
    std: tuple[float, ...]
    interpolation: str
    crop: float | None = None  # share of the short side in the centre crop; None stretches
    central: float = 1  # the share of each side that is kept after stretching

    @property
    def key(self) -> dict[str, Any]:
        """For the name of a feature cache, which a new option must leave as it is."""
        return {name: x for name, x in asdict(self).items() if (name, x) != ("central", 1)}

    def frame(self, height: int, width: int) -> tuple[int, int, int, int]:
        """What is kept of an image of that size: left, top, right, bottom."""
        if self.crop is None:
            left, top = (int(side * (1 - self.central) / 2) for side in (width, height))
            return left, top, width - left, height - top
        side = max(1, round(min(height, width) * self.size / int(self.size / self.crop)))
        left, top = (width - side) // 2, (height - side) // 2
        return left, top, left + side, top + side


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
                "resized-crop": [v2.RandomResizedCrop(size, warps.AREAS, interpolation=mode)],
                "flip-rotate": [stretch, flip, *rotate],
                "flip-rotate-reflect": [stretch],
                "crop-flip": [v2.Resize(larger, mode), v2.RandomCrop(size), flip],
                "stretch-crop-flip": [v2.Resize((larger, larger), mode)],
                "pad-flip": [stretch, v2.Lambda(_padded), v2.RandomCrop(size), flip],
            }[augment]
        )

    def __call__(self, images: Tensor) -> Tensor:
        """uint8 (..., channels, height, width) -> float (..., channels, size, size)."""
        return self.normalise(self.framed(images))

    def framed(self, images: Tensor) -> Tensor:
        """The geometry alone, so still uint8."""
        return self.geometry(images).as_subclass(Tensor)

    def with_parts(self, image: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """Transform one image and its parts (parts, 2), which are x, y in pixels.

        The parts come back as shares of the side, NaN if hidden or moved out of the frame.
        """
        image, shares = self.framed_with_parts(image, parts)
        return self.normalise(image), shares

    def framed_with_parts(self, image: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        height, width = image.shape[-2:]
        image, moved = self.geometry(tv_tensors.Image(image), _key_points(parts, (height, width)))
        return image.as_subclass(Tensor), _shares(parts, moved)

    def parts_alone(self, size: tuple[int, int], parts: Tensor) -> Tensor:
        """The same for the parts of an image of that height and width, which need not be read."""
        return _shares(parts, self.geometry(_key_points(parts, size)))

    def normalise(self, images: Tensor) -> Tensor:
        """From values of 0 to 255, with the channels that the backbone takes."""
        mean, std = self.preprocessing.mean, self.preprocessing.std
        if len(mean) != images.shape[-3]:
            grey = len(mean) == 1
            images = (v2.Grayscale() if grey else v2.RGB())(images)
        centred = (images / 255).sub_(_by_channel(tuple(mean), images.device))
        return centred.div_(_by_channel(tuple(std), images.device))


def _padded(value: Tensor) -> Tensor:
    """torchvision will not reflect points, which only have to move."""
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
