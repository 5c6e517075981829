"""The paper's claims, each with a measurement and a verdict."""

from pathlib import PurePosixPath

from cctlib.errors import InputError
from cctlib.explain.text import Table
from cctpaper.lab import Lab
from cctpaper.ledger import claims, page
from cctpaper.ledger.rules import judge

TOPICS = {  # by the file that a row points to
    "mnist": ("mnist",),
    "cifar100": ("cifar100",),
    "cub": ("cub_accuracy",),
    "cub_ablations": ("cub_choices", "cub_lambda", "cub_rate"),
    "latent": ("cub_latent", "cub_queries", "cub_retrieval"),
    "imagenet": ("imagenet",),
    "audit": ("audit", "method"),
    "rivals": ("rivals",),
    "speed": ("speed", "setup"),
}


def verdicts(lab: Lab, topic: str) -> Table:
    """The ledger's rows on one topic. This never trains."""
    if topic not in TOPICS:
        raise InputError(f"The ledger has no topic {topic!r}. Choose from: {', '.join(TOPICS)}.")
    entries = [
        judge(claim, lab.runner.find, lab.profile, lab.runner.benchmark)
        for claim in claims.numbers() + claims.in_words()
        if PurePosixPath(claim.evidence or "imagenet").stem.startswith(TOPICS[topic])
    ]
    rows = page.section({page.WORDS: entries}, page.WORDS).numbers
    shown = rows.filter(["Claim", "Published", "Measured", "Verdict"])
    return Table(shown, "From the ledger (docs/ledger.md), which gives the rule for each verdict.")
