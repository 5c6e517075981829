"""The method, and its printed form, against values from the authors' released code."""

from pathlib import Path

import numpy as np
import pytest
import torch

from cctlib import ConceptHead, method
from cctlib.models.losses import concept_loss
from cctlib.models.output import HeadOutput
from cctlib.models.stream import StreamOutput
from cctpaper.benchmarks import printed

FOLDER = Path(__file__).parents[1] / "vectors"
OUR_NAMES = {
    "cross_q": "query.weight",
    "cross_k": "key.weight",
    "cross_v": "value.weight",
    "out.weight": "out.weight",
    "out.bias": "out.bias",
    "slot_q": "source.query.weight",
    "slot_k": "source.key.weight",
    "slot_v": "source.value.weight",
    "init": "source.start",
}


def ours(name):
    name = name.split("/")[1]
    return OUR_NAMES.get(name, f"source.{name}")


def test_all_eight_files_are_here():
    assert len(list(FOLDER.glob("*.npz"))) == 8


@pytest.mark.parametrize("form", ["trained", "printed"])
@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.npz")), ids=lambda file: file.stem)
def test_outputs_and_gradients_match(file, form):
    given = {name: torch.from_numpy(value) for name, value in np.load(file).items()}
    variant = file.stem.split("-")[0]
    slots = None if variant == "ct" else variant
    heads, steps = int(given["in/heads"]), int(given["in/iterations"])
    head = ConceptHead(8, 3, 0, 5, slots=slots, heads=heads, steps=steps or None).double().eval()
    stream = head.stream("spatial")
    weights = {ours(name): value for name, value in given.items() if name.startswith("weight/")}
    missing, unexpected = stream.load_state_dict(weights, strict=False)
    assert set(missing) <= {"source.fixed_noise"}
    assert not unexpected

    tokens = given["in/tokens"].requires_grad_()
    if slots == "sa":
        stream.source.fixed_noise = given["in/noise"]
    if form == "trained":
        out = head(tokens[:, 0], tokens).streams["spatial"]
    else:
        logits, attention, concepts = printed.forward(stream, tokens)
        out = StreamOutput(logits, attention, None, concepts, None, None, tokens)
    loss = concept_loss(
        HeadOutput(out.logits, {"spatial": out}),
        given["in/labels"],
        {"spatial": given["in/targets"]},
        explanation=2,
        sparsity=0.5,
    )
    loss.total.backward()

    shown = out.attention.mean(1)  # the loss again, as a reader who copies method.py would write it
    explanation = method.explanation_loss(shown, method.target_attention(given["in/targets"]))
    alone = method.total_loss(loss.cross_entropy, explanation, method.entropy_loss(shown), 2, 0.5)
    assert (alone - given["out/loss"]).abs() < 1e-6

    found = {
        "out/logits": out.logits,
        "out/attention": out.attention,
        "out/slots": out.concepts - stream.source.position if slots else None,
        "out/explanation_loss": loss.explanation,
        "out/sparsity_loss": loss.entropy,
        "out/loss": loss.total,
    }
    tensors = {"source.tokens": tokens, **stream.state_dict(keep_vars=True)}
    for name, expected in given.items():
        if name.startswith("grad/"):
            gradient = tensors[ours(name)].grad
            found[name] = torch.zeros_like(expected) if gradient is None else gradient
        if name.startswith(("out/", "grad/")):
            assert found[name].shape == expected.shape, name
            assert (found[name] - expected).abs().max() < 1e-6, name
