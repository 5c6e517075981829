"""Interventions, against the printed equations."""

import pytest
import torch
from torch.testing import assert_close

from cctlib import ConceptHead
from cctlib.errors import InputError


@pytest.fixture
def case():
    torch.manual_seed(0)
    head = ConceptHead(8, 3, 4, 5).double().eval()
    tokens = torch.randn(2, 7, 8, dtype=torch.float64)
    return head, head(tokens[:, 0], tokens[:, 1:])


def printed(head, out):
    total = 0
    for name, seen in out.streams.items():
        stream = head.stream(name)
        values = stream.value(seen.concepts).unflatten(-1, (stream.heads, -1)).transpose(1, 2)
        total = total + stream.out((seen.attention @ values).transpose(1, 2).flatten(2)).mean(1)
    return total


@pytest.mark.parametrize("renormalise", [True, False])
@pytest.mark.parametrize("change", [{"to": 0}, {"to": 0.7}, {"to": 1}, {"scale": 1.5}])
@pytest.mark.parametrize(("stream", "patch"), [("global", None), ("spatial", None), ("spatial", 3)])
def test_the_new_logits_are_those_of_the_new_attention(case, stream, patch, change, renormalise):
    head, out = case
    logits, old = out.logits.clone(), out.attention[stream].clone()
    edited = out.intervene(2, stream=stream, patch=patch, renormalise=renormalise, **change)
    new, at = edited.attention[stream], slice(None) if patch is None else [patch]
    assert_close(edited.logits, printed(head, edited))
    assert not torch.allclose(edited.logits, logits)
    assert_close((out.logits, out.attention[stream]), (logits, old))

    assert_close(new[:, :, at, 2], old[:, :, at, 2] * change.get("scale", 0) + change.get("to", 0))
    if patch is not None:
        assert torch.equal(new[:, :, :patch], old[:, :, :patch])
    if renormalise:
        assert_close(new.sum(-1), old.sum(-1))
        assert_close(new[..., 0] * old[..., 1], new[..., 1] * old[..., 0])
    else:
        assert torch.equal(new[..., :2], old[..., :2])


def test_concepts_with_no_attention_share_what_is_freed(case):
    out = case[1].intervene(1, to=1, stream="global").intervene(1, to=0.4, stream="global")
    assert_close(out.concept_scores[0].float(), torch.tensor([0.2, 0.4, 0.2, 0.2]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stream": None}, "Set stream"),
        ({"concept": 5}, "from 0 to 4"),
        ({"concept": -1}, "from 0 to 4"),
        ({"patch": 6}, "from 0 to 5"),
        ({"to": 1.5}, "from 0 to 1"),
        ({"to": None}, "exactly one"),
        ({"scale": 2}, "exactly one"),
        ({"to": None, "scale": float("nan")}, "finite"),
    ],
)
def test_bad_interventions(case, change, message):
    with pytest.raises(InputError, match=message):
        case[1].intervene(**{"concept": 0, "to": 0, "stream": "spatial"} | change)


def test_whole_attention_is_broadcast_or_refused(case):
    head, out = case
    uniform = out.with_attention(torch.full((4,), 0.25), "global")
    assert_close(uniform.logits, printed(head, uniform))
    with pytest.raises(InputError, match="does not fit"):
        out.with_attention(torch.ones(3), "global")
