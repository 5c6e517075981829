"""Picks example images by rule, and counts how many there are of each kind."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cctlib.runs import Record
from cctpaper.measures.latent import ALIVE


class Case(NamedTuple):
    title: str
    found: int  # evaluated images of this kind
    total: int
    shown: list[int]  # a few, as positions in the evaluated split
    concept: int = 0  # the one that they show, if any

    @property
    def heading(self) -> str:
        return f"{self.title}: {self.found:,} of {self.total:,}"


def by_latent_concept(record: Record, each: int = 3) -> list[Case]:
    """Pick, for each concept, the images that give it most attention."""
    total = len(record.answers("prediction"))
    cases = []
    for number, row in enumerate(record.ranking("concept"), 1):
        share = record.curves["patch_share"][number]
        title = f"Concept {number}: {share:.1f}% of patches"
        if share < 100 * ALIVE:
            title += ", dead"
        elif record.curves["is_duplicate"][number]:
            title += ", duplicate"
        cases.append(Case(title, len(row), total, row[:each], number - 1))
    return cases


def _cases(kinds: dict[str, np.ndarray], each: int, seed: int | None = None) -> list[Case]:
    cases = []
    for title, chosen in kinds.items():
        positions = np.flatnonzero(chosen)
        if seed is not None:  # NumPy keeps this generator's stream fixed
            positions = np.random.RandomState(seed).permutation(positions)
        cases.append(Case(title, len(positions), len(chosen), positions[:each].tolist()))
    return cases


def by_class(pair: Sequence[Record], each: int = 2, seed: int | None = None) -> list[Case]:
    """Pick images that CT, a CCT, both or neither classifies right, given their two records.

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
    """Pick the first images that both classify right, but one through a wrong concept."""
    ct, cct = (record.answers("concept_right") for record in pair)
    both = pair[0].answers("class_right") & pair[1].answers("class_right")
    kinds = {
        "Only CT's concept is wrong": both & cct & ~ct,
        "Only CCT's concept is wrong": both & ct & ~cct,
    }
    return _cases(kinds, each)


def at_random(record: Record, each: int = 1, seed: int = 0) -> list[Case]:
    return _cases({"": np.ones(len(record.answers("prediction")), bool)}, each, seed)


def rightly_classified(record: Record, each: int = 1, seed: int = 0) -> list[Case]:
    return _cases({"": record.answers("class_right")}, each, seed)


def by_query(record: Record, queries: int = 3, each: int = 5) -> list[Case]:
    """Pick queries from evenly spaced classes, with their nearest images by two measures."""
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
