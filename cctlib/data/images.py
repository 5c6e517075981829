"""Images of differing sizes, each of which is read only when it is asked for."""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

Levels = dict[str, tuple[float, float]]  # a folder's black and white, by kind of number


class Images(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Tensor:
        """Return an image as uint8 (3, height, width)."""

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def key(self, index: int) -> str:
        """Return a name for the image's cached features, which changes when its pixels do."""

    def size(self, index: int) -> tuple[int, int]:
        _, height, width = self[index].shape
        return height, width

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256("".join(map(self.key, range(len(self)))).encode()).digest()


def is_pixels(image: object) -> bool:
    return (
        isinstance(image, Tensor)
        and image.dtype == torch.uint8
        and image.ndim == 3
        and len(image) in (1, 3)
        and image.numel() > 0
    )
