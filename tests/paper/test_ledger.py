import io
import math
import re
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import cctlib
from cctlib.errors import InputError
from cctlib.files import project_dir
from cctlib.models.output import HeadOutput
from cctlib.registry import RECIPES
from cctlib.runs.record import pack
from cctpaper import ledger, published
from cctpaper.benchmarks.record import Benchmark, find_benchmark
from cctpaper.ledger import book
from cctpaper.ledger.book import AGREES, DISAGREES, INCONCLUSIVE, REFUTED, REPRODUCED, UNTESTED
from cctpaper.ledger.claims import rows as rows_of
from cctpaper.ledger.evidence import Evidence
from cctpaper.ledger.judging import Claim, Finding, judge, verdict
from cctpaper.stats import Estimate, paired

FOR = Estimate(2, 1)
AGAINST = Estimate(-2, 1)
BOTH = Estimate(-1, 2)
IMAGES = 2000
CLAIMS = [
    claim
    for section in book.book().sections.values()
    for check in section.claims
    for claim in rows_of(check)
]
RUNNER = cctlib.Runner(project_dir(), train=False)
BEATS_CT = "CCT beats CT: CIFAR-100 super-class, on the paper's network"
CONSTRAINT = "CCT beats the constraint methods: CIFAR-100 super-class"
PUBLISHED_CT = "CIFAR-100 super-class: CT"
HEADS = "Over half of CCT's gain remains when the plain ViT has its own 3"


def named(start):
    return next(claim for claim in CLAIMS if claim.statement.startswith(start))


class Invented:
    """Stands in for a runner, with records made up for a recipe's own specs."""

    def __init__(self, template):
        self.template = template
        self.runs = {}
        self.benchmarks = {}
        self.folders = []

    def make(self, spec, accuracy, copy="first", **metrics):
        right = np.arange(IMAGES) < round(accuracy * IMAGES / 100)
        answers = pack(np.random.RandomState(spec.seed).permutation(right))
        facts = {"test": IMAGES, "train": 45000, "fingerprint": copy}
        facts["classes"] = spec.data.classes or 20
        return self.template.model_copy(
            update={
                "spec": spec,
                "metrics": {"accuracy": accuracy, "concept_accuracy": accuracy} | metrics,
                "per_image": {"class_right": answers, "concept_right": answers},
                "data": self.template.data.model_copy(update=facts),
            }
        )

    def add(self, source, seeds, scores, name="cifar100", **more):
        profile, _, setting = source.partition("/")
        for model, score in scores.items():
            for seed in seeds:
                spec = cctlib.recipe(name).spec(model, profile, seed, setting)
                self.runs[spec.key] = self.make(spec, score + seed / 10, **more)

    def find(self, spec):
        return self.runs.get(spec.key)

    def benchmark(self, name):
        return self.benchmarks.get(name)

    def row(self, start):
        entry = judge(named(start), Evidence(self.find, "laptop", self.benchmark))
        return ledger.frame({"": [entry]}).iloc[0]

    def topic(self, topic, profile="laptop"):
        lab = SimpleNamespace(runner=self, profile=profile)
        return ledger.verdicts(lab, topic).frame.set_index("Claim")


@pytest.fixture
def runs(record):
    return Invented(record({}))


@pytest.fixture
def edit_claims(tmp_path, monkeypatch):
    def edit(old, new):
        text = book.FILE.read_text("utf-8")
        assert old in text
        (tmp_path / "claims.yaml").write_text(text.replace(old, new, 1), "utf-8")
        monkeypatch.setattr(book, "FILE", tmp_path / "claims.yaml")

    return edit


@pytest.fixture
def edit_recipe(tmp_path, monkeypatch):
    def edit(name, pattern, new):
        text, count = re.subn(pattern, new, RECIPES.named(name).read_text())
        assert count
        (tmp_path / "recipes").mkdir()
        (tmp_path / "recipes" / f"{name}.yaml").write_text(text)
        monkeypatch.setattr(import_module("cctlib.runs.recipes"), "project_dir", lambda: tmp_path)

    return edit


@pytest.mark.parametrize(
    ("kind", "margin", "stand_in", "at_scale"),
    [
        ("comparison", FOR, AGREES, REPRODUCED),
        ("comparison", AGAINST, DISAGREES, REFUTED),
        ("comparison", BOTH, INCONCLUSIVE, INCONCLUSIVE),
        ("comparison", Estimate(9, math.nan), INCONCLUSIVE, INCONCLUSIVE),
        ("design", AGAINST, DISAGREES, REFUTED),
        ("accuracy", Estimate(0.9, 2), AGREES, REPRODUCED),
        ("accuracy", Estimate(-0.9, 0.1), AGREES, REPRODUCED),
        ("accuracy", Estimate(-1.5, 2), INCONCLUSIVE, INCONCLUSIVE),
        ("accuracy", Estimate(5.8, 1), DISAGREES, REFUTED),
        ("accuracy", Estimate(-5.8, 1), DISAGREES, REFUTED),
    ],
)
def test_the_rule(runs, kind, margin, stand_in, at_scale):
    small, short, paper = (
        runs.make(cctlib.recipe("cifar100").spec("ct", profile, 0, setting), 90)
        for profile, setting in [("laptop", ""), ("laptop", "short"), ("paper", "")]
    )
    sample = paper.model_copy(update={"data": paper.data.model_copy(update={"caveat": "A sample"})})
    claim = Claim("", "", None, kind=kind, figures=[Estimate(90, 0.3)])
    found = [verdict(claim, Finding("", margin, [run])) for run in (small, sample, short, paper)]
    assert found == [stand_in, stand_in, stand_in, at_scale]


@pytest.mark.parametrize(
    ("cct", "direction", "size"),
    [(95.0, INCONCLUSIVE, REFUTED), (96.0, REPRODUCED, REPRODUCED), (99.0, REPRODUCED, REFUTED)],
)
def test_a_margins_direction_and_size_are_judged_apart(runs, cct, direction, size):
    runs.add("paper", [0, 1, 2], {"cct-sa": cct, "ct": 95}, "mnist")
    row = runs.row("CCT beats CT: MNIST")
    assert (row.published - row.published_rival, row.verdict, row["size"]) == (
        pytest.approx(1),
        direction,
        size,
    )


def test_a_baseline_far_above_its_published_figure_counts_against_the_paper(runs):
    runs.add("paper", [0, 1, 2], {"linear": 92})
    row = runs.row("CIFAR-100 super-class: the plain")
    assert row.verdict == REFUTED
    assert "counts against the paper" in row.remarks


def test_a_row_follows_the_records_as_they_arrive(runs):
    def after(source, seeds, cct, ct):
        runs.add(source, seeds, {"cct-sa": cct, "ct": ct}, "mnist")
        return runs.row("CCT beats CT: MNIST").verdict

    assert after("laptop", [0, 1], 90, 95) == UNTESTED
    assert after("laptop", [2], 90, 95) == DISAGREES
    assert after("paper", [0, 1, 2], 90, 95) == REFUTED
    assert after("paper", [0, 1, 2], 95, 90) == REPRODUCED


def test_a_published_accuracy_takes_the_nearest_runs_and_says_how_they_differ(runs):
    def after(source, seeds, score):
        runs.add(source, seeds, {"ct": score})
        row = runs.row(PUBLISHED_CT)
        return row.verdict, row.runs, row.remarks

    found, source, remarks = after("laptop", [0, 1, 2], 95)
    assert (found, source) == (DISAGREES, "laptop, 3 seeds")
    assert remarks.startswith("above the published range; another network; 8 epochs against 20")

    rate = cctlib.recipe("cifar100").spec("ct", setting="short").train.lr
    schedule = f"2 epochs against 20, 112 px against 224, a rate of {rate:g} against 5e-05"
    assert after("laptop/short", [0], 80) == (
        DISAGREES,
        "laptop/short, 1 of 3 seeds",
        f"below the published range; for these weights only; {schedule}",
    )

    found, source, remarks = after("laptop/short-224", [0], 92)
    assert (found, source) == (AGREES, "laptop/short-224, 1 seed")
    assert remarks.startswith("within the published range; for these weights only; 2 epochs")
    assert "px" not in remarks

    assert after("paper", [0, 1, 2], 80) == (
        REFUTED,
        "paper, 3 seeds",
        "below the published range; the paper's schedule",
    )


def test_the_words_on_the_schedule_follow_the_recipe(runs, edit_recipe):
    edit_recipe("cifar100", r"size: 112", "size: 96")
    runs.add("laptop/short", [0], {"ct": 95})
    assert re.match("above the published.*96 px against 224", runs.row(PUBLISHED_CT).remarks)


def test_only_the_first_seeds_count_and_the_same_for_each_model(runs):
    runs.add("laptop/short", [1, 2], {"cct-sa": 90, "ct": 80})
    assert runs.row(BEATS_CT).verdict == UNTESTED

    runs.runs.clear()
    runs.add("laptop/short", [0, 1, 2], {"cct-sa": 90})
    runs.add("laptop/short", [0, 2], {"ct": 80})
    row = runs.row(BEATS_CT)
    cct, ct = (
        runs.find(cctlib.recipe("cifar100").spec(model, setting="short"))
        for model in ("cct-sa", "ct")
    )
    assert (row.ours, row.against, row.interval) == (90, 80, paired([cct], [ct]).ci95)
    assert "1 of 3 seeds" in row.protocol
    assert "paired interval over the test images" in row.measured
    assert row.verdict == AGREES
    assert row.remarks.startswith("for these weights only; 2 epochs against 20")

    runs.add("laptop/short", [1], {"ct": 80})
    row = runs.row(BEATS_CT)
    assert (row.seeds, row.interval_over) == (3, "seeds")
    assert "these weights" not in row.remarks


def test_runs_on_another_copy_of_the_data_are_no_seeds_and_no_rivals(runs):
    runs.add("laptop/short", [0], {"cct-sa": 90, "ct": 80})
    runs.add("laptop/short", [1, 2], {"cct-sa": 10, "ct": 10}, copy="second")
    assert runs.row(PUBLISHED_CT).ours == 80
    runs.add("laptop/short", [0], {"ct": 80}, copy="second")
    row = runs.row(BEATS_CT)
    assert row.verdict == INCONCLUSIVE
    assert "differing copies" in row.measured


def test_a_sweeps_points_are_never_averaged(runs):
    for spec in cctlib.recipe("cub").sweep("lambda"):
        runs.runs[spec.key] = runs.make(spec, {3: 80, 100: 70}.get(spec.train.explanation, 10))
    row = runs.row("Lambda from 0 to 10")
    assert (row.ours, row.against, row.seeds) == (80, 70, 3)


def test_a_claim_never_holds_while_a_named_rival_has_no_records(runs):
    runs.add("laptop", [0, 1, 2], {"cct-sa": 80})
    assert runs.row(CONSTRAINT).verdict == UNTESTED
    runs.add("laptop", [0, 1, 2], {"dl2": 70, "hierarchical": 60})
    row = runs.row(CONSTRAINT)
    assert (row.verdict, row.remarks) == (INCONCLUSIVE, "no records of MultiplexNet")
    runs.add("laptop", [0, 1, 2], {"hierarchical": 85})
    row = runs.row(CONSTRAINT)
    assert (row.verdict, row.margin) == (DISAGREES, pytest.approx(-5))
    assert row.remarks == "no records of MultiplexNet"
    runs.add("laptop", [0, 1, 2], {"hierarchical": 60, "multiplexnet": 75})
    assert runs.row(CONSTRAINT).verdict == AGREES


@pytest.mark.parametrize(
    ("source", "twelve", "seeds", "own", "released", "expected", "words"),
    [
        ("laptop/short", "laptop/short-12-heads", [0], 89, 70, DISAGREES, "5% remains"),
        ("laptop/short-224", "laptop/short-224-12-heads", [0], 72, 70, AGREES, "90% remains"),
        ("paper", "paper/12-heads", [0, 1, 2], 89, 70, REFUTED, "5% remains"),
        ("paper", "paper/12-heads", [0, 1, 2], 93, 70, REFUTED, "none of it remains"),
        ("paper", "paper/12-heads", [0, 1, 2], 80, 91, INCONCLUSIVE, "no clear gain"),
    ],
)
def test_how_much_of_the_gain_remains(runs, source, twelve, seeds, own, released, expected, words):
    runs.add(source, seeds, {"cct-sa": 90, "linear": own})
    assert runs.row(HEADS).verdict == UNTESTED
    runs.add(twelve, seeds, {"linear": released})
    row = runs.row(HEADS)
    assert (row.verdict, row.ours) == (expected, pytest.approx(90 - own))
    assert words in row.measured


@pytest.mark.parametrize(
    ("uniform", "expected"), [(88, DISAGREES), (48, INCONCLUSIVE), (6, AGREES)]
)
def test_the_audits_question_is_answered_from_one_seed(runs, uniform, expected):
    runs.add("laptop/short", [0], {"cct-sa": 90}, uniform_attention_accuracy=uniform)
    row = runs.row("The attention that CCT shows carries its decision: CIFAR-100 super-class, on")
    assert (row.verdict, row.ours) == (expected, pytest.approx(100 * (90 - uniform) / 85))


def test_a_model_at_chance_answers_nothing(runs):
    runs.add("laptop/short", [0], {"cct-sa": 5}, uniform_attention_accuracy=5)
    row = runs.row("The attention that CCT shows carries its decision: CIFAR-100 super-class, on")
    assert row.verdict == INCONCLUSIVE
    assert math.isnan(row.interval)


def test_other_backbones_add_rows_and_the_same_runs_never_count_twice(runs):
    before = runs.topic("cub")
    runs.add("laptop/swin", [0], {"cct-sa": 90, "ct": 80}, "cub")
    added = runs.topic("cub").drop(before.index)
    assert [*added.index] == ["CCT beats CT: CUB, on a frozen Swin-T"]
    assert [*added.Published] == ["in words"]

    assert BEATS_CT in runs.topic("cifar100").index
    real = RUNNER.find(cctlib.recipe("cifar100").spec("cct-sa")).metrics
    others = {name: value for name, value in real.items() if name != "accuracy"}
    runs.add("paper", [0], {"cct-sa": 90, "ct": 80}, **others)
    assert BEATS_CT not in runs.topic("cifar100").index


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.statement[:70])
def test_every_source_of_every_row_can_be_filled_by_a_recipe(runs, claim):
    """The evidence asks only for runs that a recipe plans, and here each has a record."""
    real = RUNNER.find(cctlib.recipe("cub").spec("cct-boqsa", setting="latent"))
    measured = RUNNER.find(cctlib.recipe("cifar100").spec("cct-sa")).metrics | real.metrics
    del measured["accuracy"]

    def find(spec):
        made = runs.make(spec, 80 + spec.seed, **measured)
        return made.model_copy(update={"curves": real.curves})

    for source in claim.sources:
        entry = judge(
            claim._replace(sources=[source]),
            Evidence(find, "laptop", partial(find_benchmark, RUNNER)),
        )
        assert entry.verdict != UNTESTED, source


@pytest.mark.parametrize(
    ("pattern", "new", "message"),
    [
        (r"epochs: 20", "epocs: 20", "epocs"),
        (r"extends: paper", "extends: nothing", "cannot extend"),
        (r"short-224:", "renamed:", "short-224.*recipe cifar100"),
        (r"(?m)^( +)dl2:", r"\1# dl2:", "dl2.*recipe cifar100"),
    ],
)
def test_a_broken_recipe_is_an_error_even_with_no_records(runs, edit_recipe, pattern, new, message):
    edit_recipe("cifar100", pattern, new)
    with pytest.raises(InputError, match=message):
        ledger.judged(runs, "laptop")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("measure: gap", "measure: gapp", "no measure 'gapp'"),
        ("theirs: [ct]", "thiers: [ct]", "thiers: no such name"),
        ("theirs: [ct]", "theirs: []", "cannot take 0"),
        ("theirs: [ct]", "theirs: [ctt]", "ctt.*recipe mnist"),
        ("theirs: [ct]", "theirs: [ct", "not valid YAML"),
        ("theirs: [ct]", "theirs: [ct]\n        theirs: [linear]", "'theirs' twice"),
        ("[usual, network]", "[usual, net]", "no ground 'net'"),
        ("topics: [rivals]", "topics: [foes]", "no topic 'foes'"),
        ("CT: {task}", "CT: {tusk}", "only the blanks"),
        ("train.lr: {is:", "train.rate: {is:", "no field 'train.rate'"),
        ("{at_most: 10}", "{at_most: 1e1}", "needs a number"),
        ("  in_words: in words\n", "", "'in_words' is missing"),
        ("{ours} px", "{our} px", "only the blanks"),
        ("{recipe: mnist, ours: ct}", "{recipe: mnist, ours: linear}", "no figure for linear"),
        ("score: early_accuracy", "score: early", "score 'early'"),
    ],
)
def test_a_fault_in_the_claims_is_named(runs, edit_claims, old, new, message):
    runs.add("laptop", [0, 1, 2], {"cct-sa": 90, "ct": 80}, "mnist", uniform_attention_accuracy=9)
    edit_claims(old, new)
    with pytest.raises(InputError, match=message):
        runs.topic("mnist")


def test_an_edit_to_the_claims_reaches_the_table(runs, edit_claims):
    runs.add("laptop", [0, 1, 2], {"cct-sa": 90, "linear": 80}, "mnist")
    added = "      - {statement: <b>Mine, measure: gap, recipe: mnist, theirs: [linear]}\n"
    edit_claims("    claims:\n", f"    claims:\n{added}")
    assert runs.topic("mnist").Verdict["<b>Mine"] == AGREES


def test_each_topic_has_rows_at_smoke_and_another_is_refused(runs):
    for topic in book.book().topics:
        assert "Verdict" in runs.topic(topic, "smoke")
    with pytest.raises(InputError, match=r"no topic 'birds'.*cub"):
        runs.topic("birds")


def test_a_topic_reads_only_its_own_runs(runs):
    asked = []
    runs.find = asked.append
    runs.topic("mnist")
    assert {spec.data.name for spec in asked} == {"mnist"}


@pytest.mark.parametrize(
    ("start", "margin"),
    [
        ("CCT has no appreciable cost over CT: time", 10 - 25),
        ("CCT has no appreciable cost over CT: on a GPU", 10 - 50),
        ("Prototype methods", -1),  # CCT's memory trebles
    ],
)
def test_claims_that_wait_for_benchmarks(runs, start, margin):
    assert runs.row(start).verdict == UNTESTED
    rows = {
        "overhead": [{"batch": 2, "seconds": {"ct": [4, 8], "cct-sa": [5, 10]}}],
        "overhead-gpu": [{"batch": 2, "seconds": {"ct": [4, 8], "cct-sa": [6, 12]}}],
        "costs": [],
        "memory": [
            {"classes": n, "batch": 2, "megabytes": {"protopnet": 10 * n, "cct-boqsa": 10 + n}}
            for n in (1, 2, 23)
        ],
    }
    for name, found in rows.items():
        runs.benchmarks[name] = Benchmark(commit=None, device="cpu: a test", threads=1, rows=found)
    assert runs.row(start).margin == pytest.approx(margin)
    assert runs.row(start).verdict == REFUTED


def test_the_check_of_the_proposition_can_fail(runs, monkeypatch):
    assert runs.row("Faithful, as the authors").verdict == REPRODUCED
    honest = HeadOutput.intervene
    monkeypatch.setattr(
        HeadOutput, "intervene", lambda out, c, **_: honest(out, c, scale=2, renormalise=False)
    )
    assert runs.row("Faithful, as the authors").verdict == REFUTED


@pytest.fixture(scope="module")
def committed():
    return ledger.judged(RUNNER, "laptop")


def test_the_committed_page_is_the_records(committed):
    page = (project_dir() / "docs" / "ledger.md").read_text("utf-8")
    assert page == ledger.page(committed), "run `make notebooks`"


def test_every_published_figure_of_a_method_that_we_have_is_a_row_and_no_other(committed):
    titles = ("Published numbers", "Numbers quoted from other work")
    texts = [ledger.section(committed, title).csv() for title in titles]
    rows = pd.concat(pd.read_csv(io.StringIO(text)) for text in texts)
    figures = [*published.numbers().query("model != ''")["mean"], *published.PARAMETERS.values()]
    assert sorted(rows.published) == sorted(figures)
    assert (rows[["published", "ours", "margin", "interval"]].dtypes == "float64").all()


@pytest.mark.parametrize(("hidden", "source"), [(None, "paper"), ("paper", "laptop/short")])
def test_an_accuracys_link_leads_to_a_table_that_has_it(hidden, source):
    runner = cctlib.Runner(project_dir(), train=False)
    find = runner.find
    runner.find = lambda spec: None if spec.profile == hidden else find(spec)
    rows = ledger.frame(ledger.judged(runner, "laptop"))
    rows = rows.query("section == 'Published numbers' and seeds > 0")
    assert rows.runs.str.startswith(source).any()
    for row in rows.itertuples():
        assert f"| {row.ours:.2f} " in (project_dir() / row.see).read_text("utf-8"), row.claim


def test_our_questions_are_tallied_apart(committed):
    rows = ledger.frame(committed)
    ours = rows[rows.claim.str.contains("carries its decision|gain remains")]
    assert {*ours.section} == {"Our own questions"}
    tally = ledger.tally(committed).numbers.set_index("Rows")
    assert tally.loc["Our own questions"].sum() == len(ours)
