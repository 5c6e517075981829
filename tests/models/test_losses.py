import math

import pytest
import torch
from torch import nan

from cctlib import ConceptHead, concept_loss
from cctlib.errors import InputError
from cctlib.method import entropy_loss
from cctlib.models.classifier import LinearHead
from cctlib.models.losses import explanation_loss_with_gaps

ATTENTION = torch.tensor([[0.5, 0.25, 0.25]] * 3)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([[1, 1, 0], [nan, nan, nan], [0, 0, 0]], 0.125),  # only the first row counts
        ([[1, 0, 0], [1, 1, 0], [nan, nan, nan]], (0.375 + 0.125) / 2),
        ([[1, nan, 0], [0, 0, 0], [0, 0, 0]], 0.125),  # a gap may keep its 0.25: the aim is 0.75
        ([[nan] * 3] * 3, 0),
    ],
)
def test_explanation_loss_by_hand(targets, expected):
    assert explanation_loss_with_gaps(ATTENTION, torch.tensor(targets)).item() == pytest.approx(
        expected
    )


def test_entropy_by_hand():
    assert entropy_loss(torch.full((2, 4), 0.25)) == pytest.approx(math.log(4) / 4)
    assert entropy_loss(torch.eye(3)) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("fill", [nan, 0.0, 1.0])
def test_batches_of_one_and_batches_with_no_annotation(batch, fill):
    head = ConceptHead(8, 2, 3, 4)
    out = head(torch.randn(batch, 8), torch.randn(batch, 5, 8))
    targets = {"global": torch.full((batch, 3), fill), "spatial": torch.full((batch, 5, 4), fill)}
    loss = concept_loss(out, torch.zeros(batch).long(), targets, explanation=2, sparsity=0.5)
    loss.total.backward()
    assert (loss.explanation > 0) == (fill == 1)
    assert torch.allclose(loss.total, loss.cross_entropy + 2 * loss.explanation + loss.entropy / 2)
    assert all(w.grad.isfinite().all() for w in head.parameters() if w.grad is not None)


def test_terms_add_over_streams_and_global_attention_is_averaged_over_patches():
    out = ConceptHead(8, 2, 3, 4, global_tokens="patches")(torch.randn(2, 8), torch.randn(2, 5, 8))
    targets = {"global": torch.eye(3)[:2], "spatial": torch.ones(2, 5, 4)}
    whole, patches = out.attention["global"].mean((1, 2)), out.attention["spatial"].mean(1)
    loss = concept_loss(out, torch.tensor([0, 1]), targets)
    expected = (whole - targets["global"]).square().sum(1).mean()
    assert torch.allclose(loss.explanation, expected + (patches - 0.25).square().sum(2).mean())
    assert torch.allclose(loss.entropy, entropy_loss(whole) + entropy_loss(patches))


def test_targets_of_the_wrong_shape_or_name_are_refused():
    out, labels = ConceptHead(8, 2, 3)(torch.randn(3, 8)), torch.zeros(3).long()
    with pytest.raises(InputError, match=r"shape \(3, 3\)"):
        concept_loss(out, labels, {"global": torch.tensor([0, 1, 2])})
    with pytest.raises(InputError, match="spatial"):
        concept_loss(out, labels, {"spatial": torch.ones(3, 1, 3)})


def test_concept_labels_never_reach_the_plain_backbone():
    head, labels = LinearHead(8, 2, 3), torch.tensor([0, 1, 0])
    summary = torch.randn(3, 8, requires_grad=True)
    losses = [concept_loss(head(summary), labels, t).total for t in ({}, {"global": torch.eye(3)})]
    assert losses[1] > losses[0]
    assert torch.equal(*(torch.autograd.grad(loss, summary)[0] for loss in losses))


@pytest.mark.parametrize(
    ("attention", "expected"), [([1, 0, 0], 0), ([0.5, 0.5, 0], 0), ([0, 1, 0], 0.25)]
)
def test_a_gap_may_take_a_true_concepts_share_and_no_more(attention, expected):
    targets = torch.tensor([[1, torch.nan, 0]])
    assert explanation_loss_with_gaps(torch.tensor([attention]).float(), targets) == expected
