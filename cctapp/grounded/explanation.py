"""What a grounded model says about one photo: here the explanation is the whole decision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from cctapp.grounded.attributes import yes_or_no
from cctapp.grounded.crops import Crops
from cctapp.grounded.output import SEEN, DecisionsOutput
from cctlib.explain import Concept, Explanation
from cctlib.models.regions import middles

if TYPE_CHECKING:
    from matplotlib.figure import Figure


SHOWN = {"windows": 3, "parts": 5, "decisions": 8}  # in a picture


class Region(NamedTuple):
    name: str
    vote: float  # against the runner-up
    mask: Tensor  # (rows, columns)
    part: int


@dataclass(frozen=True, repr=False, eq=False)
class GroundedExplanation(Explanation):
    """A concept's `attention` is a part's presence, or a decision's 0 or 1.

    `runner_up` is the second class. A decision to which your table gave points is listed in
    `spatial_concepts` too, with no contribution there.
    """

    crops: Crops | None = None
    measured: bool = False  # whether the votes are measured; then the bias is their base
    regions: str = "slots"  # or "parts" or "windows"
    isolated: bool = False  # whether each vote comes from its own region's pixels alone
    show_places: bool = False  # see `with_places`

    @property
    def concept_names(self) -> tuple[str, ...]:
        return self.names.of(self.output.stream)

    @cached_property
    def second(self) -> int:
        return int(self.output.logits[0].argsort(descending=True, stable=True)[1])

    @property
    def runner_up(self) -> str:
        return self.names.classes[self.second]

    @property
    def margin(self) -> float:
        """The prediction's logit less the runner-up's: `margin_bias` plus all the `reasons`."""
        return self._lead(self.output.logits[0]).item()

    @property
    def margin_bias(self) -> float:
        return self._lead(self.output.bias).item()

    @cached_property
    def reasons(self) -> dict[str, float]:
        """Each concept's vote for the prediction less its vote for the runner-up, largest first."""
        votes = zip(self.concept_names, self._lead(self.output.votes[0]).tolist(), strict=True)
        return dict(sorted(votes, key=lambda vote: -abs(vote[1])))

    def _lead(self, by_class: Tensor) -> Tensor:
        return by_class[..., self.answer] - by_class[..., self.second]

    @cached_property
    def beliefs(self) -> dict[str, float]:
        """The probability that each decision was taken from. Empty with no concept labels."""
        scores = self.output.concept_scores
        if scores is None:
            return {}
        return dict(zip(self.concept_names, scores[0].tolist(), strict=True))

    def said(self, name: str) -> str:
        """Word a concept as decided, such as "red head? no". A part or a value keeps its name."""
        number = self.concept_names.index(name)
        if isinstance(self.output, DecisionsOutput) and yes_or_no(self.output.attributes)[number]:
            value = self.output.values[0, number].item()
            word = {0.0: "no", 1.0: "yes"}.get(value, f"{value:.0%} yes")
            return f"{name}? {word}"
        return name

    @cached_property
    def maps(self) -> dict[str, Tensor]:
        """(rows, columns) over `image`: a part's region, or where a decision was read."""
        return dict(zip(self.concept_names, self.output.maps[0].cpu(), strict=True))

    @cached_property
    def concept_masks(self) -> Tensor:
        """(concepts, rows, columns) over `image`: all the regions that belong to each."""
        masks, owners = self.output.masks[0].cpu(), self.output.owners[0].cpu()
        return torch.stack([masks[owners == n].any(0) for n in range(len(self.concept_names))])

    @cached_property
    def region_reasons(self) -> Tensor:
        """Each region's vote for the prediction less its vote for the runner-up."""
        return self._lead(self.output.region_votes[0]).cpu()

    @cached_property
    def strongest_regions(self) -> list[Region]:
        """What a picture outlines: windows, or else parts or decisions."""
        if self.regions == "windows" and not self.beliefs:
            masks, owners = self.output.masks[0].cpu(), self.output.owners[0].cpu()
            order = [n for n in self.region_reasons.argsort(descending=True) if owners[n] >= 0]
            return [
                Region(f"window {rank}", self.region_reasons[n].item(), masks[n], int(owners[n]))
                for rank, n in enumerate(order[: SHOWN["windows"]], 1)
            ]
        voting = [
            (x, vote, self.concept_names.index(x)) for x, vote in self.reasons.items() if vote
        ]
        most = SHOWN["decisions" if self.beliefs else "parts"]
        return [Region(x, vote, self.concept_masks[n], n) for x, vote, n in voting[:most]]

    @cached_property
    def evidence(self) -> Tensor:
        """(rows, columns) over `image`, summing to the `margin`: each region's vote is spread over
        its cells, and the bias over all of them."""
        masks = self.output.masks[0].cpu().float()
        masks = masks / masks.sum((1, 2), keepdim=True).clamp(min=1)
        spread = (self.region_reasons[:, None, None] * masks).sum(0)
        return spread + (self.margin - spread.sum()) / spread.numel()

    def _concepts(self, stream: str) -> list[Concept]:
        if stream != self.output.stream:  # a decision with points is listed again, with no vote
            both = self._concepts(self.output.stream)
            return [x._replace(contribution=0.0) for x in both if x.name in self.names.of(stream)]
        values = self.output.values[0].tolist()
        votes = self.output.votes[0, :, self.answer].tolist()
        slots = self.regions == "slots"
        peaks = self.output.places[0].argmax(1) if slots else middles(self.output.maps[0])
        places = [
            self._centre(peak) if self.beliefs or value > SEEN else None
            for peak, value in zip(peaks.tolist(), values, strict=True)
        ]
        found = map(Concept, self.concept_names, values, votes, places)
        return sorted(found, key=lambda each: (-each.attention, -self.beliefs.get(each.name, 0)))

    def _found(self, concept: str, stream: str | None, at_patch: bool) -> tuple[str, int]:
        if self.beliefs and stream != "global" and concept in self.names.spatial_concepts:
            return super()._found(concept, "global", False)
        return super()._found(concept, stream, at_patch)

    def strongest(self, count: int) -> list[tuple[str, float]]:
        """List the largest votes for the answer, against the runner-up."""
        return [(self.said(name), vote) for name, vote in self.reasons.items() if vote > 0][:count]

    def to_dict(self) -> dict[str, Any]:
        own = ("runner_up", "margin", "margin_bias", "reasons", "beliefs", "isolated")
        return super().to_dict() | {name: getattr(self, name) for name in own}

    def with_places(self) -> "GroundedExplanation":
        """Return a copy whose picture also shows where each deciding attribute was read."""
        return replace(self, show_places=True)

    def figure(self) -> "Figure":
        from cctapp.grounded import attribute_picture, picture  # they load Matplotlib

        if self.beliefs:
            return attribute_picture.draw(self, self.show_places)
        return picture.draw(self)

    def __repr__(self) -> str:
        strongest = [*self.reasons.items()][:4]
        votes = ", ".join(f"{self.said(name)} ({vote:+.2f})" for name, vote in strongest if vote)
        lines = [
            f"{self.prediction} ({self.probabilities[self.prediction]:.0%})",
            f"  ahead of {self.runner_up} by {self.margin:.2f}: {votes}",
            self.notice,
        ]
        return "\n".join(lines).strip()
