"""The ledger's measurements, on invented records; and its notebook, on the committed ones."""

import math
import re

import nbformat
import numpy as np
import pandas as pd
import pytest

import cctlib
from cctlib.errors import InputError
from cctlib.files import project_dir
from cctlib.runs.record import pack
from cctpaper.ledger import Evidence, Measurement, best, lead, level
from cctpaper.stats import difference, paired

IMAGES = 2000
TABLES = project_dir() / "results" / "tables"


class Invented(dict):
    """Stands in for a runner, with records made up for a recipe's own specs."""

    def __init__(self, template):
        self.template = template
        self.evidence = Evidence(self)

    def find(self, spec):
        return self.get(spec.key)

    def make(self, spec, accuracy, kept=None, validation=50, **facts):
        right = np.arange(IMAGES) < round(accuracy * IMAGES / 100)
        self[spec.key] = self.template.model_copy(
            update={
                "spec": spec,
                "metrics": {"accuracy": kept or accuracy, "last_epoch_accuracy": accuracy},
                "history": [{"validation_accuracy": validation}],
                "per_image": {
                    "class_right": pack(np.random.RandomState(spec.seed).permutation(right))
                },
                "data": self.template.data.model_copy(update={"test": IMAGES} | facts),
            }
        )

    def add(self, model, score, seeds=(0, 1, 2), profile="paper", **more):
        for spec in cctlib.recipe("cifar100").specs(profile, "", seeds, [model]):
            self.make(spec, score + spec.seed / 10, **more)
        return self.evidence.runs("cifar100", model, profile)


@pytest.fixture
def runs(record):
    return Invented(record({}))


def test_a_lead_is_at_the_last_epoch_with_welchs_interval(runs):
    found = lead(runs.add("cct-sa", 92, kept=10), runs.add("ct", 90, kept=99))
    assert found[:2] == pytest.approx(difference([92, 92.1, 92.2], [90, 90.1, 90.2]))
    assert (found.seeds, found.stand_in) == (3, "")


def test_with_few_seeds_the_interval_is_over_the_images_or_there_is_none(runs):
    cct = runs.add("cct-sa", 90, [0])
    ct = runs.add("ct", 80, [0, 1])
    assert lead(cct, ct)[:3] == pytest.approx((9.95, paired(cct, ct).ci95, 1))
    assert level(cct).ci95 == pytest.approx(196 * math.sqrt(0.9 * 0.1 / IMAGES), rel=0.01)
    assert math.isnan(lead(cct, ct, lambda run: run.spec.seed).ci95)


def test_with_no_records_there_is_no_measurement(runs):
    assert level(runs.evidence.runs("cifar100", "ct", "paper")) is None
    assert lead(runs.add("cct-sa", 90), []) is None


def test_another_backbone_or_a_reduced_copy_is_a_stand_in(runs):
    assert level(runs.add("ct", 90, profile="laptop")).stand_in == "frozen DINOv2-S"
    assert level(runs.add("ct", 90, caveat="A sample")).stand_in == "reduced data"


def test_runs_on_another_copy_of_the_data_are_no_seeds_and_no_rivals(runs):
    runs.add("ct", 80, [0])
    ct = runs.add("ct", 10, [1, 2], fingerprint="second")
    assert level(ct).mean == 80
    assert math.isnan(lead(runs.add("cct-sa", 90, fingerprint="second"), ct).ci95)


def test_a_sweeps_best_point_is_chosen_on_validation_data_once_all_have_run(runs):
    for spec in cctlib.recipe("cub").sweep("lambda"):
        assert runs.evidence.sweep("cub", "cct-boqsa", "laptop", "lambda") == []
        chosen = spec.train.explanation == 3
        runs.make(spec, 70 if chosen else 80, validation=60 if chosen else 50)
    found = level(best(runs.evidence.sweep("cub", "cct-boqsa", "laptop", "lambda")))
    assert (found.mean, found.seeds) == (70, 3)


def test_an_unfinished_size_sweep_compares_the_same_sizes_and_seeds(runs):
    done = [(0, 100), (0, 200), (1, 100)]
    cases = [(model, *point) for model in ("ct", "cct-sa") for point in done]
    for model, seed, size in [*cases, ("ct", 0, 3000), ("ct", 1, 200)]:
        spec = cctlib.recipe("mnist").spec(model, "paper", seed, "few-images")
        runs.make(spec.update({"data": {"train_size": size}}), 90)
    for model, side in zip(("cct-sa", "ct"), runs.evidence.by_size("paper"), strict=True):
        found = [(run.spec.model, run.spec.seed, run.spec.data.train_size) for run in side]
        assert found == [(model, 0, 100), (model, 0, 200)]


def test_a_mistyped_run_is_an_error_even_with_no_records(runs):
    with pytest.raises(InputError, match="ctt"):
        runs.evidence.runs("mnist", "ctt", "paper")
    with pytest.raises(InputError, match="shrt"):
        runs.evidence.runs("cifar100", "ct", "laptop", "shrt")


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """The names that notebook 13 defines, after it has judged the committed records."""
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CCT_CHECK", raising=False)  # nbval sets it, and then nothing is written
        for cell in nbformat.read(project_dir() / "notebooks" / "13_ledger.ipynb", 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, names)
            if "parameters" in cell.metadata.get("tags", ()):
                names["out"] = tmp_path_factory.mktemp("ledger")
    return names


@pytest.mark.parametrize(
    ("ours", "rule", "expected"),
    [
        (None, {}, "not run"),
        (Measurement(2, 1, 3, "frozen"), {"margin": 6}, "agrees"),
        (Measurement(2, 1, 3, "frozen"), {"unequal": True}, "inconclusive, unequal sides"),
        (Measurement(2, 1, 3), {"unequal": True}, "reproduced"),
        (Measurement(2, 1, 2), {}, "reproduced, two seeds"),
        (Measurement(2, 1, 3), {"margin": 2.5}, "reproduced"),
        (Measurement(0, 0.2, 3), {"margin": 1}, "inconclusive, smaller lead"),
        (Measurement(90, 0.5, 3), {"above": 91}, "not reproduced"),
        (Measurement(11, 0), {"below": 10}, "not reproduced"),
        (Measurement(11, 2), {"below": 10}, "inconclusive"),
    ],
)
def test_the_rule(notebook, ours, rule, expected):
    assert notebook["verdict"](ours, **rule) == expected


def test_the_committed_ledger_and_findings_are_those_of_the_records(notebook):
    written = [*(notebook["out"] / "results" / "tables").glob("[!.]*")]
    assert {"ledger.md", "ledger_tally.md", "findings.md"} <= {file.name for file in written}
    for file in written:
        assert file.read_bytes() == (TABLES / file.name).read_bytes(), "run `make notebooks`"


def test_the_readme_the_report_and_the_ledger_say_the_same():
    def words(text):
        return re.sub(r"\]\([^)]*\)", "]", text)

    cells = nbformat.read(project_dir() / "notebooks" / "25_report.ipynb", 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    pages = {
        "report": "".join(output.get("data", {}).get("text/markdown", "") for output in outputs),
        "readme": (project_dir() / "README.md").read_text("utf-8"),
        "ledger": (project_dir() / "docs" / "ledger.md").read_text("utf-8"),
    }
    shown_in = {
        "ledger_tally": ["readme", "report", "ledger"],
        "findings": ["readme", "report", "ledger"],
        "findings_more": ["report", "ledger"],
        "ledger_accuracies": ["readme", "report"],
    }
    for name, where in shown_in.items():
        for page in where:
            assert words((TABLES / f"{name}.md").read_text("utf-8")) in words(pages[page]), page
    for claim in pd.read_csv(TABLES / "ledger.csv").Claim:
        assert claim in pages["report"]


def test_the_ledger_agrees_with_the_tables_of_the_other_notebooks():
    def means(name):
        return pd.read_csv(TABLES / f"{name}.csv", index_col=0).Ours_mean

    ledger = means("ledger")
    front = pd.read_csv(TABLES / "ledger_accuracies.csv", index_col=0)
    for claim, name, task in [
        ("MNIST", "mnist_paper", "MNIST, odd or even"),
        ("CIFAR-100's super-classes", "cifar100_paper", "CIFAR-100, super-class"),
        ("CIFAR-100's fine classes", "cifar100_paper_fine", "CIFAR-100, fine class"),
    ]:
        ct, cct = means(name)[["CT", "CCT (SA)"]]
        assert ledger[f"CCT beats CT on {claim}"] == pytest.approx(cct - ct, abs=1e-3)
        assert [*front.loc[task, ["CT, ours", "CCT, ours"]]] == pytest.approx([ct, cct])
