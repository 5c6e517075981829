"""Picks example images by rule, and counts how many there are of each kind."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cctlib.runs.record import Record


class Case(NamedTuple):
    title: str
    found: int  # evaluated images of this kind
    total: int
    shown: list[int]  # the first few, as positions in the evaluated split


def _cases(kinds: dict[str, np.ndarray], each: int) -> list[Case]:
    return [
        Case(title, int(chosen.sum()), len(chosen), np.flatnonzero(chosen)[:each].tolist())
        for title, chosen in kinds.items()
    ]


def by_class(pair: Sequence[Record], each: int = 2) -> list[Case]:
    """For CT's and a CCT's record: the first images that one, both or neither classifies right."""
    ct, cct = (record.answers("class_right") for record in pair)
    kinds = {
        "Only CCT is right": cct & ~ct,
        "Only CT is right": ct & ~cct,
        "Both are right": ct & cct,
        "Both are wrong": ~ct & ~cct,
    }
    return _cases(kinds, each)


def by_concept(pair: Sequence[Record], each: int = 3) -> list[Case]:
    """The first images that both classify right, but one of them through a wrong concept."""
    ct, cct = (record.answers("concept_right") for record in pair)
    both = pair[0].answers("class_right") & pair[1].answers("class_right")
    kinds = {
        "Classes right, only CT's concept wrong": both & cct & ~ct,
        "Classes right, only CCT's concept wrong": both & ct & ~cct,
    }
    return _cases(kinds, each)
