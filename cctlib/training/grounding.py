"""What a grounded head needs beside its gradient: a start, its typical parts, isolated tokens."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier
from cctlib.training.batches import Batch
from cctlib.training.features import CHUNK, FeatureCache, weights_digest
from cctlib.training.inference import frozen_pass

CLUSTERED_IMAGES = 256


@torch.no_grad()
def find_regions(model: Classifier, batches: Iterable[Batch], rows: int, seed: int) -> None:
    """`rows` is the height of the patch grid, below which isolated tokens may follow."""
    patches = [model.eval().scaled(batch.inputs).patches[:, :rows].cpu() for batch in batches]
    model.head.regions.start(torch.cat(patches), torch.Generator().manual_seed(seed))


@torch.no_grad()
def find_typical_parts(model: Classifier, batches: Iterable[Batch]) -> None:
    model.eval()
    model.head.refit((model.scaled(batch.inputs).patches, batch.labels) for batch in batches)


class IsolatedCache(FeatureCache):
    """A cache's tokens, each image's followed by those of its regions encoded alone."""

    def __init__(self, plain: FeatureCache, model: Classifier, ids: Tensor) -> None:
        vars(self).update(vars(plain))
        self.model = model
        every = torch.arange(len(self.data))
        self.plain = plain.open(every[torch.isin(every // CHUNK, ids // CHUNK)])
        borders = model.head.regions.state_dict() | {"centre": model.centre, "scale": model.scale}
        self._key = plain._key | {"regions": weights_digest(borders)}
        self._whole_grid = (2 * plain.grid[0], plain.grid[1])

    def compute(self, ids: Sequence[int]) -> Iterator[Tokens]:
        device = self.model.centre.device
        size = 8 if device.type == "cpu" else CHUNK // 4
        for start in range(0, len(ids), size):
            some = [*ids[start : start + size]]
            rows = torch.tensor(self.plain[some], device=device).float()
            tokens = Tokens(rows[:, 0], rows[:, 1:].unflatten(1, (-1, self.grid[1])))
            images = torch.stack([self.transform(self.data.image(n)) for n in some])
            with torch.no_grad(), frozen_pass(device, self.bf16):
                summary, patches = self.model.isolated(images.to(device), tokens)
            yield Tokens(summary.cpu(), patches.cpu().float())
