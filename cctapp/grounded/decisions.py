"""Concepts as decisions: yes or no, or one value of an attribute."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctapp.grounded.attributes import attributes_of, siblings, yes_or_no

SURE = 0.98  # no class is taken to have, or to lack, a concept more surely than this


class Decisions(nn.Module):
    """Reads each concept from its place, and holds the table through which the decisions vote.

    A place is a mixture of the parts. A part gives two opinions on a concept: a small network's,
    and what is usual in the classes whose typical part it is like.
    """

    attributes: Tensor  # (concepts,); see `attributes_of`
    rates: Tensor  # (classes, concepts): how often a class has a concept
    weights: Tensor  # (concepts, 1), on the table's rows

    def __init__(
        self, parts: int, dim: int, width: int, concepts: int, classes: int, dropout: float
    ) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.zeros(concepts, parts))
        self.dropout = nn.Dropout(dropout)
        self.hidden = nn.Linear(dim, width, bias=False)
        self.part_bias = nn.Parameter(torch.zeros(parts, width))
        self.direct = nn.Linear(width, concepts)
        nn.init.zeros_(self.direct.weight)
        self.sharpness = nn.Parameter(torch.full((parts, 1), 3.7))  # a logarithm
        self.trust = nn.Parameter(torch.ones(concepts))  # in what is usual
        self.sheet = nn.Parameter(torch.zeros(concepts, classes))
        self.register_buffer("attributes", torch.arange(concepts))
        self.register_buffer("rates", torch.full((classes, concepts), 0.5))
        self.register_buffer("weights", torch.ones(concepts, 1))

    @property
    def table(self) -> Tensor:
        """(concepts, classes): what a concept adds to each logit as it goes from 0 to 1."""
        return self.sheet * self.weights

    @property
    def places(self) -> Tensor:
        """(concepts, parts), summing to 1 over the parts."""
        return (10 * self.mixing).softmax(1)

    def one_place(self, present: Tensor) -> Tensor:
        """Pick the best part in view: (batch, concepts, parts). It learns as a mixture would."""
        soft = (10 * self.mixing - 1e4 * ~present[:, None]).softmax(-1)
        return F.one_hot(soft.argmax(-1), soft.shape[-1]) + (soft - soft.detach())

    def forward(self, parts: Tensor, likeness: Tensor, places: Tensor) -> Tensor:
        """Score each concept from the parts (batch, parts, dim) and their likeness to classes."""
        direct = self.direct(F.gelu(self.hidden(self.dropout(parts)) + self.part_bias))
        usual = (self.sharpness.exp() * likeness).softmax(-1) @ self.rates
        opinions = direct + self.trust * self._log_odds(usual)  # (batch, parts, concepts)
        return (opinions * places.mT).sum(1)

    def _log_odds(self, rates: Tensor) -> Tensor:
        return torch.where(yes_or_no(self.attributes), rates.logit(), rates.log())

    @torch.no_grad()
    def start(self, names: Sequence[str], marks: Tensor, labels: Tensor) -> Tensor:
        """Count the training labels, and fill the table as naive Bayes would. Returns its bias."""
        classes = F.one_hot(labels, len(self.rates)).float().T
        known = classes @ (~marks.isnan()).float()
        marked = classes @ marks.nan_to_num()
        overall = (marked.sum(0) + 0.5) / (known.sum(0) + 1)
        rates = (marked + 1e-3 * overall) / (known + 1e-3)
        # Pearson's test, at three deviations: labels that say nothing of the class get no vote.
        chi_squared = (known * (rates - overall).square()).sum(0) / (overall * (1 - overall))
        freedom = ((known > 0).sum(0) - 1).clamp(min=1)
        telling = chi_squared > freedom + 3 * (2 * freedom).sqrt()
        attributes = attributes_of(names, marks)
        telling = (siblings(attributes) & telling).any(1)
        self.attributes.copy_(attributes)
        temper = len(attributes.unique()) ** -0.5  # naive Bayes counts like concepts many times
        self.weights.copy_(temper * telling[:, None])
        self.rates.copy_(rates.where(telling, overall).clamp(1 - SURE, SURE))
        self.sheet.copy_(self._log_odds(self.rates).T)
        halfway = (self.rates * (1 - self.rates)).log() / 2
        bias = halfway @ yes_or_no(self.attributes).float()
        return temper * (bias - bias.mean())
