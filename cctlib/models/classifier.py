"""A backbone with a head on it, and the plain head that CT and CCT are compared with."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.models.backbones import Backbone, Tokens
from cctlib.models.base import Head
from cctlib.models.evidence import Evidence, PlainOutput
from cctlib.models.output import Output

DEFAULT_HOOKS = Head()


@dataclass(frozen=True)
class LinearOutput(Output):
    logits: Tensor  # (batch, classes)
    concept_logits: Tensor | None  # (batch, concepts)

    @property
    def concept_scores(self) -> Tensor | None:
        return None if self.concept_logits is None else self.concept_logits.softmax(-1)


def as_output(result: object, concepts: int) -> Output:
    """Wrap what a head returned. Evidence with a unit for each of the `concepts` is of those."""
    if isinstance(result, Output):
        return result
    if isinstance(result, Tensor) and result.ndim == 2:
        return PlainOutput(result)
    if isinstance(result, Evidence) and result.presence.shape[1:] == result.votes.shape[-2:-1]:
        named = result.presence.shape[1] == concepts
        return PlainOutput(result.logits, result, result.presence if named else None)
    raise InputError(
        "A head returns logits (batch, classes), a HeadOutput, or an Evidence of presence (batch, "
        f"units) and votes (units, classes). This one returned another {type(result).__name__}, or "
        "other shapes."
    )


class LinearHead(Head):
    """A linear classifier, and beside it a linear probe for the global concepts.

    The probe reads detached features, so the concept labels never reach the classifier.
    With `mean_patch`, both read the mean of the patches in place of the summary token.
    """

    def __init__(self, dim: int, classes: int, concepts: int = 0, mean_patch: bool = False) -> None:
        super().__init__()
        self.needs_patches = mean_patch
        self.classes = nn.Linear(dim, classes)
        self.probe = nn.Linear(dim, concepts) if concepts else None

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> LinearOutput:
        if self.needs_patches and patches is not None:
            summary = patches.flatten(1, -2).mean(1)
        concepts = self.probe(summary.detach()) if self.probe else None
        return LinearOutput(self.classes(summary), concepts)


class Classifier(nn.Module):
    """Images, or the backbone's tokens for them, to logits and an explanation."""

    centre: Tensor  # (2, dim): a row for the summary, a row for the patches
    scale: Tensor
    whitening: Tensor | None  # (dim, dim), for the summary

    def __init__(
        self,
        backbone: Backbone,
        head: Any,
        pool: int | None = None,
        whiten: bool = False,
        concepts: int = 0,
        zoom: int = 1,
    ) -> None:
        super().__init__()
        self.zoom = zoom
        self.backbone = backbone
        self.head = head
        self.pool = pool
        self.concepts = concepts  # how many global ones the data has
        head.needs_patches = getattr(head, "needs_patches", True)
        self.register_buffer("centre", torch.zeros(2, backbone.dim))
        self.register_buffer("scale", torch.ones(2, backbone.dim))
        self.register_buffer("whitening", torch.eye(backbone.dim) if whiten else None)

    @property
    def hooks(self) -> Head:
        """The head's steps beside `forward`. Any other module gets the defaults."""
        return self.head if isinstance(self.head, Head) else DEFAULT_HOOKS

    def unzoomed(self, images: Tensor) -> Tensor:
        """Shrink whole images to the backbone's own size."""
        return F.avg_pool2d(images, self.zoom) if self.zoom > 1 else images

    def tokens(self, inputs: Tensor | Tokens) -> Tokens:
        return inputs if isinstance(inputs, Tokens) else self.hooks.encode(self, inputs)

    def scaled(self, inputs: Tensor | Tokens) -> Tokens:
        """Return what the head reads. Patches that it does not need are left as they are."""
        summary, patches, regions = self.tokens(inputs)
        summary = (summary - self.centre[0]) / self.scale[0]
        if self.whitening is not None:
            summary = summary @ self.whitening
        if self.head.needs_patches:
            patches = (patches - self.centre[1]).div_(self.scale[1])
        return Tokens(summary, patches, regions)

    def forward(self, inputs: Tensor | Tokens) -> Output:
        tokens = self.scaled(inputs)
        if not self.hooks.full_precision:
            return self._run_head(tokens)
        with torch.autocast(tokens.summary.device.type, enabled=False):
            return self._run_head(tokens.map(Tensor.float))

    def with_votes(self, images: Tensor) -> tuple[Tokens, Any]:
        """Return the tokens, and the output with the votes that `forward` may leave out."""
        return self.hooks.with_votes(self, images)

    def _run_head(self, tokens: Tokens) -> Output:
        patches = tokens.patches if self.head.needs_patches else None
        if tokens.regions is None:
            return as_output(self.head(tokens.summary, patches), self.concepts)
        return as_output(self.head(tokens.summary, patches, tokens.regions), self.concepts)

    def learned_state(self, with_backbone: bool) -> dict[str, Tensor]:
        """Return a copy of the weights, on the CPU."""
        return {
            name: tensor.to("cpu", copy=True).contiguous()
            for name, tensor in self.state_dict().items()
            if with_backbone or not name.startswith("backbone.")
        }
