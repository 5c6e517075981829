"""Computes the numbers behind the website's two demos, which have no kernel to ask."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import resize, to_pil_image

from cctlib import load, read_photo
from cctlib.runs import TrainedModel
from cctpaper.demos.photos import IMAGES
from cctpaper.legend import look_of

STEPS = 10  # of the slider
CELLS = 16  # a side of a part's mask


def data_url(image: Tensor, kind: str) -> str:
    """Return the image as a URL that holds its bytes."""
    stream = io.BytesIO()
    to_pil_image(image).save(stream, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


def hundredths(values: Tensor) -> list[Any]:
    """Return 100 times the values as whole numbers, which keeps the files small."""
    return (100 * values).round().int().tolist()


def percent_odd(model: TrainedModel, digit: Tensor) -> list[list[int]]:
    """Return the probability of "odd" for each forced concept, at each step of the slider."""
    output = model([digit])
    own = output.attention["global"]
    rows = []
    for forced in torch.eye(own.shape[-1]):
        mixtures = [own.lerp(forced, step / STEPS) for step in range(STEPS + 1)]
        logits = torch.cat([output.with_attention(each, "global").logits for each in mixtures])
        rows.append(model.probabilities(logits)[:, model.names.classes.index("odd")])
    return hundredths(torch.stack(rows))


def forced_concepts(names: Sequence[str]) -> dict[str, Any]:
    """Return what these MNIST models say of the first sample of each digit."""
    models = [load(name) for name in names]
    digits = []
    for file in sorted(IMAGES.glob("mnist/*-1.png")):
        digit = read_photo(file)
        odd = [percent_odd(model, digit) for model in models]
        digits.append({"image": data_url(digit, "png"), "odd": odd})
    return {"models": [look_of(model.spec.model).label for model in models], "digits": digits}


def hidden_parts(model: TrainedModel) -> dict[str, Any]:
    """Return every second sample bird, with its parts' cells and their votes in 0.01 log-odds."""
    birds = []
    for file in sorted(IMAGES.glob("cub/*"))[::2]:
        shown = model.explain(file)
        votes = shown.output.votes[0] / shown.temperature
        votes = votes - votes.mean(dim=1, keepdim=True)  # smaller numbers, and the same answers
        masks = F.adaptive_avg_pool2d(shown.concept_masks.float(), CELLS).flatten(1) > 0.5
        parts = []
        for name, mask, vote in zip(shown.concept_names, masks, votes, strict=True):
            cells = mask.nonzero()[:, 0].tolist()
            parts.append({"name": name, "cells": cells, "votes": hundredths(vote)})
        bias = shown.output.bias / shown.temperature
        bird = {
            "name": file.stem.rpartition("-")[0].replace("_", " "),
            "image": data_url(resize(shown.image, [224, 224]), "jpeg"),
            "bias": hundredths(bias - bias.mean()),
            "parts": parts,
        }
        birds.append(bird)
    return {"cells": CELLS, "classes": model.names.classes, "birds": birds}
