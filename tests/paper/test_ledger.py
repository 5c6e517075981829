import math

import pytest

import cctlib
from cctlib.files import project_dir
from cctlib.models.output import HeadOutput
from cctlib.runs.benchmark import Benchmark
from cctpaper.ledger import claims, evidence
from cctpaper.ledger import page as ledger
from cctpaper.ledger.rules import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    SMALL,
    UNTESTED,
    Claim,
    Finding,
    NoRecords,
    judge,
    verdict,
)
from cctpaper.released import published
from cctpaper.released.results import Estimate

FOR, AGAINST, BOTH = Estimate(2, 1), Estimate(-2, 1), Estimate(-1, 2)


def named(start):
    return next(c for c in claims.in_words() + claims.numbers() if c.statement.startswith(start))


@pytest.mark.parametrize(
    ("kind", "margin", "on_laptop", "at_scale"),
    [
        ("comparison", FOR, HOLDS, HOLDS),
        ("comparison", AGAINST, SMALL, FAILS),
        ("comparison", BOTH, INCONCLUSIVE, INCONCLUSIVE),
        ("comparison", Estimate(9, math.nan), INCONCLUSIVE, INCONCLUSIVE),
        ("design", AGAINST, FAILS, FAILS),
        ("accuracy", FOR, SMALL, HOLDS),
        ("accuracy", Estimate(1, 2), SMALL, HOLDS),
        ("accuracy", BOTH, SMALL, INCONCLUSIVE),
        ("accuracy", AGAINST, SMALL, FAILS),
    ],
)
def test_the_rule(record, kind, margin, on_laptop, at_scale):
    small, paper = record({}), record({"profile": "paper"})
    sample = paper.model_copy(update={"data": paper.data.model_copy(update={"caveat": "A sample"})})
    claim = Claim("", "", None, kind=kind)
    found = [verdict(claim, Finding("", margin, [run])) for run in (small, sample, paper)]
    assert found == [on_laptop, on_laptop, at_scale]


def test_a_row_follows_the_records_as_they_arrive(record):
    claim, shelf = named("CCT beats CT: MNIST"), {}

    def after(profile, seeds, cct, ct):
        for model, score in {"cct-sa": cct, "ct": ct}.items():
            for seed in seeds:
                spec = cctlib.recipe("mnist").spec(model, profile, seed)
                made = record({}, accuracy=score + seed / 10)
                shelf[spec.key] = made.model_copy(update={"spec": spec})
        return judge(claim, lambda spec: shelf.get(spec.key)).verdict

    assert after("laptop", [0, 1], 90, 95) == UNTESTED
    assert after("laptop", [2], 90, 95) == SMALL
    assert after("paper", [0, 1, 2], 90, 95) == FAILS
    assert after("paper", [0, 1, 2], 95, 90) == HOLDS


class Rivals:
    """A shelf with models and metrics that no recipe has."""

    def __init__(self, record):
        self.record = record

    def runs(self, name, model, setting=""):
        if not (score := {"cct-sa": 80, "ct": 40, "dl2": 70, "multiplexnet": 85}.get(model)):
            raise NoRecords
        return [self.record({}, accuracy=score + n) for n in range(3)]

    def benchmark(self, name):
        rows = {
            "overhead": [{"batch": 2, "seconds": {"ct": [4, 8], "cct-sa": [5, 10]}}],
            "costs": [],
            "memory": [
                {"classes": n, "batch": 2, "megabytes": {"protopnet": 10 * n, "cct-boqsa": 10 + n}}
                for n in (1, 2, 23)
            ],
        }
        return Benchmark(commit=None, device="cpu: a test", threads=1, rows=rows[name])


@pytest.mark.parametrize(
    ("start", "margin"),
    [
        ("CCT beats the constraint", -5),  # the best rival counts
        ("CCT has no appreciable cost over CT: time", 10 - 25),
        ("Prototype methods", -1),  # CCT's memory trebles
    ],
)
def test_claims_that_wait_for_other_runs(record, start, margin):
    assert judge(named(start), lambda spec: None).verdict == UNTESTED
    assert named(start).measure(Rivals(record)).margin.mean == pytest.approx(margin)


def test_the_check_of_the_proposition_can_fail(monkeypatch):
    assert evidence.proposition(None).margin.mean > 0
    honest = HeadOutput.intervene
    monkeypatch.setattr(
        HeadOutput, "intervene", lambda out, c, **_: honest(out, c, scale=2, renormalise=False)
    )
    assert evidence.proposition(None).margin.mean < 0


def test_the_committed_page_is_the_records_and_has_every_published_number():
    page = (project_dir() / "docs" / "ledger.md").read_text("utf-8")
    judged = ledger.judged(cctlib.Runner(project_dir()), "laptop")
    assert page == ledger.page(judged), "run `make notebooks`"
    quoted = (
        x for rows in published.QUOTED.values() for row in rows.values() for x in row.values()
    )
    for number in (*published.RESULTS.values(), *published.PARAMETERS.values(), *quoted):
        assert number in page
