"""MultiplexNet (Hoernle et al. 2022): one output for each way to satisfy the constraint.

A categorical variable picks among them, so every prediction satisfies it.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Terms
from cctpaper.rivals.constraint import SHARE, NestedRival

LEAD = math.log(SHARE / (1 - SHARE)) + 1e-3  # a little more, against rounding


class MultiplexNet(NestedRival):
    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        self.selector = nn.Linear(dim, classes)

    def branches(self, fine: Tensor) -> Tensor:
        """Lift each class's logits until they lead by enough: (batch, classes, concepts)."""
        lift = F.softplus(LEAD + self.log_mass(fine, inside=False) - self.log_mass(fine))
        return fine.float()[:, None] + lift[..., None] * self.members

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> PlainOutput:
        summary = self.dropped(summary)
        logits = self.selector(summary)
        branches = self.branches(self.fine(summary))
        chosen = branches[torch.arange(len(logits)), logits.argmax(1)]
        return PlainOutput(logits, None, chosen.softmax(-1), {"branches": branches})

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        """Return the variational bound, which sums the choice out. It reads no class label."""
        assert concepts is not None
        choice = output.logits.float().log_softmax(-1)
        costs = self.fine_costs(output.inner["branches"], concepts)
        terms = {"bound": (choice.exp() * (costs + choice)).sum(-1).mean()}
        if self.original:
            lowest, best = costs.min(-1)
            labelled = concepts.nan_to_num().any(-1)  # with no label, no branch is best
            terms["best"] = lowest.mean()
            terms["selector"] = (F.nll_loss(choice, best, reduction="none") * labelled).mean()
        return terms
