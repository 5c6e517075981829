"""Do named concepts fire on the right images, and in the right places?"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.models.classifier import LinearOutput
from cctlib.models.output import HeadOutput, Output
from cctlib.runs.scoring.base import Measure, Scores
from cctlib.training.batches import Batch
from cctlib.training.job import Job


def near(targets: Tensor, grid: tuple[int, int]) -> Tensor:
    """Flag the marked patches and their eight neighbours. Both are (batch, patches, concepts)."""
    maps = (targets > 0).float().unflatten(1, grid).permute(0, 3, 1, 2)
    return F.max_pool2d(maps, 3, stride=1, padding=1).permute(0, 2, 3, 1).flatten(1, 2)


class Pointing(Measure):
    """Adds up, batch by batch, how well a head with spatial labels matches them.

    Pointing counts each concept that an image has, on a part that is in view. It is a hit if the
    patch that attends most to the concept is within one patch of that part, diagonals included.
    Chance is what a patch drawn at random would score. A harder baseline that still ignores the
    image gives each concept one fixed patch, the best for these very images.
    """

    def __init__(self, job: Job, ids: Tensor) -> None:
        self.grid = job.cache.grid
        self._hits = 0.0
        self._count = 0.0
        self._close = torch.zeros(())  # (patches, concepts): the hits that each would have scored
        self._scores: dict[str, list[Tensor]] = {}
        self._truths: dict[str, list[Tensor]] = {}

    def add(self, output: Output, batch: Batch) -> None:
        if isinstance(output, LinearOutput):
            return
        for name, marks in batch.targets.items():
            marks = marks.cpu()
            if name == "global" and output.concept_scores is not None:
                scores = output.concept_scores.cpu()
            elif name == "spatial" and isinstance(output, HeadOutput):
                scores, peaks = output.attention[name].mean(1).cpu().max(1)
                self._point(peaks, marks)
                marks = marks.amax(1)
            elif name == "spatial" and output.places is not None:
                self._point(output.places[:, -marks.shape[-1] :].argmax(-1).cpu(), marks)
                continue  # its concepts are all scored as global ones
            else:  # a head that does not score these concepts
                continue
            self._scores.setdefault(name, []).append(scores)
            self._truths.setdefault(name, []).append(marks)

    def _point(self, peaks: Tensor, marks: Tensor) -> None:
        close = near(marks, self.grid)
        self._hits += close.gather(1, peaks[:, None]).sum().item()
        self._close = self._close + close.sum(0)
        self._count += (marks.amax(1) > 0).sum().item()

    def finish(self, scores: Scores) -> None:
        """Add the pointing scores and the mean average precisions, in percent."""
        metrics = scores.metrics
        if self._count:
            metrics["pointing"] = 100 * self._hits / self._count
            metrics["pointing_chance"] = 100 * self._close.mean(0).sum().item() / self._count
            metrics["pointing_fixed"] = 100 * self._close.amax(0).sum().item() / self._count
        for name, found in self._scores.items():
            rows = _average_precisions(torch.cat(self._truths[name]), torch.cat(found))
            if rows:
                precision, chance = 100 * np.mean(rows, 0)
                metrics[f"{name}_average_precision"] = float(precision)
                metrics[f"{name}_average_precision_chance"] = float(chance)


def _average_precisions(truths: Tensor, scores: Tensor) -> list[tuple[float, float]]:
    """Return each concept's average precision and its chance level, over its labelled images."""
    from sklearn.metrics import average_precision_score  # slow to import

    rows = []
    for column, score in zip(truths.T, scores.T, strict=True):
        known = ~column.isnan()
        truth = column[known]
        if (truth > 0).any() and (truth == 0).any():  # with no "no", any ranking scores 100
            rows.append((average_precision_score(truth > 0, score[known]), truth.mean().item()))
    return rows
