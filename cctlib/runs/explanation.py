"""What a trained model says about one photo."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from cctlib.errors import InputError
from cctlib.files import write_bytes
from cctlib.models.classifier import LinearOutput, Output
from cctlib.training.build import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLASSES_KEPT = 5
FORMATS = ("png", "pdf", "svg")


class Concept(NamedTuple):
    name: str
    attention: float  # a spatial concept's is on the patch that attends to it most
    contribution: float  # to the predicted class's logit
    place: tuple[float, float] | None = None  # x, y of that patch's centre, in the photo's pixels


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """Draws itself in a notebook. Concepts are listed by falling attention."""

    prediction: str
    probabilities: dict[str, float]  # of the likeliest classes
    logit: float  # the prediction's: `bias` plus every concept's contribution
    bias: float
    global_concepts: list[Concept]
    spatial_concepts: list[Concept]
    maps: dict[str, Tensor]  # each spatial concept's attention: (rows, columns) over `image`
    model: str
    image: Tensor  # the part of the photo that the model saw
    corner: tuple[int, int]  # where that part starts in the photo
    notice: str = ""

    @classmethod
    def of(
        cls, output: Output, names: Names, grid: tuple[int, int], smoothing: float, **seen: Any
    ) -> "Explanation":
        """`output` is for one image; `seen` has the fields from `model` on."""
        if isinstance(output, LinearOutput):
            raise InputError("A linear model has no concepts to show. Explain with a CT or a CCT.")
        # Label smoothing teaches a model to hand every class a fixed share. Take that back.
        earned = (output.logits[0].softmax(0) - smoothing / len(names.classes)).clamp(min=0)
        likeliest = (earned / earned.sum()).topk(min(CLASSES_KEPT, len(names.classes)))
        answer = int(likeliest.indices[0])
        (height, width), (left, top) = seen["image"].shape[1:], seen["corner"]
        found: dict[str, list[Concept]] = {"global": [], "spatial": []}
        maps = {}
        for stream, out in output.streams.items():
            titles = names.global_concepts if stream == "global" else names.spatial_concepts
            votes, columns = out.contributions[0, :, answer], out.attention[0].mean(0).T.cpu()
            for name, vote, attention in zip(titles, votes.tolist(), columns, strict=True):
                if stream == "global":
                    found[stream].append(Concept(name, attention.mean().item(), vote))
                    continue
                maps[name] = attention.view(grid)
                row, column = divmod(int(attention.argmax()), grid[1])
                place = (
                    left + (column + 0.5) * width / grid[1],
                    top + (row + 0.5) * height / grid[0],
                )
                found[stream].append(Concept(name, attention.max().item(), vote, place))
        for concepts in found.values():
            concepts.sort(key=lambda concept: -concept.attention)
        return cls(
            names.classes[answer],
            {names.classes[n]: p.item() for p, n in zip(*likeliest, strict=True)},
            output.logits[0, answer].item(),
            output.bias[answer].item(),
            found["global"],
            found["spatial"],
            maps,
            **seen,
        )

    def to_dict(self) -> dict[str, Any]:
        """All but the pixels and the maps, ready for JSON."""
        plain = ("prediction", "probabilities", "logit", "bias", "model", "notice")
        return {name: getattr(self, name) for name in plain} | {
            name: [concept._asdict() for concept in getattr(self, name)]
            for name in ("global_concepts", "spatial_concepts")
        }

    def figure(self) -> "Figure":
        from cctlib.viz import pointers  # plots depend on runs, so not at the top

        return pointers.explanation(self)

    def save(self, file: str | Path) -> None:
        """Write the figure as PNG, PDF or SVG, by the file's suffix."""
        path = Path(file).expanduser()
        if (kind := path.suffix[1:].lower()) not in FORMATS:
            raise InputError(f"Cannot save a figure as {path.name}. End it in one of {FORMATS}.")
        write_bytes(path, self._render(kind, 180))

    def _render(self, kind: str, dpi: int) -> bytes:
        from cctlib.viz import style

        return style.render(self.figure(), kind, dpi)

    def _repr_png_(self) -> bytes:
        return self._render("png", 100)

    def __repr__(self) -> str:
        lines = [f"{self.prediction} ({self.probabilities[self.prediction]:.0%})"]
        for concepts in filter(None, (self.global_concepts, self.spatial_concepts)):
            lines.append("  " + ", ".join(f"{c.name} ({c.attention:.2f})" for c in concepts[:3]))
        return "\n".join([*lines, self.notice]).strip()
