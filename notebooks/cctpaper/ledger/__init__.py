"""The paper's claims, each with a measurement and a verdict. Start from `claims.yaml`."""

from cctpaper.ledger.claims import judged
from cctpaper.ledger.tables import (
    differences,
    frame,
    page,
    rules,
    section,
    takeaways,
    tally,
    verdicts,
)

__all__ = [
    "differences",
    "frame",
    "judged",
    "page",
    "rules",
    "section",
    "takeaways",
    "tally",
    "verdicts",
]
