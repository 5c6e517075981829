"""A vote that is the same for every class decides nothing, so it must show nowhere."""

import json

import pytest
import torch
from torch.testing import assert_close

import cctlib
from cctpaper.datasets import catalog

MODELS = ["scenes-ct", "scenes-cct-boqsa", "scenes-cct-sealed"]


def explained(model):
    return model.explain(catalog.load("scenes").image(3))


@torch.no_grad()
def shifted(name):
    """The model, with a constant of each concept's own added to all its votes; and to the bias."""
    model = cctlib.load(name)
    for stream in map(model.network.head.stream, ("global", "spatial")):
        stream.out.weight += torch.linspace(-3, 1, stream.out.in_features)
        stream.out.bias += 5
    return model


@pytest.mark.parametrize("name", MODELS)
def test_the_centred_parts_add_up_to_the_lead_over_the_other_classes(name):
    shown = explained(cctlib.load(name))
    for each in (shown, shown.intervene(shown.global_concepts[-1].name, to=0.6)):
        out = each.output
        others = torch.arange(6) != each.answer
        lead = each.logit - out.logits[0, others].mean().item()
        assert each.centred_logit == pytest.approx(lead, abs=1e-4)
        assert each.centred_bias + sum(x for _, x in each.votes) == pytest.approx(lead, abs=1e-4)
        parts = sum(votes.sum(1) for votes in out.centred_contributions.values())
        assert_close(out.centred_bias + parts, out.centred_logits, atol=1e-4, rtol=0)

        raw = out.contributions["spatial"][0]
        expected = raw[:, each.answer] - raw[:, others].mean(1)
        found = each.centred_contributions["spatial"]
        assert [*found] == [*each.names.spatial_concepts]
        assert [*found.values()] == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_constant_added_to_a_concepts_votes_changes_nothing_shown(name):
    model = shifted(name)
    before = explained(cctlib.load(name))
    after = explained(model)
    assert abs(before.global_concepts[0].contribution - after.global_concepts[0].contribution) > 0.1

    assert repr(after) == repr(before)
    assert dict(after.votes) == pytest.approx(dict(before.votes), abs=1e-4)
    assert after.centred_bias == pytest.approx(before.centred_bias, abs=1e-4)
    old, new = (shown.figure().axes[-1] for shown in (before, after))
    assert [x.get_text() for x in new.texts] == [f"{x:+.2f}" for _, x in before.votes[:5]]
    assert [bar.get_width() for bar in new.patches] == pytest.approx(
        [bar.get_width() for bar in old.patches], abs=1e-4
    )


def test_the_released_fields_stay_beside_the_centred_ones():
    shown = explained(cctlib.load("scenes"))
    name, attention, contribution, place = shown.spatial_concepts[0]
    found = json.loads(json.dumps(shown.to_dict()))
    assert found["spatial_concepts"][0] == {
        "name": name,
        "attention": attention,
        "contribution": contribution,
        "place": list(place),
        "centred_contribution": shown.centred_contributions["spatial"][name],
    }
    concepts = found["global_concepts"] + found["spatial_concepts"]
    for kind in ("", "centred_"):
        total = found[f"{kind}bias"] + sum(each[f"{kind}contribution"] for each in concepts)
        assert total == pytest.approx(found[f"{kind}logit"], abs=1e-4)
