"""Our answer to the paper's stated limit, that global and spatial concepts ignore each other."""

from torch import Tensor, nn


class ConceptAttention(nn.Module):
    """Each concept vector attends to another set's, and adds what it finds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm_own = nn.LayerNorm(width)
        self.norm_other = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 1, batch_first=True)
        nn.init.zeros_(self.attention.out_proj.weight)  # so training starts from the paper's model

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        other = self.norm_other(other)
        found, _ = self.attention(self.norm_own(own), other, other, need_weights=False)
        return own + found


class Relations(nn.Module):
    """One exchange, both ways at once. Attention suits sets, where a recurrence needs an order."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_global = ConceptAttention(width)
        self.to_spatial = ConceptAttention(width)

    def forward(self, whole: Tensor, spatial: Tensor) -> dict[str, Tensor]:
        """Update both streams' concept vectors (batch, concepts, width)."""
        return {
            "global": self.to_global(whole, spatial),
            "spatial": self.to_spatial(spatial, whole),
        }
