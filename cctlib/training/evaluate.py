"""Scores a model's outputs: losses and accuracies, summed over batches."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from cctlib.models.classifier import Classifier
from cctlib.models.losses import Loss, annotated_rows, concept_loss, explanation_loss
from cctlib.models.output import HeadOutput, Output
from cctlib.training.batches import Batch
from cctlib.training.distributed import Ranks

Totals = dict[str, tuple[float, float]]  # each score's sum, and how many it is the sum of


def concept_right(scores: Tensor, targets: Tensor) -> Tensor:
    """Whether each image's top concept is one that it has."""
    return targets.gather(1, scores.argmax(1, keepdim=True))[:, 0] > 0


def can_judge(scores: Tensor, targets: Tensor) -> Tensor:
    """Whether each image is annotated, and its top concept is not a gap."""
    label = targets.gather(1, scores.argmax(1, keepdim=True))[:, 0]
    return (targets.nansum(1) > 0) & ~label.isnan()


class Meter:
    """Means over many batches, each weighted by the images or annotated rows behind it."""

    def __init__(self, totals: Totals | None = None) -> None:
        self._sums: dict[str, Tensor | float] = defaultdict(float)
        self._counts: dict[str, Tensor | float] = defaultdict(float)
        for name, (total, count) in (totals or {}).items():
            self._add(name, total, count)

    @torch.no_grad()
    def add(self, output: Output, batch: Batch, loss: Loss) -> None:
        images = len(batch.labels)
        self._add("cross_entropy", loss.cross_entropy * images, images)
        self._add("accuracy", 100 * (output.logits.argmax(1) == batch.labels).sum(), images)
        scores = output.concept_scores
        if scores is not None and (targets := batch.targets.get("global")) is not None:
            right = concept_right(scores, targets)
            self._add("concept_accuracy", 100 * right.sum(), can_judge(scores, targets).sum())
        if isinstance(output, HeadOutput):
            for name, targets in batch.targets.items():
                rows = annotated_rows(targets)
                attention = scores if name == "global" else output.attention[name].mean(1)
                assert attention is not None
                self._add(f"stream:{name}", explanation_loss(attention, targets) * rows, rows)

    def _add(self, name: str, total: Tensor | float, count: Tensor | float) -> None:
        self._sums[name] += total
        self._counts[name] += count

    def totals(self) -> Totals:
        return {name: (float(x), float(self._counts[name])) for name, x in self._sums.items()}

    def means(self, ranks: Ranks | None = None) -> dict[str, float]:
        """Over the batches of all processes."""
        own = self.totals()
        meters = ranks.gathered(own) if ranks else [own]
        means: dict[str, float] = defaultdict(float)
        for name in dict.fromkeys(name for meter in meters for name in meter):
            total, count = map(sum, zip(*(m[name] for m in meters if name in m), strict=True))
            if count:
                shown = "explanation_loss" if name.startswith("stream:") else name
                means[shown] += total / count
        return dict(means)


@torch.no_grad()
def evaluate(
    model: Classifier, batches: Iterable[Batch], ranks: Ranks | None = None
) -> dict[str, float]:
    """Scores in full precision, whatever training used."""
    model.eval()
    meter = Meter()
    for batch in batches:
        output = model(batch.inputs)
        meter.add(output, batch, concept_loss(output, batch.labels))
    return meter.means(ranks)
