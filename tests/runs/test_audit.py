"""The audit on two hand-built heads: four concepts, two to a class."""

import math

import pytest
import torch

from cctlib.models.output import HeadOutput
from cctlib.models.stream import StreamOutput
from cctlib.runs.scoring.interventions import audit
from cctlib.runs.scoring.votes import Votes

CONCEPTS = torch.arange(2000) % 4
CLASS_OF = torch.tensor([0, 0, 1, 1])
LABELS = CLASS_OF[CONCEPTS]
TRUE = torch.eye(4)[CONCEPTS]
FIXED_VOTES = torch.eye(2)[CLASS_OF].expand(2000, 4, 2)  # each concept votes for its class
LEAKY_VOTES = torch.eye(2)[LABELS][:, None].expand(2000, 4, 2)  # all vote for the image's class


def audited(attention, votes):
    def outputs():
        for shown, vote in zip(attention.split(300), votes.split(300), strict=True):
            bias = torch.tensor([1e-3, 0])  # ties go to class 0
            readout = torch.eye(2)[None]
            stream = StreamOutput(None, shown[:, None, None], None, vote, readout, bias, None)
            yield Votes(HeadOutput(None, {"global": stream}))

    return audit(outputs, LABELS, TRUE, CLASS_OF)


def test_a_head_that_cannot_leak():
    metrics, curves = audited(TRUE, FIXED_VOTES)
    assert metrics["uniform_attention_accuracy"] == 50
    assert metrics["swapped_attention_accuracy"] == pytest.approx(50, abs=4)
    assert metrics["mean_value_accuracy"] == metrics["follows_forced_concept"] == 100
    assert metrics["follows_swapped_attention"] == 100
    assert curves["top_k"] == {1: 100, 2: 100, 3: 100, 4: 100}
    assert curves["delete_top"][1] == 50
    assert curves["delete_random"] == pytest.approx({1: 87.5, 2: 75, 3: 62.5, 4: 50}, abs=3)
    assert metrics["attention_entropy"] == 0
    assert metrics["class_consistency"] == pytest.approx(1 / 3)
    assert metrics["concept_consistency"] == pytest.approx(1)


def test_a_head_that_leaks():
    metrics, curves = audited(0.9 * TRUE + 0.025, LEAKY_VOTES)
    assert metrics["uniform_attention_accuracy"] == metrics["swapped_attention_accuracy"] == 100
    assert metrics["mean_value_accuracy"] == 50
    assert metrics["follows_forced_concept"] == 0
    assert metrics["follows_swapped_attention"] == pytest.approx(50, abs=4)
    assert curves["delete_top"][3] == 100


def test_attention_that_never_moves_is_not_consistent():
    metrics = audited(torch.full((2000, 4), 0.25), LEAKY_VOTES).metrics
    assert metrics["class_consistency"] == metrics["concept_consistency"] == 0
    assert metrics["attention_entropy"] == pytest.approx(math.log(4))


def test_a_class_carried_by_the_attentions_tail():
    """The top concept is of the wrong class, and the next two outvote it."""
    attention = 0.4 * TRUE.roll(2, 1) + 0.3 * (CLASS_OF == LABELS[:, None])  # noqa: SIM300
    assert audited(attention, FIXED_VOTES).curves["top_k"] == {1: 0, 2: 0, 3: 100, 4: 100}


def test_true_concepts_repair_wrong_attention():
    """The wrong top concept is the most uncertain, so giving it first repairs every image."""
    attention = 0.6 * TRUE.roll(2, 1) + 0.3 * TRUE + 0.025
    curves = audited(attention, FIXED_VOTES).curves
    assert curves["top_k"][4] == 0
    assert curves["given_uncertain"][1] == curves["given_random"][4] == 100
    assert curves["given_random"][1] == pytest.approx(50, abs=4)
