"""Small crops of the training images that show each class's typical parts."""

import io
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, resized_crop, to_pil_image

from cctlib.training import Job

SIDE = 48  # pixels
BLANK = 255
LOOKED_AT = 200  # images of each class


@dataclass(frozen=True, eq=False)
class Crops:
    """All of a model's crops, side by side in one WebP image."""

    encoded: Tensor  # uint8
    shape: tuple[int, int, int]  # classes, parts, crops of each

    @cached_property
    def _sheet(self) -> Image.Image:
        return Image.open(io.BytesIO(self.encoded.numpy().tobytes()), formats=["WEBP"])

    def of(self, label: int, part: int) -> list[Tensor]:
        """The most typical first. There are none if the class's images never show the part."""
        _, parts, count = self.shape
        across = math.ceil(math.prod(self.shape) ** 0.5)
        tiles = []
        for rank in range(count):
            top, left = (SIDE * n for n in divmod((label * parts + part) * count + rank, across))
            tile = self._sheet.crop((left, top, left + SIDE, top + SIDE)).convert("RGB")
            tiles.append(pil_to_tensor(tile))
        return [tile for tile in tiles if tile.float().mean() < BLANK - 4]

    @classmethod
    def encode(cls, tiles: Tensor) -> "Crops":
        """From uint8 (classes, parts, crops, 3, SIDE, SIDE)."""
        flat = tiles.flatten(0, 2)
        across = math.ceil(len(flat) ** 0.5)
        flat = F.pad(flat, (0, 0, 0, 0, 0, 0, 0, across**2 - len(flat)), value=BLANK)
        sheet = flat.unflatten(0, (across, across)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        stream = io.BytesIO()
        to_pil_image(sheet).save(stream, "webp", quality=60)
        classes, parts, count = tiles.shape[:3]
        encoded = torch.frombuffer(bytearray(stream.getvalue()), dtype=torch.uint8)
        return cls(encoded, (classes, parts, count))


def middles(maps: Tensor) -> Tensor:
    """The number of the cell at each map's densest spot: (maps, rows, columns) -> (maps,)."""
    dense = maps.float()[:, None]
    reach = max(1, maps.shape[-1] // 8)
    for _ in range(3):
        dense = F.avg_pool2d(dense, 2 * reach + 1, 1, reach)
    return (dense[:, 0] * maps).flatten(1).argmax(1)


def crop_of(image: Tensor, mask: Tensor, size: int = SIDE) -> Tensor:
    """A square of the image round a region (rows, columns) of it."""
    height, width = image.shape[1:]
    rows, columns = mask.shape
    row, column = divmod(int(middles(mask[None])), columns)
    share = (1.15 * mask.float().mean().sqrt()).clamp(0.2, 0.8).item()
    side = max(1, min(round(share * (height * width) ** 0.5), height, width))
    left = min(max(round((column + 0.5) / columns * width - side / 2), 0), width - side)
    top = min(max(round((row + 0.5) / rows * height - side / 2), 0), height - side)
    return resized_crop(image, top, left, side, side, [size, size]).expand(3, -1, -1)


def typical_crops(job: Job, ids: Tensor) -> Tensor | None:
    """Of these images, the regions of each part that vote most for their own class, encoded."""
    head = job.spec.head
    if not (head.latent_concepts and head.crops):
        return None
    shape = (len(job.names.classes), head.latent_concepts, head.crops, 3, SIDE, SIDE)
    tiles = torch.full(shape, BLANK, dtype=torch.uint8)
    for label in range(len(tiles)):
        own = ids[job.data.labels[ids] == label][:LOOKED_AT]
        best: dict[int, list[tuple[float, int, Tensor]]] = defaultdict(list)
        waiting = iter(own.tolist())
        for output in job.outputs(own):
            votes = output.region_votes[..., label] - output.region_votes.mean(-1)
            for masks, parts, each in zip(output.masks, output.owners, votes, strict=True):
                index = next(waiting)
                for part in {*parts[masks.flatten(1).any(1)].tolist()} - {-1}:
                    vote, region = each.where(parts == part, -torch.inf).max(0)
                    best[part].append((-vote.item(), index, masks[region].cpu()))
        for part, found in best.items():
            for rank, (_, index, mask) in enumerate(sorted(found)[: head.crops]):
                image = job.data.image(index)
                left, top, right, bottom = job.preprocessing.window(image)
                tiles[label, part, rank] = crop_of(image[:, top:bottom, left:right], mask)
    return Crops.encode(tiles).encoded
