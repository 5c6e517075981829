"""Where a stream's concept vectors come from: constants (CT) or Concept-Slot-Attention (CCT).

This is the folded algebra that training uses. `plain.py` has the same equations as printed.
"""

from collections.abc import Iterator
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Variant = Literal["sa", "isa", "boqsa"]
STEPS: dict[Variant, int] = {"sa": 1, "isa": 3, "boqsa": 3}
EPS = 1e-8


class ConstantConcepts(nn.Module):
    """CT's concepts: one learned matrix for every image."""

    def __init__(self, concepts: int, width: int) -> None:
        super().__init__()
        self.concepts = nn.Parameter(torch.empty(concepts, width))
        nn.init.trunc_normal_(self.concepts, std=width**-0.5)

    def forward(
        self, tokens: Tensor, noise: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, None]:
        return self.concepts[None].clone(), None


class ConceptSlots(nn.Module):
    """CCT's concepts: slots that compete for an image's tokens."""

    start: Tensor  # (concepts, width); I-SA and BO-QSA
    fixed_noise: Tensor  # (concepts, width); SA

    def __init__(
        self,
        dim: int,
        concepts: int,
        width: int,
        variant: Variant,
        steps: int | None = None,
        position: bool = True,
    ) -> None:
        super().__init__()
        self.variant = variant
        self.steps = steps or STEPS[variant]
        self.norm_inputs = nn.LayerNorm(dim)
        self.norm_slots = nn.Identity() if variant == "isa" else nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(dim, width, bias=False)
        self.value = nn.Linear(dim, width, bias=False)
        self.gru = nn.GRUCell(width, width)
        self.position = nn.Parameter(torch.zeros(concepts, width), requires_grad=position)

        xavier = nn.init.xavier_uniform_
        if variant == "sa":
            self.mu = nn.Parameter(xavier(torch.empty(1, width))[0])
            self.log_sigma = nn.Parameter(xavier(torch.empty(1, width))[0])
            # Evaluation reuses one draw, so that an image has one answer.
            self.register_buffer("fixed_noise", torch.randn(concepts, width))
            return
        start = xavier(torch.empty(concepts, width))
        if variant == "isa":  # no gradient reaches I-SA's start
            self.register_buffer("start", start)
        else:
            self.start = nn.Parameter(start)
        for projection in (self.query, self.key, self.value):
            xavier(projection.weight)
        nn.init.orthogonal_(self.gru.weight_hh)

    def draw_noise(self, batch: int) -> Tensor:
        noise = self.fixed_noise[None]
        return torch.randn_like(noise.expand(batch, -1, -1)) if self.training else noise

    def starting_slots(self, batch: int, noise: Tensor | None = None) -> Tensor:
        """(batch, concepts, width), or (1, concepts, width) when all images start alike."""
        if self.variant != "sa":
            return self.start[None]
        noise = self.draw_noise(batch) if noise is None else noise
        return torch.addcmul(self.mu, self.log_sigma.exp(), noise)

    def forward(
        self, tokens: Tensor, noise: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Tokens (batch, length, dim) -> concept vectors (batch, concepts, width), and the
        last step's attention (batch, concepts, length), which sums to 1 over the tokens."""
        batch, length, dim = tokens.shape
        concepts, width = self.position.shape
        gru = self.gru
        norm = self.norm_inputs
        untracked = {"sa": 0, "isa": self.steps, "boqsa": self.steps - 1}[self.variant]
        tracked = self.steps if self.variant == "sa" else 1

        if length == 1:
            # Nothing to compete for: every weight is 1, and all slots get one input at every step.
            inputs = norm(tokens)
            ones = inputs.new_ones(batch, concepts, 1)
            shared = F.linear(self.value(inputs), gru.weight_ih, gru.bias_ih)

            def read(slots: Tensor) -> tuple[Tensor, Tensor]:
                return shared, ones

        else:
            # The norm's gain and shift join the small side, so frozen tokens need no gradient.
            inputs = F.layer_norm(tokens, (dim,), eps=norm.eps)
            key, value = (projection.weight * norm.weight for projection in (self.key, self.value))
            key_shift, value_shift = self.key(norm.bias), self.value(norm.bias)
            # Project the tokens once, or fold those projections into the slots' side: the cheaper.
            per_step = concepts * (dim - width) * (length + 2 * width)
            if (untracked + tracked) * per_step < length * dim * width:
                keys = values = inputs
                to_query, to_gates = key.T @ self.query.weight, gru.weight_ih @ value
            else:
                keys, values = F.linear(inputs, key), F.linear(inputs, value)
                to_query, to_gates = self.query.weight, gru.weight_ih
            score_shift, gate_shift = key_shift @ self.query.weight, gru.weight_ih @ value_shift

            def read(slots: Tensor) -> tuple[Tensor, Tensor]:
                scaled = self.norm_slots(slots) * width**-0.5
                scores = F.linear(scaled, to_query) @ keys.mT + scaled @ score_shift[:, None]
                attention = self.share_out(scores.softmax(1), mask)
                gates = F.linear(attention @ values, to_gates, gru.bias_ih)
                return gates + attention.sum(-1, keepdim=True) * gate_shift, attention

        # In the first tracked step, the GRU's state half is taken from a tensor with no gradient,
        # which saves one of the three large products. For SA that scales the GRU's weights, and so
        # pays only if the slots outnumber their rows.
        if self.variant == "sa":
            noise = self.draw_noise(batch) if noise is None else noise
        slots = start = self.starting_slots(batch, noise)
        with torch.no_grad():
            for _ in range(untracked):
                slots = _update(read(slots)[0], self._state(slots), slots)
        if self.variant == "sa" and noise is not None and batch * concepts > width:
            state = [
                F.linear(noise, weight * self.log_sigma.exp(), F.linear(self.mu, weight, bias))
                for weight, bias in self._gates()
            ]
        else:
            state = self._state(slots)
            if self.variant == "boqsa" and untracked:
                zero = start - start.detach()  # carries the gradient straight to the start
                slots = slots + zero
                for gate, (weight, _) in zip(state, self._gates(), strict=True):
                    gate += F.linear(zero, weight.detach())
        for step in range(tracked):
            gates, attention = read(slots)
            slots = _update(gates, self._state(slots) if step else state, slots)
        return slots + self.position, attention

    def share_out(self, attention: Tensor, mask: Tensor | None = None) -> Tensor:
        """Make each slot's weights sum to 1 over the tokens that are not padding."""
        if self.variant == "sa":
            attention = attention + EPS
        if mask is not None:
            attention = attention * mask[:, None]
        total = attention.sum(-1, keepdim=True)
        return attention / (total if self.variant == "sa" else total + EPS)

    def _gates(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.gru.weight_hh.chunk(3), self.gru.bias_hh.chunk(3), strict=True)

    def _state(self, slots: Tensor) -> list[Tensor]:
        return [F.linear(slots, weight, bias) for weight, bias in self._gates()]


def _update(from_input: Tensor, from_state: list[Tensor], slots: Tensor) -> Tensor:
    """The GRU, given its two halves. Either may be shared, and then broadcasts."""
    (input_r, input_z, input_n), (state_r, state_z, state_n) = from_input.chunk(3, -1), from_state
    reset, keep = (input_r + state_r).sigmoid_(), (input_z + state_z).sigmoid_()
    # tanh(x) = 2 sigmoid(2x) - 1, and the sigmoid is the quicker kernel on a CPU.
    new = torch.addcmul(2 * input_n, reset, state_n, value=2).sigmoid_().mul(2).sub_(1)
    return torch.addcmul(new, keep, slots - new)
