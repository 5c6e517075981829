"""The paper's method: Concept-Slot-Attention, the cross-attention, and the loss.

This is the code that `cctlib.ConceptHead` trains. It needs only PyTorch, so you can copy it.
Install opt_einsum too: `torch.einsum` then multiplies its factors in the cheapest order.

    slot_attention = SlotAttention(dim=384, concepts=100, width=384)  # for CT: ConstantConcepts
    cross_attention = CrossAttention(dim=384, classes=20, width=384)

    concepts, _ = slot_attention(tokens)                   # Eq. 1 to 4
    logits, attention = cross_attention(tokens, concepts)  # Eq. 5 and 6

    shown = attention.mean(dim=1)                          # the mean over the heads
    explanation = explanation_loss(shown, target_attention(concept_labels))     # Eq. 7
    entropy = entropy_loss(shown)                                               # Eq. 8
    loss = total_loss(F.cross_entropy(logits, labels), explanation, entropy, 1.0, 0.5)  # Eq. 9

The equations have the numbers that docs/method.md gives them. Shapes use these letters:

    B  images      L  tokens of an image    D  width of a token (dim)
    C  concepts    H  attention heads       W  width of a concept vector (width)
    K  classes     S  width of one head

In an einsum the same letters are lower case, and "..." is the batch. What is the same for every
image, such as CT's concepts, has no batch axis. A mask (B, L) is False where a token is padding.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, einsum, nn
from torch.nn.init import orthogonal_, trunc_normal_, xavier_uniform_

EPS = 1e-8

# One round of slot attention on an image's tokens: slots -> new slots, and their attention.
Step = Callable[[Tensor], tuple[Tensor, Tensor]]


class ConstantConcepts(nn.Module):
    """The concept vectors of CT, the model that CCT extends: one learned matrix for all images."""

    def __init__(self, concepts: int, width: int) -> None:
        super().__init__()
        self.concepts = nn.Parameter(trunc_normal_(torch.empty(concepts, width), std=width**-0.5))

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> tuple[Tensor, None]:
        """Return the concept vectors (C, W). There are no slots, and so no slot attention."""
        return self.concepts, None


class ConceptSlots(nn.Module):
    """The concept vectors of CCT: a slot for each concept, and the slots compete for the tokens.

    A variant says where the slots start (`starting_slots`), and how the step is repeated
    (`iterate`). To add one, write a subclass and list it in `SLOT_VARIANTS`.

    A single token, as in most of the paper's runs, leaves nothing to compete for. `step` then
    skips Eq. 1 and 2, so a variant that changes only those makes no difference there.
    """

    default_steps = 3

    def __init__(self, dim: int, concepts: int, width: int, steps: int | None = None) -> None:
        super().__init__()
        self.steps = steps or self.default_steps
        self.norm_inputs = nn.LayerNorm(dim)
        self.norm_slots: nn.Module = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(dim, width, bias=False)
        self.value = nn.Linear(dim, width, bias=False)
        self.gru = nn.GRUCell(width, width)
        self.position = nn.Parameter(torch.zeros(concepts, width))

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Turn tokens (B, L, D) into concept vectors (B, C, W) and slot attention (B, C, L)."""
        inputs = self.norm_inputs(tokens)
        step = partial(self.step, inputs=inputs, mask=mask)
        slots, attention = self.iterate(self.starting_slots(len(tokens)), step)
        # Eq. 4: the position matrix ties slot c to concept c.
        return slots + self.position, attention

    def starting_slots(self, batch: int) -> Tensor:
        """Return the slots before the first step: (B, C, W), or (C, W) if all images share them."""
        raise NotImplementedError

    def iterate(self, slots: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """Repeat the step. The gradient flows through every repetition."""
        for _ in range(self.steps):
            slots, attention = step(slots)
        return slots, attention

    def step(self, slots: Tensor, inputs: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Let the slots (B, C, W) compete for the inputs (B, L, D), and update them once."""
        batch, length, _ = inputs.shape
        concepts, width = self.position.shape
        if length == 1:
            # With one token, Eq. 2 makes every weight 1, so all slots read the same input.
            attention = inputs.new_ones(batch, concepts, 1)
            weights = attention[:, :1]  # (B, 1, 1), which broadcasts over the slots
        else:
            # Eq. 1: each token shares itself out over the slots. e is a query's or key's width.
            # The einsum is query(normed) @ key(inputs).mT / sqrt(W).
            normed = self.norm_slots(slots)
            to_query = self.query.weight / math.sqrt(width)
            scores = einsum("...cw,ew,ed,...ld->...cl", normed, to_query, self.key.weight, inputs)
            attention = scores.softmax(dim=1)  # (B, C, L); over the slots, not over the tokens
            # Eq. 2: each slot's weights sum to 1 over the tokens.
            attention = self.normalise(attention, mask)
            weights = attention
        # Eq. 3: a GRU updates each slot with the weighted mean of the tokens' values. Together,
        # the next two lines are gru(weights @ value(inputs), slots). The einsum takes the mean
        # on through the GRU's input matrix, to its three gates (g = 3W).
        gates = einsum("bcl,bld,wd,gw->bcg", weights, inputs, self.value.weight, self.gru.weight_ih)
        return gru_update(self.gru, gates, slots), attention

    def normalise(self, attention: Tensor, mask: Tensor | None) -> Tensor:
        """Divide each slot's attention (B, C, L) by its sum over the tokens (Eq. 2)."""
        if mask is not None:
            attention = attention * mask[:, None]
        return attention / (attention.sum(dim=-1, keepdim=True) + EPS)

    def reset_projections(self) -> None:
        """Initialise the weights as I-SA and BO-QSA do."""
        for projection in (self.query, self.key, self.value):
            xavier_uniform_(projection.weight)
        orthogonal_(self.gru.weight_hh)


class SlotAttention(ConceptSlots):
    """SA (Locatello et al., 2020): the slots start as noise of a learned mean and scale."""

    default_steps = 1
    fixed_noise: Tensor

    def __init__(self, dim: int, concepts: int, width: int, steps: int | None = None) -> None:
        super().__init__(dim, concepts, width, steps)
        self.mu = nn.Parameter(xavier_uniform_(torch.empty(1, width))[0])
        self.log_sigma = nn.Parameter(xavier_uniform_(torch.empty(1, width))[0])
        # Evaluation reuses one draw, so that an image has one answer.
        self.register_buffer("fixed_noise", torch.randn(concepts, width))

    def starting_slots(self, batch: int) -> Tensor:
        noise = self.fixed_noise
        if self.training:
            noise = torch.randn_like(noise.expand(batch, -1, -1))
        return torch.addcmul(self.mu, self.log_sigma.exp(), noise)  # mu + sigma * noise

    def normalise(self, attention: Tensor, mask: Tensor | None) -> Tensor:
        """Apply Eq. 2. SA guards the division by adding EPS to the attention, not to its sum."""
        attention = attention + EPS
        if mask is not None:
            attention = attention * mask[:, None]
        return attention / attention.sum(dim=-1, keepdim=True)


class ImplicitSlotAttention(ConceptSlots):
    """I-SA (Chang et al., 2022): the slots settle with no gradient, and one more step learns."""

    start: Tensor

    def __init__(self, dim: int, concepts: int, width: int, steps: int | None = None) -> None:
        super().__init__(dim, concepts, width, steps)
        self.norm_slots = nn.Identity()
        # No gradient reaches the start, so it is a buffer.
        self.register_buffer("start", xavier_uniform_(torch.empty(concepts, width)))
        self.reset_projections()

    def starting_slots(self, batch: int) -> Tensor:
        return self.start

    def iterate(self, slots: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            for _ in range(self.steps):
                slots, _ = step(slots)
        return step(slots)


class QuerySlotAttention(ConceptSlots):
    """BO-QSA (Jia et al., 2023): the slots start as learned queries, and the last step learns."""

    def __init__(self, dim: int, concepts: int, width: int, steps: int | None = None) -> None:
        super().__init__(dim, concepts, width, steps)
        self.start = nn.Parameter(xavier_uniform_(torch.empty(concepts, width)))
        self.reset_projections()

    def starting_slots(self, batch: int) -> Tensor:
        return self.start

    def iterate(self, slots: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        start = slots
        with torch.no_grad():
            for _ in range(self.steps - 1):
                slots, _ = step(slots)
        # This adds zero, and passes the slots' gradient straight through to their start.
        slots = slots.detach() + (start - start.detach())
        return step(slots)


# Each is a choice of `ConceptHead(slots=NAME)`, and the model `cct-NAME` in any recipe.
SLOT_VARIANTS: dict[str, type[ConceptSlots]] = {
    "sa": SlotAttention,
    "isa": ImplicitSlotAttention,
    "boqsa": QuerySlotAttention,
}


def gru_update(gru: nn.GRUCell, from_input: Tensor, state: Tensor) -> Tensor:
    """Return `gru(input, state)`, given the input times `gru.weight_ih` (B, C, 3W).

    Unlike `nn.GRUCell`, this broadcasts, so what the slots or images share is computed once.
    """
    input_reset, input_update, input_new = (from_input + gru.bias_ih).chunk(3, dim=-1)
    gates = zip(gru.weight_hh.chunk(3), gru.bias_hh.chunk(3), strict=True)
    state_reset, state_update, state_new = (F.linear(state, weight, bias) for weight, bias in gates)
    reset = torch.sigmoid(input_reset + state_reset)
    update = torch.sigmoid(input_update + state_update)
    new = torch.tanh(torch.addcmul(input_new, reset, state_new))  # input + reset * state
    return torch.addcmul(new, update, state - new)  # (1 - update) * new + update * state


class CrossAttention(nn.Module):
    """The tokens attend to the concept vectors, and the attended concepts vote for the classes."""

    def __init__(
        self, dim: int, classes: int, width: int, heads: int = 2, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.heads = heads
        inner = heads * math.ceil(width / heads)  # H * S: the width, if the heads divide it
        self.query = nn.Linear(dim, inner, bias=False)
        self.key = nn.Linear(width, inner, bias=False)
        self.value = nn.Linear(width, inner, bias=False)
        self.out = nn.Linear(inner, classes)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, tokens: Tensor, concepts: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the logits (B, K), and the attention (B, H, L, C) that explains them."""
        attention = self.attend(tokens, concepts)
        return self.classify(attention, concepts, mask), attention

    def attend(self, tokens: Tensor, concepts: Tensor) -> Tensor:
        """Return the attention (B, H, L, C) of tokens (B, L, D) to concept vectors (B, C, W)."""
        query = self.by_head(self.query.weight)  # (H, S, D)
        key = self.by_head(self.key.weight)  # (H, S, W)
        key = key / math.sqrt(key.shape[1])
        # Eq. 5: in each head, each token shares its attention out over the concepts.
        # The einsum is query(tokens) @ key(concepts).mT / sqrt(S), for each head.
        scores = einsum("...ld,hsd,hsw,...cw->...lhc", tokens, query, key, concepts)
        return scores.softmax(dim=-1).transpose(1, 2)

    def classify(self, attention: Tensor, concepts: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the logits (B, K) that this attention gives."""
        # All that follows the softmax is linear, so the mean over the tokens can come first.
        gamma = mean_over_tokens(self.dropout(attention), mask)  # (B, H, C)
        return self.dropout(self.vote(gamma, concepts))

    def vote(self, gamma: Tensor, concepts: Tensor) -> Tensor:
        """Add up the concepts' votes, each weighted by its mean attention, gamma (B, H, C)."""
        value = self.by_head(self.value.weight)  # (H, S, W)
        out = self.by_head(self.out.weight.T)  # (H, S, K)
        # Eq. 6: the last three factors are beta (B, H, C, K), each concept's vote for each class.
        # With the bias, this is out(gamma @ value(concepts)), with the heads side by side.
        return einsum("...hc,...cw,hsw,hsk->...k", gamma, concepts, value, out) + self.out.bias

    def by_head(self, weight: Tensor) -> Tensor:
        """Split a matrix's H * S rows into (H, S)."""
        return weight.unflatten(0, (self.heads, -1))


def mean_over_tokens(attention: Tensor, mask: Tensor | None = None) -> Tensor:
    """Average attention (B, H, L, C) over the tokens that are not padding, to (B, H, C)."""
    if mask is None:
        return attention.mean(dim=2)
    total = (attention * mask[:, None, :, None]).sum(dim=2)
    return total / mask.sum(dim=1)[:, None, None]


def target_attention(concept_labels: Tensor) -> Tensor:
    """Divide each row of 0/1 concept labels (..., C) by its sum. A row of 0 or NaN becomes 0."""
    marks = concept_labels.nan_to_num()
    return marks / marks.sum(dim=-1, keepdim=True).clamp(min=EPS)


def explanation_loss(attention: Tensor, target: Tensor) -> Tensor:
    """Return Eq. 7: the squared distance from the target, averaged over the annotated rows.

    Both are (..., C), and the attention is the mean over the heads. A row is an image for global
    concepts, and a token for spatial ones. It is annotated if its target is not all 0.
    """
    annotated = target.sum(dim=-1) > 0
    distance = (attention - target).square().sum(dim=-1)
    return (distance * annotated).sum() / annotated.sum().clamp(min=1)


def entropy_loss(attention: Tensor) -> Tensor:
    """Return Eq. 8: the mean of -a log(a) over all entries, which is low for sparse attention."""
    return -(attention * (attention + EPS).log()).mean()


def total_loss(
    cross_entropy: Tensor,
    explanation: Tensor,
    entropy: Tensor,
    explanation_weight: float,
    sparsity_weight: float,
) -> Tensor:
    """Return Eq. 9. The explanation's weight is the paper's lambda."""
    return cross_entropy + explanation_weight * explanation + sparsity_weight * entropy
