"""The control `no-slots`: CCT with a plain MLP in place of its slot attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib import ConceptHead, Sizes, Spec, register_head
from cctlib.method import ConceptSlots
from cctlib.models.catalog import concept_head


class MLPConcepts(nn.Module):
    """Makes each concept's vector from the mean token and a learned code for that concept."""

    def __init__(self, dim: int, concepts: int, width: int, parameters: int) -> None:
        """Choose the hidden width that gives about this many parameters."""
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.position = nn.Parameter(torch.zeros(concepts, width))
        hidden = round((parameters - self.position.numel()) / (dim + concepts + width))
        self.read = nn.Linear(dim, hidden, bias=False)
        self.codes = nn.Parameter(torch.randn(concepts, hidden))
        self.write = nn.Linear(hidden, width)

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> tuple[Tensor, None]:
        """Turn tokens (B, L, D) into concept vectors (B, C, W). Runs on images have no mask."""
        image = self.norm(tokens).mean(dim=1, keepdim=True)  # (B, 1, D)
        hidden = F.gelu(self.read(image) + self.codes)  # (B, C, hidden)
        return self.write(hidden) + self.position, None


@register_head("no-slots", label="No slots (control)")
def no_slots(spec: Spec, sizes: Sizes) -> ConceptHead:
    """Build CCT (SA), and replace each of its slot attentions by an MLP of the same size."""
    head = concept_head(spec, sizes, slots="sa")
    for name in head.streams:
        stream = head.stream(name)
        slots = stream.source
        if isinstance(slots, ConceptSlots):
            concepts, width = slots.position.shape
            parameters = sum(weight.numel() for weight in slots.parameters())
            stream.source = MLPConcepts(sizes.dim, concepts, width, parameters)
    return head
