"""The grounded head whose parts are pooled from one pass over the whole photo."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cctapp.grounded.base import GroundedHead
from cctapp.grounded.output import GroundedOutput, PartsOutput
from cctapp.grounded.prototypes import Likeness
from cctapp.grounded.slots import Pooled, Slots
from cctlib.errors import InputError
from cctlib.models import Examples, Tokens
from cctlib.registry import Sizes
from cctlib.spec import Spec

MOST_AXES = 96  # along which parts are compared
STARTING_SCALE = 24  # logits for a perfect likeness in all the parts
CLUSTERED = 256  # images


class SlotHead(GroundedHead):
    """Slots divide the patches. With `head.isolate`, a second pass keeps their tokens apart."""

    def __init__(self, spec: Spec, sizes: Sizes) -> None:
        head = spec.head
        if head.isolate and spec.backbone.pool:
            raise InputError("head.isolate needs whole patches. Leave backbone.pool out.")
        regions = Slots(sizes.dim, head.latent_concepts or head.parts, head.background)
        axes = min(head.width or sizes.dim, sizes.dim, MOST_AXES)
        likeness = Likeness(regions.parts, sizes.dim, axes, sizes.classes, head.shrinkage)
        super().__init__(spec, sizes, sizes.dim)
        self.regions = regions.requires_grad_(not head.isolate)
        self.likeness = likeness
        self.encoding = None if head.isolate else ""
        self.starting = False  # a saved model is never refused, though its training would be

    @property
    def gains(self) -> Tensor:
        return self.log_gains.exp() * STARTING_SCALE / self.parts

    def encode(self, model: Any, images: Tensor) -> Tokens:
        tokens = super().encode(model, images)
        if not self.spec.head.isolate:
            return tokens
        with torch.autocast(images.device.type, enabled=False):  # as the head will draw them
            winners = self.regions.winners(model.scaled(tokens).patches.flatten(1, 2).float())
        backbone = model.backbone
        # A hybrid ViT's stem sees past a slot. Saved models may have one, and still answer.
        if not getattr(backbone, "plain_vit", False) or (self.starting and not backbone.separable):
            raise InputError("Isolated slots need a plain ViT. Set head.regions to 'parts'.")
        masks = F.one_hot(winners, self.parts + 1).mT.unflatten(2, tokens.patches.shape[1:3])
        summaries, patches, _ = backbone.apart(images, masks)
        alone = (patches.flatten(1, 2) + summaries.take_along_dim(winners[..., None], 1)) / 2
        return tokens._replace(regions=(alone - model.centre[1]) / model.scale[1])

    def prepare(self, examples: Examples) -> None:
        self.starting = True
        if not self.inherited:
            random = torch.Generator().manual_seed(examples.seed)
            drawn = examples.ids[torch.randperm(len(examples.ids), generator=random)[:CLUSTERED]]
            patches = torch.cat([tokens.patches.cpu() for _, tokens, _ in examples(drawn)])
            self.regions.start(patches, random.manual_seed(examples.seed))
        self.start_table(examples)
        self.after_epoch(0, 0, examples)

    @torch.no_grad()
    def after_epoch(self, epoch: int, epochs: int, examples: Examples) -> None:
        """Find each class's typical parts."""

        def batches() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            for _, tokens, labels in examples():
                pooled = self._pooled(tokens.patches, tokens.regions)
                yield pooled.parts, pooled.presence, labels

        self.likeness.fit(batches(), self.spec.train.balanced)

    def _pooled(self, patches: Tensor, alone: Tensor | None) -> Pooled:
        tokens = patches.flatten(1, 2)
        return self.regions(tokens) if alone is None else self.regions.apart(tokens, alone)

    def forward(
        self, summary: Tensor | None, patches: Tensor, alone: Tensor | None = None
    ) -> GroundedOutput:
        regions, weights, parts, presence = self._pooled(patches, alone)
        grid = patches.shape[1:3]
        likeness = self.likeness(parts)  # (batch, parts, classes)
        if self.decisions is not None:
            mixture = self.decisions.places
            return self.decide(
                self.decisions(parts, likeness, mixture), (mixture @ weights).unflatten(2, grid)
            )
        presence = presence * (presence >= self.spec.head.least_presence)
        won = F.one_hot(regions.argmax(-1), regions.shape[-1])[..., : self.parts]
        table = self.gains[:, None] * likeness
        return PartsOutput(
            presence,
            self.bias.clone(),
            table,
            places=weights,
            masks=won.mT.unflatten(2, grid) > 0,
            owners=torch.arange(self.parts, device=table.device).expand_as(presence),
            shares=regions[..., : self.parts].mT,
            gains=self.gains,
            region_table=table,
        )

    def typical_votes(self) -> Tensor:
        typical = self.likeness.typical
        return self.gains[:, None, None] * typical.mT @ typical
