"""Does the attention carry the decision? Measured when a run ends, and kept in its record.

A logit is the bias plus the sum of gamma (attention) times beta (a concept's vote), so each test
swaps one of the two and counts what is still right. Results are in percent unless named otherwise.
For `Evidence`, gamma is the presence of each prototype or concept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.runs.scoring.base import percent
from cctlib.runs.scoring.votes import Votes, to_one

COUNTS = (1, 2, 3, 5, 10, 20, 30, 50, 75)  # of concepts, along each curve
SMALLEST_GROUP = 5  # images, on average; in smaller groups anything looks consistent
Trials = dict[tuple[str, int], Tensor]  # edited attention, by name and number of concepts


class Audit(NamedTuple):
    metrics: dict[str, float]
    curves: dict[str, dict[int, float]]  # accuracy by number of concepts


def _ranks(scores: Tensor) -> Tensor:
    """Rank the scores, with 0 for the highest: (batch, concepts) -> (batch, 1, concepts)."""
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
    gamma, means = _gather(batches(), len(labels))
    random = torch.Generator().manual_seed(0)
    cycle = torch.randperm(len(labels), generator=random)
    partner = cycle.roll(1)[cycle.argsort()]  # no image is paired with itself

    # By name and number of concepts, which is 0 for a metric that is no curve.
    hits: dict[tuple[str, int], list[Tensor]] = defaultdict(list)
    start = 0
    for votes in batches():
        rows = slice(start, start + len(votes.gamma))
        start = rows.stop
        truth = labels[rows]
        trials = {
            ("uniform_attention_accuracy", 0): votes.uniform(),
            ("swapped_attention_accuracy", 0): gamma[partner[rows]],
        }
        trials |= _kept_and_deleted(votes, random)
        if targets is not None:
            trials |= _given(votes, targets[rows], random)
        predictions = votes.predict(torch.stack([*trials.values()], 1))
        answers = dict(zip(trials, predictions.T, strict=True))
        for trial, answer in answers.items():
            hits[trial].append(answer == truth)
        swapped = answers["swapped_attention_accuracy", 0]
        hits["follows_swapped_attention", 0].append(swapped == labels[partner[rows]])
        if means:
            hits["mean_value_accuracy", 0].append(votes.predict(votes.gamma, means) == truth)
        if class_of_concept is not None:
            followed = _follows_forced(votes, truth, class_of_concept, random)
            hits["follows_forced_concept", 0].append(followed)

    streams = len(votes.sizes)
    shown = streams * to_one(gamma.mean(1).clamp(min=0))  # a rival's presences have any total
    result = Audit(_spread(shown, streams, labels, targets), {})
    for (name, count), flags in hits.items():
        if count:
            result.curves.setdefault(name, {})[count] = percent(torch.cat(flags))
        else:
            result.metrics[name] = percent(torch.cat(flags))
    return result


def _gather(batches: Iterable[Votes], images: int) -> tuple[Tensor, list[Tensor]]:
    """Return every image's attention, and the means of the votes and of the bias."""
    gammas = []
    means: list[Tensor] = []
    for votes in batches:
        gammas.append(votes.gamma)
        shares = [total / images for total in votes.sums()]
        means = [*map(torch.add, means, shares)] if means else shares
    return torch.cat(gammas), means


def _follows_forced(
    votes: Votes, labels: Tensor, class_of_concept: Tensor, random: torch.Generator
) -> Tensor:
    """Put all attention on a concept of a wrong class, and flag the answers that are that class."""
    in_task = class_of_concept < votes.classes  # a run may have fewer classes
    wrong = (class_of_concept != labels[:, None]) & in_task
    forced = torch.multinomial(wrong.float(), 1, generator=random)
    attention = votes.with_global(F.one_hot(forced, votes.sizes[0]))
    return votes.predict(attention) == class_of_concept[forced[:, 0]]


def _counts(concepts: int) -> list[int]:
    return [*(count for count in COUNTS if count < concepts), concepts]


def _kept_and_deleted(votes: Votes, random: torch.Generator) -> Trials:
    """Keep the most attended concepts alone, rescaled; or zero them, with no rescaling."""
    shown = votes.gamma.mean(1)
    by_attention = _ranks(shown)
    at_random = _ranks(torch.rand(shown.shape, generator=random))
    trials = {}
    for count in _counts(shown.shape[1]):
        # The floor lets a head whose own attention underflowed still vote for the kept concepts.
        trials["top_k", count] = votes.normalised((votes.gamma + 1e-20) * (by_attention < count))
        trials["delete_top", count] = votes.gamma * (by_attention >= count)
        trials["delete_random", count] = votes.gamma * (at_random >= count)
    return trials


def _given(votes: Votes, targets: Tensor, random: torch.Generator) -> Trials:
    """Set some global concepts to their true value."""
    truth = targets.nan_to_num()[:, None]
    known = (truth.sum(-1, keepdim=True) > 0) & ~targets.isnan()[:, None]
    shown = votes.gamma[..., : votes.sizes[0]].mean(1)
    orders = {
        "given_random": _ranks(torch.rand(shown.shape, generator=random)),
        "given_uncertain": _ranks(shown * (1 - shown)),
    }
    return {
        (name, count): votes.corrected(truth, (ranks < count) & known)
        for name, ranks in orders.items()
        for count in _counts(shown.shape[1])
    }


def _spread(
    attention: Tensor, streams: int, labels: Tensor, targets: Tensor | None
) -> dict[str, float]:
    """Compute the entropy in nats a stream, and the consistency by class and by true concept."""
    metrics = {"attention_entropy": torch.special.entr(attention).sum(1).mean().item() / streams}
    groupings = {"class_consistency": (labels, attention)}
    if targets is not None:
        single = targets.sum(1) == 1
        groupings["concept_consistency"] = targets[single].argmax(1), attention[single]
    for name, (groups, rows) in groupings.items():
        if len(groups) and len(groups) >= SMALLEST_GROUP * len(groups.unique()):
            metrics[name] = _consistency(groups, rows)
    return metrics


def _consistency(groups: Tensor, attention: Tensor) -> float:
    """Compute the share of the attention's variance that lies between groups; 0 if it has none."""
    centred = attention.double() - attention.double().mean(0)
    sizes = groups.bincount()
    sums = centred.new_zeros(len(sizes), centred.shape[1]).index_add(0, groups, centred)
    between = (sums.square().sum(1) / sizes.clamp(min=1)).sum()
    return (between / centred.square().sum().clamp(min=1e-12)).item()
