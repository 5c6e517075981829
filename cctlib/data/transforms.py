"""Turns stored images into a backbone's input, and carries part locations along."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from cctlib.spec import Augmentation


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]  # one value a channel
    std: tuple[float, ...]
    interpolation: str
    crop: float | None = None  # share of the short side in the centre crop; None stretches


class Transform:
    """Preprocessing, after one of the recipes' augmentations if any."""

    def __init__(self, preprocessing: Preprocessing, augment: Augmentation = "none") -> None:
        self.preprocessing = preprocessing
        size, crop = preprocessing.size, preprocessing.crop
        mode = v2.InterpolationMode(preprocessing.interpolation)
        stretch, flip = v2.Resize((size, size), mode), v2.RandomHorizontalFlip()
        centre = [v2.Resize(int(size / crop), mode), v2.CenterCrop(size)] if crop else [stretch]
        self.geometry = v2.Compose(
            {
                "none": centre,
                "resized-crop": [v2.RandomResizedCrop(size, (0.05, 1), interpolation=mode)],
                "flip-rotate": [stretch, flip, v2.RandomRotation(30)],
                "crop-flip": [v2.Resize(size * 256 // 224, mode), v2.RandomCrop(size), flip],
            }[augment]
        )

    def __call__(self, images: Tensor) -> Tensor:
        """uint8 (..., channels, height, width) -> float (..., channels, size, size)."""
        return self._normalise(self.geometry(images))

    def with_parts(self, image: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """Transform one image and its parts (parts, 2), which are x, y in pixels.

        The parts come back as shares of the side, NaN if hidden or moved out of the frame.
        """
        # torchvision flips points as pixel indices, x -> width - 1 - x, and scales them as
        # lengths, so they land within a pixel of the truth.
        points = tv_tensors.KeyPoints(parts.nan_to_num(), canvas_size=image.shape[-2:])
        image, points = self.geometry(tv_tensors.Image(image), points)
        moved = points.as_subclass(Tensor) / self.preprocessing.size
        gone = (parts.isnan() | (moved < 0) | (moved >= 1)).any(-1, keepdim=True)
        return self._normalise(image.as_subclass(Tensor)), moved.masked_fill(gone, torch.nan)

    def _normalise(self, images: Tensor) -> Tensor:
        mean, std = self.preprocessing.mean, self.preprocessing.std
        if len(mean) != images.shape[-3]:
            grey = len(mean) == 1
            images = (v2.Grayscale() if grey else v2.RGB())(images)
        return v2.functional.normalize(images / 255, list(mean), list(std))
