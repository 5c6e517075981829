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
    whole,
)
