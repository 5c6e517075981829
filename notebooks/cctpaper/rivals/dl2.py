"""DL2 (Fischer et al. 2019): the constraint becomes a loss that is zero exactly where it holds."""

from typing import ClassVar

from torch import Tensor

from cctlib.models import PlainOutput
from cctpaper.rivals.base import Terms
from cctpaper.rivals.constraint import SHARE, NestedRival


def violation(masses: Tensor) -> Tensor:
    """Score "each mass <= 1 - SHARE or >= SHARE", in which "or" multiplies and "each" adds."""
    return ((masses - (1 - SHARE)).relu() * (SHARE - masses).relu()).sum(-1)


class DL2(NestedRival):
    WEIGHTS: ClassVar = {"constraint": 0.6}

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> PlainOutput:
        fine = self.fine(self.dropped(summary))
        return PlainOutput(self.log_mass(fine), None, fine.softmax(-1), {"fine": fine})

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        return {
            "fine": self.fine_costs(output.inner["fine"], concepts).mean(),
            "constraint": violation(output.logits.softmax(-1)).mean(),
        }
