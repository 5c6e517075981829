"""The hierarchical model of Hoernle et al. (2022): the class first, then a fine class within it."""

from torch import Tensor, nn

from cctlib.models import PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Terms
from cctpaper.rivals.constraint import NestedRival


class Hierarchical(NestedRival):
    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts)
        self.coarse = nn.Linear(dim, classes)

    def within(self, fine: Tensor, classes: Tensor) -> Tensor:
        return fine.float().masked_fill(~self.members[classes], -1e4)

    def forward(self, summary: Tensor, patches: Tensor | None = None) -> PlainOutput:
        summary = self.dropped(summary)
        logits = self.coarse(summary)
        fine = self.fine(summary)
        scores = self.within(fine, logits.argmax(1)).softmax(-1)
        return PlainOutput(logits, concept_scores=scores, inner={"fine": fine})

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        return {
            "classes": self.cross_entropy(output.logits, labels),
            "fine": self.fine_costs(self.within(output.inner["fine"], labels), concepts).mean(),
        }
