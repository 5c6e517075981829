"""Picks example images by rule, and counts how many there are of each kind."""

from collections.abc import Sequence

import numpy as np

from cctlib.runs import Record
from cctpaper.galleries.latent_gallery import Case, by_latent_concept

__all__ = ["Case", "at_random", "by_class", "by_concept", "by_latent_concept", "by_query"]


def _cases(kinds: dict[str, np.ndarray], each: int, seed: int | None = None) -> list[Case]:
    # NumPy keeps this generator's stream fixed.
    order = (lambda ids: ids) if seed is None else np.random.RandomState(seed).permutation
    return [
        Case(title, int(chosen.sum()), len(chosen), order(np.flatnonzero(chosen))[:each].tolist())
        for title, chosen in kinds.items()
    ]


def by_class(pair: Sequence[Record], each: int = 2, seed: int | None = None) -> list[Case]:
    """For CT's and a CCT's record: images that one, both or neither classifies right.

    They are the first of each kind, or with a `seed` a random draw, for data sorted by class.
    """
    ct, cct = (record.answers("class_right") for record in pair)
    kinds = {
        "Only CCT is right": cct & ~ct,
        "Only CT is right": ct & ~cct,
        "Both are right": ct & cct,
        "Both are wrong": ~ct & ~cct,
    }
    return _cases(kinds, each, seed)


def by_concept(pair: Sequence[Record], each: int = 3) -> list[Case]:
    """The first images that both classify right, but one of them through a wrong concept."""
    ct, cct = (record.answers("concept_right") for record in pair)
    both = pair[0].answers("class_right") & pair[1].answers("class_right")
    kinds = {
        "Classes right, only CT's concept wrong": both & cct & ~ct,
        "Classes right, only CCT's concept wrong": both & ct & ~cct,
    }
    return _cases(kinds, each)


def at_random(record: Record, each: int = 1, seed: int = 0) -> list[Case]:
    return _cases({"": np.ones(len(record.answers("prediction")), bool)}, each, seed)


def by_query(record: Record, queries: int = 3, each: int = 5) -> list[Case]:
    """Queries from evenly spaced classes. Each has two cases: itself, then its nearest images."""
    rankings = {
        "concept attention": record.ranking("attention"),
        "plain features": record.ranking("plain"),
    }
    count = len(rankings["plain features"])
    total = len(record.answers("prediction"))
    return [
        Case(title, each, total, rows[number][: 1 + each])
        for number in range(0, count, max(1, count // queries))[:queries]
        for title, rows in rankings.items()
    ]
