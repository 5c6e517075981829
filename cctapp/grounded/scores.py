"""Are the attributes' values right, the unusual ones too, and does correcting them help?"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cctapp.grounded.attributes import attributes_of, decided, siblings, yes_or_no
from cctlib.models.output import Output
from cctlib.runs.scoring.base import Measure, Scores, ticks_only
from cctlib.runs.scoring.interventions import COUNTS
from cctlib.runs.scoring.votes import votes_of
from cctlib.training.batches import Batch
from cctlib.training.job import Job

EVERY_COUNT = 12  # with more attributes, the curve has only some counts


class AttributeValues(Measure):
    """Adds up, batch by batch, a model's decisions on data with several attributes.

    Attention says which of an attribute's values is likeliest, but not whether to say yes. So
    yes-or-no concepts are scored only for a model whose scores are probabilities.
    """

    @classmethod
    def applies(cls, job: Job, ids: Tensor) -> bool:
        return bool(job.names.global_concepts and job.data.concepts[ids].nansum())

    def __init__(self, job: Job, ids: Tensor) -> None:
        data = job.data
        self._unscored = ticks_only(data.concepts[ids])
        train = slice(data.train_count)
        marks = data.concepts[train]
        self.attributes = attributes_of(data.concept_names, marks)
        self.count = len(self.attributes.unique())
        classes = F.one_hot(data.labels[train], len(data.class_names)).float().T
        rates = (classes @ marks.nan_to_num()) / (classes @ (~marks.isnan()).float()).clamp(min=1)
        self.usual = decided(rates, self.attributes)
        self._seen: list[tuple[Tensor, Tensor, Tensor]] = []
        self._right: list[Tensor] = []

    @property
    def counts(self) -> list[int]:
        some = range(1, self.count) if self.count <= EVERY_COUNT else COUNTS
        return [0, *(n for n in some if n < self.count), self.count]

    def add(self, output: Output, batch: Batch) -> None:
        marks = batch.targets["global"].cpu().masked_fill(self._unscored, torch.nan)
        labels = batch.labels.cpu()
        single = yes_or_no(self.attributes)
        probabilities = output.evidence is not None
        if output.concept_scores is None or self.count < 2 or (single.any() and not probabilities):
            return
        scores = output.concept_scores.cpu()
        beliefs = scores.where(
            single, scores / (scores @ siblings(self.attributes).float() + 1e-30)
        )
        values = decided(beliefs, self.attributes)
        self._seen.append((values, marks, self.usual[labels]))
        votes = votes_of(output)
        if votes:
            ranks = self._ranks(beliefs, values)
            truth = marks.nan_to_num()[:, None]
            given = [((ranks < count) & ~marks.isnan())[:, None] for count in self.counts]
            corrected = torch.stack([votes.corrected(truth, each) for each in given], 1)
            self._right.append(votes.predict(corrected) == labels[:, None])

    def _ranks(self, beliefs: Tensor, values: Tensor) -> Tensor:
        """Give each concept its attribute's rank, from the least certain to the most."""
        chosen = (beliefs * values) @ siblings(self.attributes).float()
        certainty = chosen.where(~yes_or_no(self.attributes), beliefs.maximum(1 - beliefs))
        firsts, own = self.attributes.unique(return_inverse=True)
        return certainty[:, firsts].argsort(dim=1, stable=True).argsort(1)[:, own]

    def finish(self, scores: Scores) -> None:
        scores.metrics.update(self.metrics())
        if self._right:
            accuracy = 100 * torch.cat(self._right).double().mean(0)
            curve = zip(self.counts, accuracy.tolist(), strict=True)
            scores.curves["corrected_attributes"] = dict(curve)

    def metrics(self) -> dict[str, float]:
        """Return percentages. F1 is the mean over an attribute's values, then over attributes."""
        if not self._seen:
            return {}
        values, marks, usual = map(torch.cat, zip(*self._seen, strict=True))
        single = yes_or_no(self.attributes)
        # A "no" is one more value.
        values, marks, usual = (torch.cat([x, 1 - x[:, single]], 1) for x in (values, marks, usual))
        attributes = torch.cat([self.attributes, self.attributes[single]])
        true = marks == 1
        hits = true & (values == 1)
        if not true.any():
            return {}
        said = (values == 1) & ~marks.isnan()
        f1 = 2 * hits.sum(0) / (true.sum(0) + said.sum(0))  # NaN for a value that never occurs
        each = torch.stack([f1[attributes == n].nanmean() for n in attributes.unique()])
        metrics = {"concept_f1": each.nanmean(), "value_accuracy": hits.sum() / true.sum()}
        unusual = true & (usual == 0)
        if unusual.any():
            metrics["unusual_value_accuracy"] = hits[unusual].double().mean()
        return {name: 100 * value.item() for name, value in metrics.items()}
