"""The ledger's tables, and the page that they make."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

import yaml

from cctlib.explain.text import Link, Table
from cctlib.runs.runner import Runner
from cctlib.spec import Profile
from cctpaper.ledger import claims
from cctpaper.ledger.rules import RULES, SMALL, VERDICTS, Entry, at_scale, judge, side
from cctpaper.released.results import describe_backbone, provenance

Ledger = Mapping[str, Sequence[Entry]]  # by section
WORDS, NUMBERS, QUOTED = "Claims in words", "Published numbers", "Numbers quoted from other work"
PAPERS = {
    "mnist": "196 tokens",
    "cifar100": "ViT-Tiny, fine-tuned",
    "cub": "ViT-Large, fine-tuned",
    "imagenet": "ViT-S, fine-tuned",
}
CAPTIONS = {
    WORDS: "A difference has Welch's 95% interval over the seeds. CUB's ablations have one seed a "
    "point, and borrow the spread of their base setting's three; the best points count. CCT is the "
    "SA variant; on ImageNet, in CUB's ablations and with latent concepts it is BO-QSA.",
    NUMBERS: "Test accuracy (%) with Student's 95% interval, or a count. The published MNIST "
    "spreads are standard deviations. The WACV text's tables were not available to us.",
    QUOTED: "Test accuracy (%) of other papers' methods, as the CCT paper lists them. Each had "
    "its own backbone.",
}
INTRODUCTION = """\
# The ledger of the paper's claims

[The ledger notebook](../notebooks/13_ledger.ipynb) writes this page from the run records. A claim
is judged by the `paper` profile's records where they exist, and otherwise by `laptop`'s.

The authors call CCT faithful in a precise sense, and in that sense it is. The row on whether the
attention carries the decision tests a stronger reading, which the paper's figures invite and its
proposition does not promise. [The audit](../notebooks/09_audit.ipynb) has the details.
"""
FINE_PRINT = """
The equations also imply [two things](method.md#what-follows-from-the-equations) that the papers do
not say: slots that read one token have nothing to compete for, and CCT's votes depend on the image.
"""


def judged(runner: Runner, profile: Profile) -> Ledger:
    sections = {WORDS: claims.in_words(), NUMBERS: claims.numbers(), QUOTED: claims.quoted()}
    return {
        title: [judge(c, runner.find, profile, runner.benchmark) for c in each]
        for title, each in sections.items()
    }


def _protocol(entry: Entry, quoted: bool) -> str:
    if not entry.finding:
        return ""
    if not (records := entry.finding.records):
        return entry.finding.protocol or "needs no training"
    if at_scale(records):
        return "the paper's recipe and data"
    if len({record.spec.data.name for record in records}) > 1:
        return "smaller backbones than the paper's, frozen and trained; see the caption"
    spec, seeds = records[0].spec, len({record.spec.seed for record in records})
    sizes = sorted({record.data.train for record in records})
    images = " to ".join(f"{size:,}" for size in dict.fromkeys([sizes[0], sizes[-1]]))
    backbone = describe_backbone(spec.backbone).removeprefix("facebook/").removeprefix("timm/")
    if spec.backbone.name == "compact":
        backbone = "a smaller transformer and a shorter schedule"
    # A quoted figure has its own paper's backbone, not CCT's.
    paper = "" if quoted else PAPERS.get(spec.data.name)
    theirs = f"; the paper: {paper}" if paper else ""
    return f"{backbone}, {images} images, {seeds} seed{'s' * (seeds > 1)}{theirs}"


def section(ledger: Ledger, title: str) -> Table:
    rows: list[dict[str, str | Link]] = []
    for entry in ledger[title]:
        claim, finding, verdict = entry
        if finding and verdict == SMALL and claim.kind != "accuracy" and side(finding.margin):
            verdict += "; ours point against it"
        rows.append(
            {
                "Claim": claim.statement,
                "Published": claim.published,
                "Measured": finding.text if finding else "",
                "Protocol": _protocol(entry, title == QUOTED),
                "Verdict": verdict,
                "See": Link(claim.evidence) if claim.evidence else "",
            }
        )
    records = [run for entry in ledger[title] if entry.finding for run in entry.finding.records]
    unique = [*{run.spec.key: run for run in records}.values()]
    return Table(rows, f"{CAPTIONS[title]} {provenance(unique) if unique else ''}")


def tally(ledger: Ledger) -> Table:
    rows = [
        {"The paper's": title.lower()}
        | {verdict: str(sum(e.verdict == verdict for e in entries)) for verdict in VERDICTS}
        for title, entries in ledger.items()
    ]
    return Table(rows, "Rows of the ledger, by verdict. Some claims have a row for each data set.")


def rules() -> Table:
    rows = [{"Verdict": verdict, "Rule": rule} for verdict, rule in RULES.items()]
    return Table(rows, "The paper's scale is its recipe (the paper profile) on the whole data set.")


def differences() -> Table:
    rows = yaml.safe_load((files("cctpaper.ledger") / "differences.yaml").read_bytes())
    return Table(rows, "v1 is the paper's first version. The WACV text may settle some rows.")


def page(ledger: Ledger) -> str:
    parts = {
        "The tally": tally(ledger).markdown(),
        "How a verdict is reached": rules().markdown(),
        **{title: section(ledger, title).markdown() for title in ledger},
        "Where the papers and the released code differ": differences().markdown() + FINE_PRINT,
    }
    return INTRODUCTION + "".join(f"\n## {title}\n\n{text}" for title, text in parts.items())
