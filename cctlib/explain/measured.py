"""Measured votes for one photo and any trained model, and their picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from cctlib.data.transforms import Transform
from cctlib.errors import InputError
from cctlib.explain.shapley import base_logits, shapley_votes
from cctlib.models.regions import divide
from cctlib.runs.loading import load
from cctlib.runs.trained import TrainedModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class MeasuredVotes:
    """What each region adds to the `margin`: the prediction's logit less the runner-up's."""

    prediction: str
    runner_up: str
    margin: float  #: the `base` plus all the `votes`
    base: float  #: the margin when the model sees no region
    votes: dict[str, float]
    maps: dict[str, Tensor]  #: each region's patches, as flags (rows, columns) over `image`
    image: Tensor  #: the part of the photo that the model saw

    def figure(self) -> "Figure":
        """Draw each region's vote on the photo."""
        from cctlib.explain.region_picture import draw_measured  # loads Matplotlib

        return draw_measured(self)


@torch.no_grad()
def measured_votes(
    model: TrainedModel | str | Path,
    photo: Any,
    box: Sequence[float] | None = None,
    regions: Literal["parts", "windows"] = "parts",
) -> MeasuredVotes:
    """Measure what each region of a photo adds to any model's answer.

    Args:
        model: a trained model, or whatever `load` takes. It need have no concepts.
        photo, box: as for a model's `explain`.
        regions: three parts of the object and the background, or sixteen windows.
    """
    if regions not in ("parts", "windows"):
        raise InputError(f"regions must be 'parts' or 'windows', not {regions!r}.")
    model = model if isinstance(model, TrainedModel) else load(model)
    network = model.network.eval()
    image, _ = model.read(photo, box)
    inputs = Transform(model.preprocessing)(image)[None].to(network.centre.device)

    tokens = network.tokens(inputs)
    logits = network(tokens).logits
    base = base_logits(network, inputs, tokens)
    _, masks = divide(network, inputs, windowed=regions == "windows")
    (votes,) = shapley_votes(network, inputs, masks, logits, base)

    first, second = logits[0].topk(2).indices.tolist()
    names = [f"region {number + 1}" for number in range(len(votes))]
    if regions == "parts":
        names[-1] = "background"
    left, top, right, bottom = model.preprocessing.window(image)
    return MeasuredVotes(
        prediction=model.names.classes[first],
        runner_up=model.names.classes[second],
        margin=(logits[0, first] - logits[0, second]).item(),
        base=(base[first] - base[second]).item(),
        votes=dict(zip(names, (votes[:, first] - votes[:, second]).tolist(), strict=True)),
        maps=dict(zip(names, masks[0].cpu(), strict=True)),
        image=image[:, top:bottom, left:right],
    )
