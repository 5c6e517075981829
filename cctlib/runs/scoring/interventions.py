"""Does the attention carry the decision? Measured when a run ends, and kept in its record.

A logit is the bias plus the sum of gamma (attention) times beta (a concept's vote), so each test
swaps one of the two and counts what is still right. Results are in percent unless named otherwise.
For `Evidence`, gamma is the presence of each prototype or concept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.runs.scoring.votes import Votes, to_one

COUNTS = (1, 2, 3, 5, 10, 20, 30, 50, 75)  # of concepts, along each curve
SMALLEST_GROUP = 5  # images, on average; in smaller groups anything looks consistent


class Audit(NamedTuple):
    metrics: dict[str, float]
    curves: dict[str, dict[int, float]]  # accuracy by number of concepts


def _ranks(scores: Tensor) -> Tensor:
    """0 for the highest score: (batch, concepts) -> (batch, 1, concepts)."""
    return scores.argsort(dim=-1, descending=True, stable=True).argsort(-1)[:, None]


@torch.no_grad()
def audit(
    batches: Callable[[], Iterable[Votes]],
    labels: Tensor,
    targets: Tensor | None = None,
    class_of_concept: Tensor | None = None,
) -> Audit:
    """Audit a head on a set of images.

    Args:
        batches: gives the head's votes, batch by batch in the order of `labels`; called twice.
        targets: the true global concepts (images, concepts), if the head has that stream.
        class_of_concept: each global concept's class, if concepts nest in classes.
    """
    gammas = []
    means: list[Tensor] = []
    for votes in batches():
        gammas.append(votes.gamma)
        shares = [total / len(labels) for total in votes.sums()]
        means = [*map(torch.add, means, shares)] or shares
    gamma = torch.cat(gammas)
    random = torch.Generator().manual_seed(0)
    cycle = torch.randperm(len(labels), generator=random)
    other = cycle.roll(1)[cycle.argsort()]  # no image is paired with itself

    hits: dict[tuple[str, int], list[Tensor]] = defaultdict(list)
    start = 0
    for votes in batches():
        rows = slice(start, start := start + len(votes.gamma))
        truth = labels[rows]
        trials = [
            ("uniform_attention_accuracy", 0, votes.uniform()),
            ("swapped_attention_accuracy", 0, gamma[other[rows]]),
            *_kept_and_deleted(votes, random),
            *(() if targets is None else _given(votes, targets[rows], random)),
        ]
        answers = votes.predict(torch.stack([attention for *_, attention in trials], 1))
        for (name, count, _), answer in zip(trials, answers.T, strict=True):
            hits[name, count].append(answer == truth)
        if means:
            hits["mean_value_accuracy", 0].append(votes.predict(votes.gamma, means) == truth)
        if class_of_concept is not None:
            in_task = class_of_concept < votes.classes  # a run may have fewer classes
            wrong = ((class_of_concept != truth[:, None]) & in_task).float()
            forced = torch.multinomial(wrong, 1, generator=random)
            attention = votes.with_global(F.one_hot(forced, votes.sizes[0]))
            followed = votes.predict(attention) == class_of_concept[forced[:, 0]]
            hits["follows_forced_concept", 0].append(followed)

    streams = len(votes.sizes)
    shown = streams * to_one(gamma.mean(1).clamp(min=0))  # a rival's presences have any total
    result = Audit(_spread(shown, streams, labels, targets), {})
    for (name, count), parts in hits.items():
        percent = 100 * torch.cat(parts).double().mean().item()
        if count:
            result.curves.setdefault(name, {})[count] = percent
        else:
            result.metrics[name] = percent
    return result


def _counts(concepts: int) -> list[int]:
    return [*(count for count in COUNTS if count < concepts), concepts]


def _kept_and_deleted(votes: Votes, random: torch.Generator) -> Iterator[tuple[str, int, Tensor]]:
    """Keep the most attended concepts alone, rescaled; or zero them, with no rescaling."""
    shown = votes.gamma.mean(1)
    by_attention, at_random = _ranks(shown), _ranks(torch.rand(shown.shape, generator=random))
    for count in _counts(shown.shape[1]):
        # The floor lets a head whose own attention underflowed still vote for the kept concepts.
        yield "top_k", count, votes.normalised((votes.gamma + 1e-20) * (by_attention < count))
        yield "delete_top", count, votes.gamma * (by_attention >= count)
        yield "delete_random", count, votes.gamma * (at_random >= count)


def _given(
    votes: Votes, targets: Tensor, random: torch.Generator
) -> Iterator[tuple[str, int, Tensor]]:
    """Set some global concepts to their true value."""
    truth = targets.nan_to_num()[:, None]
    known = (truth.sum(-1, keepdim=True) > 0) & ~targets.isnan()[:, None]
    shown = votes.gamma[..., : votes.sizes[0]].mean(1)
    orders = {
        "given_random": _ranks(torch.rand(shown.shape, generator=random)),
        "given_uncertain": _ranks(shown * (1 - shown)),
    }
    for name, ranks in orders.items():
        for count in _counts(shown.shape[1]):
            yield name, count, votes.corrected(truth, (ranks < count) & known)


def _spread(
    attention: Tensor, streams: int, labels: Tensor, targets: Tensor | None
) -> dict[str, float]:
    """Entropy in nats a stream; and the share of the attention's variance over images that their
    class, or their true concept, accounts for. Attention that never moves scores 0."""

    def consistency(groups: Tensor, rows: Tensor) -> float:
        rows = rows.double() - rows.double().mean(0)
        sums = rows.new_zeros(int(groups.max()) + 1, rows.shape[1]).index_add(0, groups, rows)
        between = (sums.square().sum(1) / groups.bincount().clamp(min=1)).sum()
        return (between / rows.square().sum().clamp(min=1e-12)).item()

    metrics = {"attention_entropy": torch.special.entr(attention).sum(1).mean().item() / streams}
    groupings = {"class_consistency": (labels, attention)}
    if targets is not None and (single := targets.sum(1) == 1).any():
        groupings["concept_consistency"] = targets[single].argmax(1), attention[single]
    for name, (groups, rows) in groupings.items():
        if len(groups) >= SMALLEST_GROUP * len(groups.unique()):
            metrics[name] = consistency(groups, rows)
    return metrics
