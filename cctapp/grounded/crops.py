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
from torchvision.transforms.v2.functional import pil_to_tensor, resize, to_pil_image

from cctlib.training import Job

SIDE = 48  # pixels
BLANK = 255
SMALLEST = 0.2  # share of the photo's side that a crop shows


@dataclass(frozen=True, eq=False)
class Crops:
    """All of a model's crops, side by side in one WebP image."""

    encoded: Tensor  # uint8
    shape: tuple[int, int, int]  # classes, parts, crops of each

    @cached_property
    def _sheet(self) -> Image.Image:
        return Image.open(io.BytesIO(self.encoded.numpy().tobytes()), formats=["WEBP"])

    def of(self, label: int, part: int) -> list[Tensor]:
        """Return the crops, most typical first; none if the class never shows the part."""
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
        """Pack uint8 (classes, parts, crops, 3, SIDE, SIDE)."""
        flat = tiles.flatten(0, 2)
        across = math.ceil(len(flat) ** 0.5)
        flat = F.pad(flat, (0, 0, 0, 0, 0, 0, 0, across**2 - len(flat)), value=BLANK)
        sheet = flat.unflatten(0, (across, across)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        stream = io.BytesIO()
        to_pil_image(sheet).save(stream, "webp", quality=60)
        classes, parts, count = tiles.shape[:3]
        encoded = torch.frombuffer(bytearray(stream.getvalue()), dtype=torch.uint8)
        return cls(encoded, (classes, parts, count))


def box_of(mask: Tensor, height: int, width: int) -> tuple[int, int, int, int]:
    """Map a region (rows, columns) to a box of the photo's pixels: left, top, right, bottom.

    The box is square as the model saw it, so in a long photo it is long too. It reaches two
    deviations from the region's centre, which covers a solid region and passes over stray cells.
    """
    grid = torch.tensor(mask.shape)
    places = (mask.nonzero().cpu() + 0.5) / grid  # as shares of each side
    variances = places.var(0, correction=0) + 1 / (12 * grid**2)  # a cell has a width of its own
    side = (4 * variances.max().sqrt()).clamp(SMALLEST, 1).item()
    y, x = (places.mean(0) - side / 2).clamp(0, 1 - side).tolist()
    right = min(math.ceil((x + side) * width), width)
    bottom = min(math.ceil((y + side) * height), height)
    return int(x * width), int(y * height), right, bottom


def crop_of(image: Tensor, mask: Tensor, size: int = SIDE) -> Tensor:
    """Cut a region out of the image as a square. An empty region gives the whole image."""
    if mask.any():
        left, top, right, bottom = box_of(mask, *image.shape[1:])
        image = image[:, top:bottom, left:right]
    return resize(image, [size, size]).expand(3, -1, -1)


def typical_crops(job: Job, ids: Tensor) -> Tensor | None:
    """Encode, for each class and part, the regions of these images that vote most for the class."""
    head = job.spec.head
    if not (head.latent_concepts and head.crops):
        return None
    shape = (len(job.names.classes), head.latent_concepts, head.crops, 3, SIDE, SIDE)
    tiles = torch.full(shape, BLANK, dtype=torch.uint8)
    for label in range(len(tiles)):
        own = ids[job.data.labels[ids] == label]
        best: dict[int, list[tuple[float, int, Tensor]]] = defaultdict(list)
        waiting = iter(own.tolist())
        for output in job.model.head.example_outputs(job, own):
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
