"""The default head: a linear classifier on the whole photo, explained by measured votes."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctapp.grounded.base import GroundedHead
from cctapp.grounded.discriminant import Discriminant
from cctapp.grounded.output import GroundedOutput, PartsOutput
from cctapp.grounded.removal import painted_out
from cctapp.grounded.slots import clusters
from cctlib.data.splits import sample
from cctlib.errors import InputError
from cctlib.explain.shapley import shapley_votes
from cctlib.models import Examples, PlainOutput, Tokens
from cctlib.models.regions import divide, looks_of
from cctlib.registry import Sizes
from cctlib.spec import Spec
from cctlib.training import Job, frozen_pass
from cctlib.training.features import weights_digest

PATCH_WEIGHT = 0.5  # of the patches' mean, maximum and minimum, where the summary has 1
CLUSTERED = 64  # training photos whose regions give the parts
LOOKED_AT = 5  # training photos of each class from which typical crops are taken


class MeasuredHead(GroundedHead):
    """`forward` gives the logits in one pass, and `with_votes` measures each region's share.

    The slots only give each region a name, so that a part is the same thing in every photo.
    """

    def __init__(self, spec: Spec, sizes: Sizes) -> None:
        head = spec.head
        if sizes.global_concepts or head.isolate or head.regions == "slots":
            raise InputError(
                "head.measured needs head.regions to be 'parts' or 'windows', and goes with "
                "neither concept labels nor head.isolate."
            )
        super().__init__(spec, sizes, 4 * sizes.dim)
        self.discriminant = Discriminant(
            4 * sizes.dim, sizes.classes, head.shrinkage, novelty=False, keep_means=False
        )
        count = self.parts + head.background  # the slots after the parts' have been removed
        is_background = torch.zeros(count, dtype=torch.bool)
        is_background[self.parts - 1] = not self.windowed and self.parts > 1
        self.regions = nn.Module()
        self.regions.register_buffer("slots", torch.zeros(count, sizes.dim))
        self.regions.register_buffer("is_background", is_background)

    @property
    def encoding(self) -> str:  # type: ignore[override]
        """The plain tokens, unless a repair has removed a part."""
        if not self.spec.head.background:
            return ""
        return f"{self.parts} parts of {weights_digest(self.regions.state_dict())}"

    @property
    def gains(self) -> Tensor:
        return self.bias.new_ones(self.parts)

    def _features(self, summary: Tensor, patches: Tensor, mask: Tensor | None = None) -> Tensor:
        """Join the summary to the patches' mean and extremes, which show a small defect."""
        tokens = patches.flatten(1, 2)
        if mask is None:
            return torch.cat([summary, tokens.mean(1), tokens.amax(1), tokens.amin(1)], 1)
        mean = F.normalize(mask.float(), p=1)[:, None] @ tokens
        kept = tokens.where(mask[..., None] > 0, mean)
        return torch.cat([summary, mean[:, 0], kept.amax(1), kept.amin(1)], 1)

    def forward(self, summary: Tensor, patches: Tensor, mask: Tensor | None = None) -> PlainOutput:
        """Classify from all the patches, or from those that `mask` (batch, patches) flags."""
        return PlainOutput(self.discriminant(self._features(summary, patches, mask)) + self.bias)

    @torch.no_grad()
    def prepare(self, examples: Examples) -> None:
        batches = [self._features(tokens.summary, tokens.patches) for _, tokens, _ in examples()]
        features = torch.cat(batches)
        self.discriminant.standardise(features)
        self.discriminant.scale[features.shape[1] // 4 :] /= PATCH_WEIGHT
        self.discriminant.fit(self.discriminant.standardised(features), examples.labels)

    def after_epoch(self, epoch: int, epochs: int, examples: Examples) -> None:
        if self.spec.backbone.finetune != "none":
            self.prepare(examples)

    def _named_regions(self, model: Any, images: Tensor) -> tuple[Tokens, Tensor, Tensor]:
        """Return the photos' tokens, their regions, and each region's part: -1 if it has none."""
        tokens, masks = divide(model, images, self.windowed)
        likeness = looks_of(tokens.patches.float(), masks) @ self.regions.slots.T
        last = torch.arange(masks.shape[1], device=masks.device) == masks.shape[1] - 1
        is_background = last & self.regions.is_background.any()
        same_kind = is_background[:, None] == self.regions.is_background
        nearest = likeness.where(same_kind, -torch.inf).argmax(-1)
        present = masks.flatten(2).any(2)
        kept = present & (nearest < self.parts)
        # A photo must keep something to be classified by, so then its largest region stays.
        largest = F.one_hot(masks.sum((2, 3)).argmax(1), masks.shape[1]) > 0
        kept = kept | (largest & ~kept.any(1, keepdim=True))
        owners = nearest.clamp(max=self.parts - 1).where(kept, -1)
        return tokens, masks & kept[..., None, None], owners

    def encode(self, model: Any, images: Tensor) -> Tokens:
        if self.spec.head.background:
            _, masks, _ = self._named_regions(model, images)
            images = painted_out(images, removed=~masks.any(1))
        return super().encode(model, images)

    def with_votes(self, model: Any, images: Tensor) -> tuple[Tokens, PartsOutput]:
        whole, masks, owners = self._named_regions(model, images)
        tokens = whole.pooled(model.pool)
        if self.spec.head.background:
            images = painted_out(images, removed=~masks.any(1))
            tokens = super().encode(model, images)
        base = self.discriminant.offsets + self.bias  # the logits of the classes' mean photo
        votes = shapley_votes(model, images, masks, model(tokens).logits, base)
        return tokens, PartsOutput.of_regions(masks, owners, votes, base, self.gains)

    @torch.no_grad()
    def find_parts(self, job: Job, ids: Tensor) -> None:
        if self.inherited:
            return
        looks = []
        for images in _inputs(job, sample(ids, CLUSTERED)):
            with frozen_pass(job.device):
                tokens, masks = divide(job.model, images, self.windowed)
            looks.append(looks_of(tokens.patches, masks).cpu())
        units = F.normalize(torch.cat(looks), dim=-1)
        chosen = units.any(-1)
        count = self.parts - int(self.regions.is_background.sum())
        if count < self.parts:
            chosen[:, -1] = False
        generator = torch.Generator().manual_seed(self.spec.seed)
        self.regions.slots[:count] = clusters(units, chosen, count, generator)

    def example_outputs(self, job: Job, ids: Tensor) -> Iterator[GroundedOutput]:
        """Score each region by its patches in the whole photo, which is enough to choose crops."""
        for images in _inputs(job, ids[:LOOKED_AT]):
            with frozen_pass(job.device):
                tokens, masks, owners = self._named_regions(job.model, images)
            summary, patches, _ = job.model.scaled(tokens)
            scores = [self(summary, patches, mask.flatten(1)).logits for mask in masks.unbind(1)]
            yield PartsOutput.of_regions(
                masks, owners, torch.stack(scores, 1), self.bias, self.gains
            )

    def vote_tables(self) -> dict[str, Tensor | None]:
        return {"spatial": None}


def _inputs(job: Job, ids: Tensor) -> Iterator[Tensor]:
    """Yield these photos as the network takes them, a few at a time."""
    for few in ids.split(8):
        images = [job.cache.transform(job.data.image(index)) for index in few.tolist()]
        yield torch.stack(images).to(job.device)
