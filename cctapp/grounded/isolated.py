"""The grounded head whose regions each go through the backbone alone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctapp.grounded.base import GroundedHead
from cctapp.grounded.discriminant import Discriminant
from cctapp.grounded.output import GroundedOutput, PartsOutput
from cctapp.grounded.regions import CELLS, cut_out, pieces, windows
from cctapp.grounded.slots import clusters
from cctlib.models import Examples, Tokens
from cctlib.models.regions import PIECES, looks_of
from cctlib.registry import Sizes
from cctlib.spec import Spec

# A crop's side, as a share of the photo's. Together the crops cost two passes of the backbone.
SIDES = {"parts": 13 / 16, "windows": 6 / 16}
SAMPLE = 512  # images behind the slots, and behind the features' mean and deviation


class IsolatedHead(GroundedHead):
    """A region's votes are a function of its own pixels. The nearest slot only gives it a name.

    `encode` learns nothing, so a photo's regions and features are computed once and cached.
    """

    needs_patches = False

    def __init__(self, spec: Spec, sizes: Sizes) -> None:
        head = spec.head
        windowed = head.regions == "windows"
        features = sizes.dim * (3 if windowed else 1)  # a window adds its patches' extremes
        super().__init__(spec, sizes, features)
        self.encoding = head.regions
        self.widths = [features, sizes.dim, 0 if windowed else CELLS**2]
        self.regions = nn.Module()
        self.regions.register_buffer("slots", torch.ones(self.parts + head.background, sizes.dim))
        self.discriminant = Discriminant(features, sizes.classes, head.shrinkage, windowed)

    def encode(self, model: Any, images: Tensor) -> Tokens:
        """Encode each region alone. Its row holds its features, its look, and a part's mask."""
        backbone = model.backbone
        photos = model.unzoomed(images)
        tokens, saliency = backbone.with_saliency(photos)
        with torch.autocast(images.device.type, enabled=False):
            patches = tokens.patches.detach().float()
            if self.windowed:
                masks = cores = windows(images.device).expand(images.shape[0], -1, -1, -1)
            else:
                masks, cores = pieces(patches, saliency.float())
            looks = looks_of(patches, cores)
        side, rows = photos.shape[-1], patches.shape[1]
        if backbone.any_size:
            side = side // rows * max(1, round(rows * SIDES[self.spec.head.regions]))
        alone = backbone(cut_out(images, masks, side).flatten(0, 1))
        extremes = [alone.patches.amax((1, 2)), alone.patches.amin((1, 2))] if self.windowed else []
        features = torch.cat([alone.summary, *extremes], 1).unflatten(0, masks.shape[:2])
        stored = masks.flatten(2)[..., : self.widths[2]].to(looks.dtype)
        return tokens._replace(regions=torch.cat([features.float(), looks, stored], -1))

    def split(self, regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split the rows into features, looks, and masks (batch, regions, CELLS, CELLS)."""
        features, looks, masks = regions.split(self.widths, -1)
        if self.windowed:
            return features, looks, windows(regions.device).expand(regions.shape[0], -1, -1, -1)
        return features, looks, masks.unflatten(2, (CELLS, CELLS)) > 0.5

    def _owners(self, looks: Tensor, masks: Tensor) -> Tensor:
        """Return each region's part, or -1 if it is empty or a repair made it background."""
        nearest = (looks @ self.regions.slots.T).argmax(-1)
        return nearest.where((nearest < self.parts) & masks.flatten(2).any(2), -1)

    @torch.no_grad()
    def prepare(self, examples: Examples) -> None:
        random = torch.Generator().manual_seed(examples.seed)
        drawn = examples.ids[torch.randperm(len(examples.ids), generator=random)[:SAMPLE]]
        sample = torch.cat([tokens.regions for _, tokens, _ in examples(drawn)])  # type: ignore[misc]
        features, looks, _ = self.split(sample)
        self.discriminant.standardise(features.flatten(0, 1))
        if not self.inherited:
            everywhere = torch.ones(looks.shape[:2], dtype=torch.bool)
            units = F.normalize(looks.cpu(), dim=-1)
            self.regions.slots.zero_()[: self.parts] = clusters(
                units, everywhere, self.parts, random
            )
        self.start_table(examples)
        self.after_epoch(0, 0, examples)

    @torch.no_grad()
    def after_epoch(self, epoch: int, epochs: int, examples: Examples) -> None:
        if epoch and self.spec.backbone.finetune == "none":
            return
        means = []
        for _, tokens, _ in examples():
            features, looks, masks = self.split(tokens.regions)  # type: ignore[arg-type]
            voting = F.normalize((self._owners(looks, masks) >= 0).float(), p=1)
            means.append((voting[:, None] @ self.discriminant.weighted(features))[:, 0])
        self.discriminant.fit(torch.cat(means), examples.labels)

    def forward(
        self, summary: Tensor | None, patches: Tensor | None, regions: Any = None
    ) -> GroundedOutput:
        features, looks, masks = self.split(regions)
        owners = self._owners(looks, masks)
        scores = self.discriminant(features)
        if self.decisions is None:
            votes = scores / masks.shape[1]
            gains = self.log_gains.exp()
            return PartsOutput.of_regions(masks, owners, votes, self.bias.clone(), gains)
        parts = torch.arange(self.parts, device=owners.device)
        members = (owners[:, None] == parts[:, None]).float()  # (batch, parts, regions)
        places = F.normalize((members @ masks.flatten(2).float()).clamp(max=1), p=1, dim=-1)
        mean = F.normalize(members, p=1, dim=-1)
        likeness = mean @ scores / 40  # on the scale of a cosine
        chosen = self.decisions.one_place(members.sum(2) > 0)
        read = self.decisions(mean @ self.discriminant.standardised(features), likeness, chosen)
        return self.decide(read, (chosen.detach() @ places).unflatten(2, (CELLS, CELLS)))

    def typical_votes(self) -> Tensor:
        count = len(windows(self.bias.device)) if self.windowed else PIECES
        own = self.discriminant.scores(self.discriminant.means)
        return self.log_gains.exp()[:, None, None] * own / count
