"""The numbers behind the website's two demos, which have no kernel to ask."""

import base64
import io
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import resize, to_pil_image

from cctapp.images.pixels import read_photo
from cctpaper.demos.mind import FAMILIES, pinned
from cctpaper.demos.samples import IMAGES, opened_model
from cctpaper.legend import look_of

STEPS = 10  # of the slider
CELLS = 16  # a side of a part's mask


def _address(image: Tensor, kind: str) -> str:
    stream = io.BytesIO()
    to_pil_image(image).save(stream, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


def _hundredths(logits: Tensor) -> list[int]:
    return (100 * (logits - logits.mean())).round().int().tolist()


@torch.no_grad()
def forced_concepts() -> dict[str, Any]:
    """For the first sample of each digit: `odd[model][concept][step]` is a percentage."""
    models = [*map(opened_model, FAMILIES["MNIST"])]
    digits = []
    for file in sorted(IMAGES.glob("mnist/*-1.png")):
        odd = []
        for model in models:
            output = model([file])
            own = output.attention["global"]
            by_concept = []
            for concept in range(own.shape[-1]):
                forced = pinned(output, {concept: 1}).attention["global"]
                mixtures = (own.lerp(forced, step / STEPS) for step in range(STEPS + 1))
                logits = torch.cat([output.with_attention(x, "global").logits for x in mixtures])
                chances = model.probabilities(logits)[:, model.names.classes.index("odd")]
                by_concept.append((100 * chances).round().int().tolist())
            odd.append(by_concept)
        digits.append({"image": _address(read_photo(file), "png"), "odd": odd})
    return {"models": [look_of(model.spec.model).label for model in models], "digits": digits}


def hidden_parts(name: str = "cub-parts-cct-grounded") -> dict[str, Any]:
    """For every second sample bird: its parts' cells, and their votes in 0.01 log-odds."""
    model = opened_model(name)
    birds = []
    for file in sorted(IMAGES.glob("cub/*"))[::2]:
        shown = model.explain(file)
        output = shown.output
        parts = []
        for number, part in enumerate(shown.concept_names):
            mask = shown.concept_masks[number].float()
            cells = F.adaptive_avg_pool2d(mask[None], CELLS).flatten() > 0.5
            votes = _hundredths(output.votes[0, number] / shown.temperature)
            parts.append({"name": part, "cells": cells.nonzero()[:, 0].tolist(), "votes": votes})
        birds.append(
            {
                "name": file.stem.rpartition("-")[0].replace("_", " "),
                "image": _address(resize(shown.image, [224, 224]), "jpeg"),
                "bias": _hundredths(output.bias / shown.temperature),
                "parts": parts,
            }
        )
    return {"cells": CELLS, "classes": model.names.classes, "birds": birds}
