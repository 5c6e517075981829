"""The rule that gives a claim its verdict. `claims.yaml` states it in words."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cctlib import Record
from cctlib.spec import Profile
from cctpaper.ledger.book import (
    AGREES,
    DISAGREES,
    INCONCLUSIVE,
    REFUTED,
    REPRODUCED,
    UNTESTED,
    Kind,
)
from cctpaper.ledger.evidence import Evidence, NoRecords
from cctpaper.ledger.scale import at_scale
from cctpaper.stats import Estimate

LEAST_RANGE = 1.0  # points either side of a published accuracy, if its own spread is less


class Finding(NamedTuple):
    text: str
    margin: Estimate  # above 0 is what the claim predicts
    records: Sequence[Record] = ()
    protocol: str = ""  # if it does not follow from the records
    ours: float = math.nan
    against: float = math.nan  # the rival's score, or the bar
    over: str = ""  # what the interval is over
    planned: int = 0  # seeds
    missing: Sequence[str] = ()  # named rivals with no records

    @property
    def seeds(self) -> int:
        return len({run.spec.seed for run in self.records})


class Claim(NamedTuple):
    """A row of the ledger, before it meets the records."""

    statement: str
    published: str
    measure: Callable[[Any], Finding]  # takes a Evidence
    evidence: str = ""  # a file, from the project's root
    kind: Kind = "comparison"
    sources: Sequence[str] = ("paper", "laptop")
    topics: Sequence[str] = ()
    figures: Sequence[Estimate] = ()  # published: ours, then the rival's
    quoted: bool = False  # the figure is another paper's
    extra: bool = False  # no row until it has records
    sized: bool = False  # the two figures' difference is a claim too
    baseline: bool = False  # the figure is of a model that CCT is said to beat


class Entry(NamedTuple):
    claim: Claim
    finding: Finding | None
    verdict: str
    source: str = ""


def side(margin: Estimate) -> int:
    """1 if the whole interval is for the claim, -1 if it is against it, and otherwise 0."""
    if math.isnan(margin.ci95) or abs(margin.mean) <= margin.ci95:
        return 0
    return 1 if margin.mean > 0 else -1


def reach(published: Estimate) -> float:
    return max(LEAST_RANGE, 0 if math.isnan(published.ci95) else published.ci95)


def verdict(claim: Claim, finding: Finding) -> str:
    """A published accuracy can be missed on either side. Any other claim has a direction."""
    if claim.kind != "accuracy":
        lean = side(finding.margin)
        return _in_words(0 if lean > 0 and finding.missing else lean, finding)
    outside = abs(finding.margin.mean) - reach(claim.figures[0])
    return _in_words(1 if outside <= 0 else -(outside > finding.margin.ci95), finding)


def size_verdict(claim: Claim, finding: Finding) -> str:
    """On the size of a published margin; empty if the claim has none."""
    if claim.kind != "comparison" or len(claim.figures) != 2 or not claim.sized:
        return ""
    ours, rival = claim.figures
    gap, half = finding.margin
    if side(Estimate(gap - (ours.mean - rival.mean), half)):
        return _in_words(-1, finding)
    return _in_words(max(side(finding.margin), 0) * (not finding.missing), finding)


def _in_words(lean: int, finding: Finding) -> str:
    """The kind of evidence chooses the words, and never which way it counts."""
    if not lean:
        return INCONCLUSIVE
    yes, no = (REPRODUCED, REFUTED) if at_scale(finding.records) else (AGREES, DISAGREES)
    return yes if lean > 0 else no


def sources(claim: Claim, profile: Profile) -> list[str]:
    """Those that count under a notebook's profile. `smoke` stands in for `laptop`."""
    if profile == "smoke":
        small = [source for source in claim.sources if source.startswith("laptop")]
        return [source.replace("laptop", "smoke", 1) for source in small] or ["smoke"]
    return [source for source in claim.sources if source.startswith(("paper", profile))]


def judge(claim: Claim, evidence: Evidence) -> Entry:
    """By the first of the claim's sources that has records."""
    for source in sources(claim, evidence.profile):
        profile, _, setting = source.partition("/")
        try:
            finding = claim.measure(evidence._replace(profile=profile, setting=setting))  # type: ignore[arg-type]
        except NoRecords:
            continue
        return Entry(claim, finding, verdict(claim, finding), source)
    return Entry(claim, None, UNTESTED)
