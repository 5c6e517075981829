"""Small crops of the training images that show each class's typical parts."""

import io
import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, resized_crop, to_pil_image

from cctlib.models.grounded_output import PartsOutput
from cctlib.training.job import Job

SIDE = 48  # pixels
SEEN = 0.5  # the presence from which a part counts as in view
BLANK = 255


@dataclass(frozen=True, eq=False)
class Crops:
    """All of a model's crops, side by side in one WebP image."""

    encoded: Tensor  # uint8
    shape: tuple[int, int, int]  # classes, parts, crops of each

    @cached_property
    def _tiles(self) -> Tensor:
        with Image.open(io.BytesIO(self.encoded.numpy().tobytes()), formats=["WEBP"]) as image:
            sheet = pil_to_tensor(image.convert("RGB"))
        tiles = sheet.unfold(1, SIDE, SIDE).unfold(2, SIDE, SIDE).permute(1, 2, 0, 3, 4)
        return tiles.flatten(0, 1)[: math.prod(self.shape)].unflatten(0, self.shape)

    def of(self, label: int, part: int) -> list[Tensor]:
        """The most typical first. There are none if the class's images never show the part."""
        return [tile for tile in self._tiles[label, part] if tile.float().mean() < BLANK - 4]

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


def windows(shares: Tensor) -> Tensor:
    """A square round each map's densest spot: (..., rows, columns) -> x, y and side, as shares."""
    rows, columns = shares.shape[-2:]
    dense = F.avg_pool2d(shares.flatten(0, -3), 3, 1, 1).view_as(shares) * shares
    peak = dense.flatten(-2).argmax(-1)
    side = (1.5 * shares.mean((-2, -1)).sqrt()).clamp(0.25, 0.7)
    return torch.stack([(peak % columns + 0.5) / columns, (peak // columns + 0.5) / rows, side], -1)


def cut(image: Tensor, window: Tensor, size: int = SIDE) -> Tensor:
    height, width = image.shape[1:]
    x, y, share = window.tolist()
    side = max(1, min(round(share * (height * width) ** 0.5), height, width))
    left = min(max(round(x * width - side / 2), 0), width - side)
    top = min(max(round(y * height - side / 2), 0), height - side)
    return resized_crop(image, top, left, side, side, [size, size]).expand(3, -1, -1)


@torch.no_grad()
def typical_crops(job: Job) -> Crops | None:
    """For a grounded model with no concept labels: the parts most like their class's."""
    head = job.spec.head
    if not (job.grounded and head.latent_concepts and head.crops):
        return None
    train = job.examples
    scores = []
    places = []
    for batch in job.in_order(train):
        output = job.model.eval()(batch.inputs)
        assert isinstance(output, PartsOutput)
        own = output.likeness[range(len(batch.labels)), :, batch.labels] * output.values
        scores.append(own.where(output.values > SEEN, -torch.inf).cpu())
        places.append(windows(output.attention["spatial"][:, 0].mT.unflatten(2, job.cache.grid)))
    typicality = torch.cat(scores)
    squares = torch.cat(places).cpu()
    shape = (len(job.names.classes), head.latent_concepts, head.crops, 3, SIDE, SIDE)
    tiles = torch.full(shape, BLANK, dtype=torch.uint8)
    for label in range(len(tiles)):
        rows = (job.data.labels[train] == label).nonzero()[:, 0]
        best = rows[typicality[rows].topk(min(head.crops, len(rows)), dim=0).indices]
        for row in best.unique():
            image = job.data.image(int(train[row]))
            left, top, right, bottom = job.preprocessing.frame(*image.shape[1:])
            for rank, part in ((best == row) & typicality[row].isfinite()).nonzero():
                tiles[label, part, rank] = cut(image[:, top:bottom, left:right], squares[row, part])
    return Crops.encode(tiles)
