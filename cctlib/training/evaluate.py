"""Scores a model's outputs: losses and accuracies, summed over batches."""

from collections import defaultdict
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.models.classifier import Classifier
from cctlib.models.losses import explanation_loss_with_gaps, is_annotated, shown_attention
from cctlib.models.output import HeadOutput, Output
from cctlib.training.batches import Batch
from cctlib.training.distributed import Ranks

# Each score's sum, and how many it is the sum of.
Totals = dict[str, tuple[Tensor | float, Tensor | float]]


def concept_right(scores: Tensor, targets: Tensor) -> Tensor:
    """Flag the images whose top concept is one that they have."""
    return targets.gather(1, scores.argmax(1, keepdim=True))[:, 0] > 0


def can_judge(scores: Tensor, targets: Tensor) -> Tensor:
    """Flag the images that are annotated, and whose top concept is not a gap."""
    label = targets.gather(1, scores.argmax(1, keepdim=True))[:, 0]
    return is_annotated(targets) & ~label.isnan()


@torch.no_grad()
def batch_totals(output: Output, batch: Batch) -> Totals:
    """Sum a batch's cross-entropy, accuracy, concept accuracy and explanation loss."""
    images = len(batch.labels)
    cross_entropy = F.cross_entropy(output.logits.float(), batch.labels)
    class_right = output.logits.argmax(1) == batch.labels
    totals: Totals = {
        "cross_entropy": (cross_entropy * images, images),
        "accuracy": (100 * class_right.sum(), images),
    }
    scores = output.concept_scores
    if scores is not None and "global" in batch.targets:
        targets = batch.targets["global"]
        right = concept_right(scores, targets)
        totals["concept_accuracy"] = (100 * right.sum(), can_judge(scores, targets).sum())
    if isinstance(output, HeadOutput):
        for name, targets in batch.targets.items():
            rows = is_annotated(targets).sum()
            distance = explanation_loss_with_gaps(shown_attention(output, name), targets)
            totals[f"explanation_loss/{name}"] = (distance * rows, rows)
    return totals


class Meter:
    """Means over many batches, each weighted by the images or annotated rows behind it."""

    def __init__(self, totals: Totals | None = None) -> None:
        self._sums: dict[str, Tensor | float] = defaultdict(float)
        self._counts: dict[str, Tensor | float] = defaultdict(float)
        self.add(totals or {})

    def add(self, totals: Totals) -> None:
        for name, (total, count) in totals.items():
            self._sums[name] += total
            self._counts[name] += count

    def totals(self) -> Totals:
        """Return the totals as plain numbers. That waits for a GPU."""
        return {name: (float(x), float(self._counts[name])) for name, x in self._sums.items()}

    def means(self, ranks: Ranks | None = None) -> dict[str, float]:
        """Return the means over all processes' batches. The streams' explanation losses add up."""
        merged = Meter()
        for totals in (ranks or Ranks()).all_gather(self.totals()):
            merged.add(totals)
        means: dict[str, float] = defaultdict(float)
        for name, (total, count) in merged.totals().items():
            if count:
                means[name.partition("/")[0]] += float(total / count)
        return dict(means)


@torch.no_grad()
def evaluate(
    model: Classifier, batches: Iterable[Batch], ranks: Ranks | None = None
) -> dict[str, float]:
    """Score the model in full precision, whatever training used."""
    model.eval()
    meter = Meter()
    for batch in batches:
        meter.add(batch_totals(model(batch.inputs), batch))
    return meter.means(ranks)
