"""What a trained model says about one photo."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from cctlib.errors import InputError
from cctlib.files import save
from cctlib.training.build import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLASSES_KEPT = 5
EDITED = "The attention was edited."
FORMATS = ("png", "pdf", "svg")


class Concept(NamedTuple):
    name: str
    attention: float  #: a spatial concept's is on the patch that attends to it most
    contribution: float  #: to the predicted logit; for its sign, see `centred_contributions`
    place: tuple[float, float] | None = None  #: x, y of that patch's centre, in the photo's pixels


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What a model says of one photo. It draws itself in a notebook.

    `global_concepts` and `spatial_concepts` are listed by falling attention. Each has a `name`, its
    `attention`, its `contribution` to the predicted logit, and, if it is spatial, a `place`: the x
    and y of the patch that attends to it most. The `logit` is the `bias` plus every contribution.
    `unfamiliar` says whether the photo is unlike the training photos, if the model can tell.
    """

    output: Any  #: a `HeadOutput`, or another `SummedOutput`, for this one photo
    names: Names
    grid: tuple[int, int]  #: rows and columns of patches
    calibrate: Callable[[Tensor], Tensor]  #: from logits to probabilities
    model: str
    image: Tensor  #: the part of the photo that the model saw
    corner: tuple[int, int]  #: where that part starts in the photo
    notice: str = ""
    temperature: float | None = None  #: this and the next are None if the model is not calibrated
    unfamiliar: bool | None = None

    @cached_property
    def answer(self) -> int:
        return int(self.output.logits[0].argmax())

    @property
    def prediction(self) -> str:
        return self.names.classes[self.answer]

    @property
    def chances(self) -> Tensor:
        """Every class's probability, in the order of `names.classes`."""
        return self.calibrate(self.output.logits[0]).cpu()

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """Of the likeliest classes."""
        logits = self.output.logits[0]
        order = logits.argsort(descending=True, stable=True)[:CLASSES_KEPT].tolist()
        shares = self.chances
        return {self.names.classes[n]: shares[n].item() for n in order}

    @property
    def logit(self) -> float:
        """The prediction's: `bias` plus every concept's contribution."""
        return self.output.logits[0, self.answer].item()

    @property
    def bias(self) -> float:
        return self.output.bias[self.answer].item()

    @property
    def centred_logit(self) -> float:
        """How far the prediction's logit is above the mean of the other classes'."""
        return self.output.centred_logits[0, self.answer].item()

    @property
    def centred_bias(self) -> float:
        return self.output.centred_bias[self.answer].item()

    @cached_property
    def centred_contributions(self) -> dict[str, dict[str, float]]:
        """By stream and concept: what it adds to the prediction, less its mean for the others.

        These and `centred_bias` sum to `centred_logit`.
        """
        return {
            stream: dict(zip(self.names.of(stream), votes[0, :, self.answer].tolist(), strict=True))
            for stream, votes in self.output.centred_contributions.items()
        }

    @cached_property
    def votes(self) -> list[tuple[str, float]]:
        """The centred contributions of both streams, by name, the largest in size first."""
        votes = []
        for stream, contributions in self.centred_contributions.items():
            for name, value in contributions.items():
                votes.append((self.vote_name(stream, name), value))
        return sorted(votes, key=lambda vote: -abs(vote[1]))

    def vote_name(self, stream: str, concept: str) -> str:
        """Name a vote. A concept that is in both streams has two, which need two names."""
        twice = stream == "spatial" and concept in self.names.global_concepts
        return f"{concept} (patches)" if twice else concept

    @cached_property
    def global_concepts(self) -> list[Concept]:
        return self._concepts("global")

    @cached_property
    def spatial_concepts(self) -> list[Concept]:
        return self._concepts("spatial")

    @cached_property
    def maps(self) -> dict[str, Tensor]:
        """Each spatial concept's attention: (rows, columns) over `image`."""
        if "spatial" not in self.output.streams:
            return {}
        maps = self.output.attention["spatial"][0].mean(0).T.cpu().unflatten(1, self.grid)
        return dict(zip(self.names.spatial_concepts, maps, strict=True))

    def _concepts(self, stream: str) -> list[Concept]:
        if stream not in self.output.streams:
            return []
        out = self.output.streams[stream]
        votes = out.contributions[0, :, self.answer].tolist()
        attention = out.attention[0].mean(0)  # (tokens, concepts)
        if stream == "global":
            found = map(Concept, self.names.global_concepts, attention.mean(0).tolist(), votes)
        else:
            peaks, patches = (each.tolist() for each in attention.max(0))
            places = map(self._centre, patches)
            found = map(Concept, self.names.spatial_concepts, peaks, votes, places)
        return sorted(found, key=lambda concept: -concept.attention)

    def _centre(self, patch: int) -> tuple[float, float]:
        height, width = self.image.shape[1:]
        left, top = self.corner
        rows, columns = self.grid
        row, column = divmod(patch, columns)
        return left + (column + 0.5) * width / columns, top + (row + 0.5) * height / rows

    def intervene(
        self,
        concept: str,
        *,
        to: float | None = None,
        scale: float | None = None,
        patch: tuple[int, int] | None = None,
        stream: str | None = None,
        renormalise: bool = True,
    ) -> "Explanation":
        """Explain the answer with one concept's attention set `to` a value, or scaled.

        Args:
            patch: a row and column of `maps`, to change a spatial concept there alone.
            stream: for a name that both streams have; the default is "global", or with a `patch`
                "spatial".
            renormalise: the other concepts share what is left of 1, in their old proportions.
        """
        stream, number = self._found(concept, stream, patch is not None)
        patches = [*product(*map(range, self.grid))]
        if patch is not None and (not isinstance(patch, Sequence) or tuple(patch) not in patches):
            raise InputError(f"patch is a (row, column) from (0, 0) to {patches[-1]}, not {patch}.")
        output = self.output.intervene(
            number,
            to=to,
            scale=scale,
            stream=stream,
            patch=None if patch is None else patches.index(tuple(patch)),
            renormalise=renormalise,
        )
        notice = f"{self.notice.removesuffix(EDITED).strip()} {EDITED}".strip()
        return replace(self, output=output, notice=notice)

    def _found(self, concept: str, stream: str | None, at_patch: bool) -> tuple[str, int]:
        """Return the stream in which to change a concept, and its number there."""
        streams = [
            s for s in self.output.streams if concept in self.names.of(s) and stream in (s, None)
        ]
        if not streams:
            known = self.names.global_concepts + self.names.spatial_concepts
            close = difflib.get_close_matches(str(concept), known, 3, 0)
            raise InputError(f"The model has no concept {concept!r}. The nearest are {close}.")
        stream = streams[-1 if at_patch else 0]
        if at_patch and stream == "global":
            raise InputError(f"{concept!r} is a global concept. Leave patch out.")
        return stream, self.names.of(stream).index(concept)

    def strongest(self, count: int) -> list[tuple[str, float]]:
        """List the largest votes for the answer."""
        return [vote for vote in self.votes if vote[1] > 0][:count]

    def to_dict(self) -> dict[str, Any]:
        """Return all but the pixels and the maps, ready for JSON."""
        plain = ("prediction", "probabilities", "logit", "bias", "centred_logit", "centred_bias")
        found = {name: getattr(self, name) for name in (*plain, "model", "notice", "unfamiliar")}
        for stream in ("global", "spatial"):
            centred = self.centred_contributions.get(stream, {})
            found[f"{stream}_concepts"] = [
                concept._asdict() | {"centred_contribution": centred.get(concept.name, 0.0)}
                for concept in self._concepts(stream)
            ]
        return found

    def figure(self) -> "Figure":
        """Draw the picture as a Matplotlib figure."""
        from cctlib.explain.picture import draw  # loads Matplotlib

        return draw(self)

    def save(self, file: str | Path) -> None:
        """Write the figure as PNG, PDF or SVG, by the file's suffix."""
        path = Path(file).expanduser()
        kind = path.suffix[1:].lower()
        if kind not in FORMATS:
            raise InputError(f"Cannot save a figure as {path.name}. End it in one of {FORMATS}.")
        save(path, self._render(kind, 180))

    def _render(self, kind: str, dpi: int) -> bytes:
        from cctlib.explain.style import render

        return render(self.figure(), kind, dpi)

    def _repr_png_(self) -> bytes:
        return self._render("png", 100)

    def __repr__(self) -> str:
        lines = [f"{self.prediction} ({self.probabilities[self.prediction]:.0%})"]
        for stream in self.output.streams:
            strongest = [each for each in self._concepts(stream)[:3] if each.attention >= 0.005]
            named = ", ".join(f"{each.name} ({each.attention:.2f})" for each in strongest)
            lines.append(f"  attention, {stream}: {named}")
        votes = ", ".join(f"{name} ({value:+.2f})" for name, value in self.votes[:3] if value)
        lines.append(f"  votes, against the other classes: {votes}")
        return "\n".join([*lines, self.notice]).strip()
