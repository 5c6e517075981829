"""The paper's network for MNIST, with a dropout that a CPU can afford."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models.backbones import Backbone, InputFormat, Tokens

DIGITS = InputFormat(28, (0.1307,), (0.3081,))
COLOUR = InputFormat(32, (0.5,) * 3, (0.25,) * 3)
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


class CompactTransformer(Backbone):
    """The compact convolutional transformer of Hassani et al. (2021).

    The defaults are the paper's: one convolution, so 196 tokens for 28 px. Each width in `stem`
    puts another convolution and pooling in front, and so halves the side of the grid.
    """

    def __init__(
        self,
        channels: int = 1,
        dim: int = 128,
        depth: int = 2,
        heads: int = 2,
        stem: tuple[int, ...] = (),
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.stem = nn.Sequential()
        for before, after in zip((channels, *stem), (*stem, dim), strict=True):
            convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(convolution.weight)
            # Pooling before the ReLU gives the same result from a quarter of the values.
            self.stem.extend([convolution, nn.MaxPool2d(3, stride=2, padding=1), nn.ReLU()])
        self.stem.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.blocks = nn.Sequential(*(CompactBlock(dim, heads, dropout) for _ in range(depth)))
        self.norm = nn.LayerNorm(dim)
        self.pool = nn.Linear(dim, 1)

    @staticmethod
    def input_format(options: dict[str, Any]) -> InputFormat:
        return DIGITS if options.get("channels", 1) == 1 else COLOUR

    def forward(self, images: Tensor) -> Tokens:
        grid = self.stem(images).permute(0, 2, 3, 1)  # (batch, rows, columns, dim)
        tokens = grid.flatten(1, 2)
        tokens = self.norm(self.blocks(tokens + _sine_positions(tokens)))
        summary = (self.pool(tokens).softmax(1) * tokens).sum(1)
        return Tokens(summary, tokens.unflatten(1, grid.shape[1:3]))


def _sine_positions(tokens: Tensor) -> Tensor:
    _, length, dim = tokens.shape
    rates = torch.exp(torch.arange(0, dim, 2, device=tokens.device) * -math.log(1e4) / dim)
    angles = torch.arange(length, device=tokens.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :dim].to(tokens.dtype)
