import math

import pytest
import torch

from cctlib import ConceptHead, concept_loss
from cctlib.models.regularisers import balance_loss, latent_losses, location_loss

ATTENTION = torch.eye(2).expand(2, 2, 2)  # in both images, patch n attends to concept n


def test_location_costs_stray_attention_and_an_absent_concepts_peak():
    attention = torch.tensor([[0.6, 0.1], [0.2, 0.1], [0.2, 0.9]]).expand(2, 3, 2)
    targets = torch.zeros(2, 3, 2)
    targets[0, :2, 0], targets[1] = 1, torch.nan
    assert location_loss(attention, targets).item() == pytest.approx(-math.log(0.8 * 0.1))
    assert location_loss(attention[1:], targets[1:]) == 0


@pytest.mark.parametrize(
    ("looks", "expected"),  # each patch's direction
    [([[0, 1], [0, 1]], (0, 0)), ([[0, 1], [2, 3]], (1, 0)), ([[0, 0], [0, 0]], (0, 1))],
    ids=["alike and apart", "differs between images", "one look for both"],
)
def test_consistency_and_distinctness(looks, expected):
    found = latent_losses(ATTENTION, 3 * torch.eye(4)[torch.tensor(looks)])
    assert [term.item() for term in found] == pytest.approx(expected, abs=1e-6)


def test_balance():
    assert balance_loss(ATTENTION).item() == pytest.approx(0, abs=1e-6)
    assert balance_loss(ATTENTION[:, :1]).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize(
    "name", ["smoothing", "location", "consistency", "distinctness", "balance"]
)
def test_each_weight_changes_the_gradient_and_not_the_reported_terms(name):
    torch.manual_seed(0)
    head = ConceptHead(8, 3, spatial_concepts=4, slots=None, dropout=0)
    out, labels = head(torch.randn(5, 8), torch.randn(5, 6, 8)), torch.arange(5) % 3
    targets = {"spatial": (torch.rand(5, 6, 4) < 0.2).float()}
    plain, ours = (concept_loss(out, labels, targets, **weight) for weight in ({}, {name: 0.5}))
    assert plain[1:] == ours[1:]
    query = head.streams["spatial"].query.weight
    (gradient,) = torch.autograd.grad(ours.total - plain.total, query)
    assert gradient.abs().max() > 1e-7
