"""Deformable ProtoPNet (Donnelly et al. 2022): a prototype's four parts move to fit the image."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.models import Examples, PlainOutput
from cctlib.spec import Spec
from cctpaper.rivals.base import Terms
from cctpaper.rivals.protopnet import ProtoPNet
from cctpaper.rivals.prototypes import nearest_costs

CORNERS = ((-1, -1), (1, -1), (-1, 1), (1, 1))  # x, y in patches, before any offset
MARGIN = 0.1  # radians, taken off the angle to other classes' prototypes in training
SCALE = 4  # on the cosines, which alone would give flat probabilities


class DeformableProtoPNet(ProtoPNet):
    WEIGHTS: ClassVar = {"cluster": 0.1, "separation": 0.01, "orthogonality": 0.1, "l1": 1e-4}
    ORIGINAL_WEIGHTS: ClassVar = {"cluster": 0.8, "separation": 0.08, "l1": 0}
    fit_rate = 0.004

    def __init__(self, spec: Spec, dim: int, classes: int, concepts: int) -> None:
        super().__init__(spec, dim, classes, concepts, len(CORNERS))
        self.offsets = nn.Conv2d(self.add_on.out_features, 2 * len(CORNERS), 3, padding=1)
        for weight in self.offsets.parameters():
            nn.init.zeros_(weight)

    def places(self, grid: Tensor) -> Tensor:
        """Return the x and y where each part looks: (batch, rows, columns, parts, 2)."""
        rows, columns = (torch.arange(side, device=grid.device) for side in grid.shape[1:3])
        centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None]
        moved = self.offsets(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return centres + grid.new_tensor(CORNERS) + moved.unflatten(-1, (-1, 2))

    def embed(self, patches: Tensor) -> Tensor:
        grid = super().embed(patches)
        places = self.places(grid)
        rows, columns = grid.shape[1:3]
        shares = (2 * places + 1) / places.new_tensor((columns, rows)) - 1  # from -1 to 1
        read = F.grid_sample(
            grid.permute(0, 3, 1, 2),
            shares.flatten(2, 3),
            padding_mode="border",
            align_corners=False,
        )
        parts = read.permute(0, 2, 3, 1).contiguous().unflatten(2, places.shape[2:4])
        return F.normalize(parts, dim=-1).flatten(3) / len(CORNERS) ** 0.5

    def activate(self, cosines: Tensor) -> Tensor:
        return SCALE * cosines.float()

    def fit_votes(self, images: Examples) -> None:
        if not self.original:  # its authors' last layer never learns
            super().fit_votes(images)

    def orthogonality(self) -> Tensor:
        """Between all the parts of one class's prototypes."""
        parts = self.prototypes.view(self.classes, -1, self.directions.shape[-1])
        alike = parts @ parts.mT - torch.eye(parts.shape[1], device=parts.device) / len(CORNERS)
        return alike.square().sum((1, 2)).mean()

    def terms(self, output: PlainOutput, labels: Tensor, concepts: Tensor | None) -> Terms:
        cosines = output.inner["cosines"].float()
        own = self.owners()[labels]
        nearer = (cosines.clamp(-0.9999, 0.9999).acos() - MARGIN).clamp(min=0).cos()
        with_margin = torch.where(own, cosines, nearer)
        logits = self.activate(with_margin) @ self.votes
        if self.original:  # on cosines: half a squared distance is 1 - cosine
            costs = {name: cost / 2 for name, cost in nearest_costs(with_margin, own).items()}
        else:
            costs = nearest_costs(cosines, own)
        return costs | {
            "classes": self.cross_entropy(logits, labels),
            "orthogonality": self.orthogonality(),
        }
