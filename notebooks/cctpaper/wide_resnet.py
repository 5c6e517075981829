"""The Wide ResNet of Zagoruyko and Komodakis (2016), as a backbone. The defaults give 28-10."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.models.backbones import Backbone, InputFormat, Tokens
from cctlib.registry import BACKBONES


class Block(nn.Module):
    """Normalise and activate first, with dropout between the two convolutions."""

    def __init__(self, before: int, after: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(before)
        self.branch = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Conv2d(after, after, 3, 1, 1, bias=False),
        )
        changes = before != after or stride > 1
        self.shortcut = nn.Conv2d(before, after, 1, stride, bias=False) if changes else None

    def forward(self, inputs: Tensor) -> Tensor:
        active = F.relu(self.norm(inputs))
        return self.branch(active) + (self.shortcut(active) if self.shortcut else inputs)


class WideResNet(Backbone):
    def __init__(self, depth: int = 28, widen: int = 10, dropout: float = 0.3) -> None:
        super().__init__()
        if depth < 10 or (depth - 4) % 6:
            raise InputError(f"A Wide ResNet's depth is 10, 16, 22, 28 and so on, not {depth}.")
        self.dim = 16
        self.stem = nn.Conv2d(3, self.dim, 3, 1, 1, bias=False)
        self.blocks = nn.Sequential()
        for group in range(3):
            for number in range((depth - 4) // 6):
                width = 16 * widen * 2**group
                stride = 2 if group > 0 and number == 0 else 1
                self.blocks.append(Block(self.dim, width, stride, dropout))
                self.dim = width
        self.norm = nn.BatchNorm2d(self.dim)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    @staticmethod
    def input_format(options: dict[str, Any]) -> InputFormat:
        return InputFormat(32, (0.507, 0.487, 0.441), (0.267, 0.256, 0.276))

    def forward(self, images: Tensor) -> Tokens:
        patches = F.relu(self.norm(self.blocks(self.stem(images)))).permute(0, 2, 3, 1)
        return Tokens(patches.mean((1, 2)), patches)


BACKBONES["wide-resnet"] = WideResNet
