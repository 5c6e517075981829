"""Makes the ledger's rows from `claims.yaml` and the published numbers, and has them judged."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial

import pandas as pd

from cctlib import Runner
from cctlib.errors import InputError
from cctlib.spec import Profile
from cctpaper import published
from cctpaper.benchmarks.record import find_benchmark
from cctpaper.ledger import design, measures
from cctpaper.ledger.book import FILE, Check, book, say
from cctpaper.ledger.evidence import Evidence
from cctpaper.ledger.judging import Claim, Entry, Finding, judge, sources
from cctpaper.stats import Estimate

Ledger = Mapping[str, Sequence[Entry]]  # by section's title


def judged(runner: Runner, profile: Profile, topic: str = "") -> Ledger:
    """Every row, or those of one topic, with its verdict. This never trains."""
    return judged_on(Evidence(runner.find, profile, partial(find_benchmark, runner)), topic)


def judged_on(evidence: Evidence, topic: str = "") -> Ledger:
    ledger = {}
    for section in book().sections.values():
        checks = [check for check in section.claims if not topic or topic in _topics(check)]
        ledger[section.title] = [entry for check in checks for entry in _entries(check, evidence)]
    return ledger


def _entries(check: Check, evidence: Evidence) -> list[Entry]:
    """A row for each ground, but never two rows from the same runs."""
    entries: list[Entry] = []
    for claim in rows(check):
        entry = judge(claim, evidence)
        if entry.finding:
            shown = entry.source not in [earlier.source for earlier in entries]
        else:
            shown = not claim.extra and bool(sources(claim, evidence.profile))
        if shown:
            entries.append(entry)
    return entries


def rows(check: Check) -> list[Claim]:
    """The claim on each of its grounds."""
    own = _published(check, check.ours.name)
    task = book().tasks.get(check.recipe)
    statement = check.statement.format(
        task=task and getattr(task, check.score, task.accuracy),
        method=own.title.iloc[0] if len(own) else measures.label(check.ours.name),
    )
    figures = _figures(check)
    see = f"results/tables/{check.recipe}_accuracy.md" if check.see is None else check.see
    claims = []
    for name in check.grounds:
        ground = book().grounds[name]
        stated = [] if ground.extra else figures
        claim = Claim(
            statement=", ".join(filter(None, [statement, ground.title])),
            published=_in_print(check, stated),
            measure=partial(measure, _with_bar(check, figures)),
            evidence=see,
            kind=check.kind,
            sources=ground.sources,
            topics=_topics(check),
            figures=stated,
            quoted=bool(own.quoted.any()),
            extra=ground.extra,
            sized=check.measure == "gap",
            baseline=not check.ours.model.startswith("cct"),
        )
        claims.append(claim)
    return claims


def measure(check: Check, evidence: Evidence) -> Finding:
    if hasattr(design, check.measure):
        return getattr(design, check.measure)(check, evidence)
    if evidence.strict and evidence.profile != "smoke":
        # A fault in the recipe must show even while some side has no records.
        for side in (check.ours, *check.theirs):
            evidence.specs(check.recipe, side)
    return getattr(measures, check.measure)(check, evidence)


def _topics(check: Check) -> tuple[str, ...]:
    return check.topics or (check.recipe,)


@cache
def _numbers() -> pd.DataFrame:
    return published.numbers()


def _published(check: Check, model: str | None = None) -> pd.DataFrame:
    """The published rows of the claim's score: a model's, or else the quoted ones."""
    numbers = _numbers()
    chosen = numbers.quoted if model is None else numbers.model == model
    return numbers[chosen & (numbers.dataset == check.recipe) & (numbers.metric == check.score)]


def _highest(numbers: pd.DataFrame) -> Estimate:
    return Estimate(*numbers.nlargest(1, "mean")[["mean", "spread"]].iloc[0])


def _figures(check: Check) -> list[Estimate]:
    """What was published: the bar; or ours and the best rival's, if all have a figure."""
    if check.bar in ("published", "best quoted"):
        if check.measure == "parameters" and check.ours.name in published.PARAMETERS:
            return [Estimate(published.PARAMETERS[check.ours.name], math.nan)]
        found = _published(check, check.ours.name if check.bar == "published" else None)
        if found.empty or check.measure == "parameters":
            raise InputError(
                f"published.yaml has no figure for {check.ours.name} in the claim "
                f"{check.statement!r}. Add one, or correct the claim in {FILE}."
            )
        return [_highest(found)]
    sides = [check.ours, *check.theirs]
    each = [_published(check, side.name) for side in sides]
    headline = not any(side.sweep or side.train_sizes for side in sides)
    if check.measure in ("gap", "remains") and headline and all(map(len, each)):
        return [_highest(each[0]), _highest(pd.concat(each[1:]))]
    return []


def _with_bar(check: Check, figures: Sequence[Estimate]) -> Check:
    published = check.bar in ("published", "best quoted")
    return check.model_copy(update={"bar": figures[0].mean}) if published else check


def _in_print(check: Check, figures: Sequence[Estimate]) -> str:
    texts = [figure.text(1) for figure in figures]
    if len(texts) == 2:
        return say("against", ours=texts[0], theirs=texts[1])
    if not texts:
        return say("in_words")
    return f"{texts[0]}M" if check.measure == "parameters" else texts[0]
