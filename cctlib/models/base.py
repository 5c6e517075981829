"""The steps that a head may take beside `forward`. Training and saving know no others."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from cctlib.models.backbones import Tokens


class Examples(NamedTuple):
    """The training images, unaugmented."""

    ids: Tensor
    labels: Tensor
    concepts: Tensor  # (images, global concepts), as the training sees them
    concept_names: tuple[str, ...]
    class_of_concept: Tensor | None
    seed: int
    read: Callable[[Tensor], Iterator[tuple[Tensor, Tokens, Tensor]]]

    def __call__(self, ids: Tensor | None = None) -> Iterator[tuple[Tensor, Tokens, Tensor]]:
        """Yield the ids, scaled tokens and labels of these images, or of all, batch by batch."""
        return self.read(self.ids if ids is None else ids)


class Head(nn.Module):
    """A base for heads that need more than `forward(summary, patches)`. Override what you need."""

    needs_patches = True
    full_precision = False  # whether it stays in float32 under mixed precision
    encoding: str | None = ""  # names what `encode` gives, for the cache; None if that changes
    windowed = False  # whether its regions are windows on a surface
    progress = 1.0  # the share of the training that is done; the loop keeps it

    def encode(self, model: Any, images: Tensor) -> Tokens:
        """Turn images into what the head reads. `model` is the `Classifier` that holds it."""
        return model.backbone(model.unzoomed(images)).pooled(model.pool)

    def with_votes(self, model: Any, images: Tensor) -> tuple[Tokens, Any]:
        """Return the tokens, and the output to explain. That may take more than one pass."""
        tokens = self.encode(model, images)
        return tokens, model(tokens)

    def prepare(self, examples: Examples) -> None:
        """Set the head up, once, before the first step."""

    def loss(self, output: Any, labels: Tensor, targets: Mapping[str, Tensor]) -> Tensor | None:
        """Return the head's own loss, or None for `concept_loss`."""
        return None

    def lr_multipliers(self) -> dict[nn.Parameter, float]:
        """Return the weights that learn at a multiple of the learning rate, with that multiple."""
        return {}

    def after_step(self) -> None:
        """Adjust the head after each step of the optimiser."""

    def after_epoch(self, epoch: int, epochs: int, examples: Examples) -> None:
        """Adjust the head before each validation, in evaluation mode. Epochs count from 1."""

    def finish(self, model: Any, job: Any) -> Any:
        """Return the `TrainedModel` that a `Runner` keeps, given the one that training left."""
        return model

    def explain(self, model: Any, plain: Any) -> Any:
        """Return the explanation of one photo, given the plain one that any head gets."""
        return plain

    def regions_of(self, output: Any) -> tuple[Tensor, Tensor] | None:
        """Return the masks (batch, regions, rows, columns) of any regions that vote, over the
        whole image, and their votes (batch, regions, classes)."""
        return None

    def vote_tables(self) -> dict[str, Tensor | None]:
        """Return each stream's votes (concepts, classes); None where they depend on the image."""
        return {}
