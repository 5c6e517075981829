"""The ledger's tables, and the page that they make."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import yaml

from cctapp.tables import Link, Table
from cctlib.errors import InputError
from cctpaper.captions import provenance
from cctpaper.lab import Lab
from cctpaper.ledger import scale
from cctpaper.ledger.book import (
    AGREES,
    DISAGREES,
    FILE,
    INCONCLUSIVE,
    REFUTED,
    REPRODUCED,
    UNTESTED,
    VERDICTS,
    book,
    say,
)
from cctpaper.ledger.claims import Ledger, judged
from cctpaper.ledger.judging import Entry, Finding, reach, size_verdict
from cctpaper.stats import Estimate

TITLES = {
    "claim": "Claim",
    "stated": "Published",
    "measured": "Measured",
    "runs": "Runs",
    "protocol": "Protocol",
    "verdict": "Verdict",
    "size": "Its size",
    "see": "See",
}
UNSURE = ("inconclusive at scale", "inconclusive on stand-ins")
NOTHING = Estimate(math.nan, math.nan)


@dataclass(frozen=True, repr=False, eq=False)
class Rows(Table):
    """Shows sentences, and saves them to CSV with the numbers beside them."""

    in_full: pd.DataFrame = field(default_factory=pd.DataFrame)

    def csv(self) -> str:
        return Table(self.in_full, self.caption).csv()


def frame(ledger: Ledger) -> pd.DataFrame:
    """A row for each of the ledger's, with its numbers in columns of their own.

    `margin` is above zero where the runs favour the claim, and `interval` is half its 95% interval.
    """
    rows = [
        {"section": title} | _row(entry) for title, entries in ledger.items() for entry in entries
    ]
    return pd.DataFrame(rows)


def _row(entry: Entry) -> dict[str, Any]:
    claim = entry.claim
    finding = entry.finding or Finding("", NOTHING)
    own, rival, *_ = (*claim.figures, NOTHING, NOTHING)
    counted = scale.seeds(finding.seeds, finding.planned)
    protocol = finding.protocol or (say("no_training") if entry.finding else "")
    if finding.records:
        protocol = scale.protocol(finding.records, counted, claim.quoted)
    return {
        "claim": claim.statement,
        "verdict": entry.verdict,
        "size": size_verdict(claim, finding) if entry.finding else "",
        "at_scale": scale.at_scale(finding.records),
        "remarks": "; ".join(_remarks(entry, finding)),
        "published": own.mean,
        "published_spread": own.ci95,
        "published_rival": rival.mean,
        "ours": finding.ours,
        "against": finding.against,
        "margin": finding.margin.mean,
        "interval": finding.margin.ci95,
        "interval_over": finding.over,
        "seeds": finding.seeds or math.nan,
        "planned_seeds": finding.planned or math.nan,
        "stated": claim.published,
        "measured": finding.text,
        "runs": f"{entry.source}, {counted}" if finding.records else "",
        "protocol": protocol,
        "see": _evidence(entry),
    }


def _evidence(entry: Entry) -> str:
    """The table or figure that shows the very runs behind the verdict."""
    file = entry.claim.evidence
    return book().shown_in.get(entry.source, {}).get(file, file)


def _on_these_weights(entry: Entry) -> bool:
    over_images = entry.finding and entry.finding.over.endswith("images")
    return bool(over_images) and entry.verdict not in (INCONCLUSIVE, UNTESTED)


def _remarks(entry: Entry, finding: Finding) -> list[str]:
    """What a reader must know beside the verdict."""
    claim = entry.claim
    records = finding.records
    if not records:
        return []
    same = scale.same_network(records)
    accuracy = claim.kind == "accuracy"
    remarks = []
    if accuracy:
        gap = finding.margin.mean
        place = "within" if abs(gap) <= reach(claim.figures[0]) else "above" if gap > 0 else "below"
        remarks.append(say(place))
        if place == "above" and claim.baseline and same:
            remarks.append(say("stronger_baseline"))
    if finding.missing:
        remarks.append(say("missing", methods=", ".join(finding.missing)))
    if _on_these_weights(entry):
        remarks.append(say("these_weights"))
    if accuracy and not same and not scale.at_scale(records):
        reduced = records[0].spec.profile == "paper"
        remarks.append(say("other_data" if reduced else "other_network"))
    if not claim.quoted and (accuracy or (same and not scale.at_scale(records))):
        remarks.append(scale.schedule(records[0]))
    return [*filter(None, remarks)]


def _table(ledger: Ledger, columns: list[str], caption: str) -> Table:
    rows = frame(ledger)
    if rows.empty:
        return Table([{"Claim": "none"}], caption)
    own = [each.title for each in book().sections.values() if each.mark]
    rows.loc[rows.section.isin(own) & rows.published.isna(), "stated"] = ""  # not even in words
    shown = rows.assign(
        verdict=(rows.verdict + "; " + rows.remarks).str.removesuffix("; "),
        see=[Link(file) if file else "" for file in rows.see],
    )
    return Rows(shown[columns], caption, TITLES, not_in_latex=["protocol", "see"], in_full=rows)


def whole(ledger: Ledger) -> Table:
    """Every row in one table. Its CSV file has the numbers in columns of their own."""
    return _table(
        ledger, ["claim", "stated", "measured", "runs", "verdict", "size"], say("verdicts")
    )


def section(ledger: Ledger, title: str) -> Table:
    """One section in full."""
    if title not in ledger:
        raise InputError(f"The ledger has no section {title!r}. Choose from: {', '.join(ledger)}.")
    captions = {each.title: each.caption for each in book().sections.values()}
    findings = [entry.finding for entry in ledger[title] if entry.finding]
    records = {run.spec.key: run for finding in findings for run in finding.records}
    source = provenance([*records.values()]) if records else ""
    caption = f"{captions.get(title, '')} {source}".strip()
    columns = ["claim", "stated", "measured", "protocol", "verdict", "size", "see"]
    return _table({title: ledger[title]}, columns, caption)


def verdicts(lab: Lab, topic: str) -> Table:
    """The ledger's rows on one topic, with which a notebook ends. This never trains."""
    if topic not in book().topics:
        known = ", ".join(book().topics)
        raise InputError(f"The ledger has no topic {topic!r}. Choose from: {known}.")
    ledger = dict(judged(lab.runner, lab.profile, topic))
    for each in book().sections.values():
        if each.mark:
            ledger[each.title] = [_marked(entry, each.mark) for entry in ledger[each.title]]
    caption = f"{say('verdicts')} {say('smoke')}" if lab.profile == "smoke" else say("verdicts")
    return _table(ledger, ["claim", "stated", "measured", "runs", "verdict", "size"], caption)


def _marked(entry: Entry, mark: str) -> Entry:
    statement = f"{mark}. {entry.claim.statement}"
    return entry._replace(claim=entry.claim._replace(statement=statement))


def tally(ledger: Ledger) -> Table:
    """What ran at the paper's scale is counted apart from what ran on stand-ins."""
    rows = frame(ledger)
    names = {each.title: each.tally for each in book().sections.values()}
    sizes = rows[rows["size"] != ""].assign(section=say("sizes"), verdict=rows["size"])
    rows = pd.concat([rows.replace({"section": names}), sizes], ignore_index=True)
    unsure = rows.at_scale.map({True: UNSURE[0], False: UNSURE[1]})
    kinds = rows.verdict.mask(rows.verdict == INCONCLUSIVE, unsure)
    order = [REPRODUCED, REFUTED, UNSURE[0], AGREES, DISAGREES, UNSURE[1], UNTESTED]
    counts = pd.crosstab(rows.section.rename("Rows"), kinds)
    counts = counts.reindex(
        pd.Index(rows.section.unique(), name="Rows"), columns=order, fill_value=0
    )
    few = sum(_on_these_weights(entry) for entries in ledger.values() for entry in entries)
    note = say("tally_few_seeds", count=few) if few else ""
    return Table(counts, f"{say('tally')} {note}".strip())


def takeaways(ledger: Ledger) -> str:
    """A Markdown list of the rows that `claims.yaml` puts first, each with its numbers."""
    rows = frame(ledger)
    lines = []
    for start in book().page.takeaways:
        for row in rows[rows.claim.str.startswith(start) & rows.measured.ne("")][:1].itertuples():
            where = "" if row.at_scale else " on a stand-in"
            size = f" The size of the margin: {row.size}." if row.size else ""
            stated = "" if math.isnan(row.published) else f" Published: {row.stated}."
            lines.append(
                f"- **{row.claim}: {row.verdict}{where}.** Ours: {row.measured}.{stated}{size}\n"
            )
    return "".join(lines)


def rules() -> Table:
    rows = [{"Verdict": verdict, "Rule": book().rules[verdict]} for verdict in VERDICTS]
    return Table(rows, say("rules"))


def differences() -> Table:
    rows = yaml.safe_load(FILE.with_name("differences.yaml").read_bytes())
    return Table(rows, say("differences"))


def page(ledger: Ledger) -> str:
    words = book().page
    parts = {
        words.tally: tally(ledger).markdown(),
        words.rules: rules().markdown(),
        words.differences: f"{differences().markdown()}\n{words.fine_print}",
    }
    opening = f"{words.introduction}\n{takeaways(ledger)}\n{words.figure}"
    return opening + "".join(f"\n## {title}\n\n{text}" for title, text in parts.items())
