"""The compact transformer's block, with a dropout that a CPU can afford."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 2**16


def dropped(values: Tensor, rate: float) -> Tensor:
    """Zero a share `rate` of the values, and leave it to the caller to scale up the rest.

    One 64-bit draw decides four values. PyTorch's own dropout draws once for each.
    """
    draws = torch.empty(math.ceil(values.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    levels = draws.view(torch.int16)[: values.numel()].view(values.shape)
    lowest = min(round(rate * LEVELS), LEVELS - 1) - LEVELS // 2
    return values * (levels >= lowest).to(values.dtype)


class CompactBlock(nn.TransformerEncoderLayer):
    """PyTorch's pre-norm layer, written out for the one case in which that is slow."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__(dim, heads, dim, dropout, "gelu", batch_first=True, norm_first=True)

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        rate = self.dropout.p
        if not (self.training and tokens.is_cpu and 0 < rate < 1):
            return super().forward(tokens)
        kept = 1 - rate
        attention = self.self_attn
        joined = F.linear(self.norm1(tokens), attention.in_proj_weight, attention.in_proj_bias)
        by_head = joined.unflatten(-1, (3, -1, attention.head_dim))
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
        weights = (queries / math.sqrt(attention.head_dim) @ keys.mT).softmax(-1)
        mixed = (dropped(weights, rate) @ values).transpose(1, 2).flatten(2) / kept
        tokens = tokens.add(dropped(attention.out_proj(mixed), rate), alpha=1 / kept)
        hidden = dropped(F.gelu(self.linear1(self.norm2(tokens))), rate) / kept
        return tokens.add(dropped(self.linear2(hidden), rate), alpha=1 / kept)
