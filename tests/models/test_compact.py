"""The compact transformer's block against PyTorch's own layer."""

import pytest
import torch
from torch import nn

from cctlib.models.compact import CompactBlock, dropped


def twins(rate):
    torch.manual_seed(0)
    ours = CompactBlock(8, 2, rate)
    for weight in ours.parameters():
        nn.init.normal_(weight, std=0.5)
    theirs = nn.TransformerEncoderLayer(8, 2, 8, rate, "gelu", batch_first=True, norm_first=True)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9, 0.999999])
def test_each_value_is_dropped_at_the_rate_and_on_its_own(rate):
    torch.manual_seed(0)
    gone = dropped(torch.ones(100_001, 5), rate) == 0
    assert gone.float().mean(0).tolist() == pytest.approx([rate] * 5, abs=0.005)
    assert (gone[:, 0] & gone[:, 1]).float().mean() == pytest.approx(rate**2, abs=0.005)


def test_with_nothing_dropped_the_block_and_its_gradients_are_pytorchs():
    ours, theirs = twins(1e-9)
    tokens = torch.randn(3, 5, 8)
    results = [block(tokens) for block in (ours, theirs)]
    torch.testing.assert_close(*results)
    for result in results:
        result.square().mean().backward()
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, other.grad)


def test_under_dropout_the_outputs_are_distributed_as_pytorchs():
    ours, theirs = twins(0.3)
    tokens = torch.randn(1, 3, 8).expand(40_000, -1, -1)
    with torch.no_grad():
        mine, other = ours(tokens), theirs(tokens)
    assert ((mine.mean(0) - other.mean(0)).abs() / other.std(0)).max() < 0.03
    torch.testing.assert_close(mine.std(0), other.std(0), rtol=0.04, atol=0)
