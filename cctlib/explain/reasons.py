"""What a grounded model says about one photo: here the explanation is the whole decision."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torch import Tensor

from cctlib.explain.decision import Concept, Explanation
from cctlib.models.attributes import yes_or_no
from cctlib.models.grounded_output import DecisionsOutput, GroundedOutput
from cctlib.runs.crops import SEEN, Crops

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class GroundedExplanation(Explanation):
    """A concept's `attention` is a part's presence, or a decision's 0 or 1."""

    output: GroundedOutput  # type: ignore[assignment]
    crops: Crops | None = None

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
        """A concept as decided, such as "red head? no". A part or a value is just its name."""
        number = self.concept_names.index(name)
        if isinstance(self.output, DecisionsOutput) and yes_or_no(self.output.attributes)[number]:
            value = self.output.values[0, number].item()
            word = {0.0: "no", 1.0: "yes"}.get(value, f"{value:.0%} yes")
            return f"{name}? {word}"
        return name

    @cached_property
    def maps(self) -> dict[str, Tensor]:
        """(rows, columns) over `image`: a part's region, or where a decision was read."""
        maps = self.output.places[0] if self.beliefs else self.output.attention["spatial"][0, 0].T
        return dict(zip(self.concept_names, maps.cpu().unflatten(1, self.grid), strict=True))

    def _concepts(self, stream: str) -> list[Concept]:
        if stream != self.output.stream:  # a decision with points is listed again, with no vote
            both = self._concepts(self.output.stream)
            return [x._replace(contribution=0.0) for x in both if x.name in self.names.of(stream)]
        values = self.output.values[0].tolist()
        votes = self.output.votes[0, :, self.answer].tolist()
        peaks = self.output.places[0].argmax(1).tolist()
        places = [
            self._centre(peak) if self.beliefs or value > SEEN else None
            for peak, value in zip(peaks, values, strict=True)
        ]
        found = map(Concept, self.concept_names, values, votes, places)
        return sorted(found, key=lambda each: (-each.attention, -self.beliefs.get(each.name, 0)))

    def _found(self, concept: str, stream: str | None, at_patch: bool) -> tuple[str, int]:
        if concept not in self.concept_names:  # as the other models call what they find
            concept = re.sub(r"^latent (?=\d+$)", "part ", str(concept))
        if self.beliefs and stream != "global" and concept in self.names.spatial_concepts:
            return super()._found(concept, "global", False)
        return super()._found(concept, stream, at_patch)

    def to_dict(self) -> dict[str, Any]:
        own = ("runner_up", "margin", "margin_bias", "reasons", "beliefs")
        return super().to_dict() | {name: getattr(self, name) for name in own}

    def figure(self) -> "Figure":
        from cctlib.explain import outlines  # loads Matplotlib

        return outlines.explanation(self)

    def __repr__(self) -> str:
        strongest = [*self.reasons.items()][:4]
        votes = ", ".join(f"{self.said(name)} ({vote:+.2f})" for name, vote in strongest if vote)
        lines = [
            f"{self.prediction} ({self.probabilities[self.prediction]:.0%})",
            f"  ahead of {self.runner_up} by {self.margin:.2f}: {votes}",
            self.notice,
        ]
        return "\n".join(lines).strip()
