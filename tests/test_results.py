"""What is committed under results/, and in the README, against the records."""

import pytest
import torch

import cctlib
from cctlib.analysis import results
from cctlib.files import project_dir
from cctlib.notebook.reproduce import README_TABLE
from cctlib.viz import reports
from cctlib.viz.text import csv_text

RUNNER = cctlib.Runner(project_dir(), train=False)
each_data_set = pytest.mark.parametrize("name", ["mnist", "cifar100"])


def text(name):
    return (project_dir() / name).read_text("utf-8")


def test_the_readme_shows_the_records_table():
    shown = README_TABLE.search(text("README.md"))
    table = reports.headline(RUNNER.records(), "laptop").markdown()
    assert shown[0] == shown[1] + table + shown[2], "run `make notebooks`"


def test_the_summary_is_the_records():
    assert text("results/summary.csv") == csv_text(results.summary(RUNNER.records()))


def test_every_record_lies_under_its_key():
    for file in project_dir().glob("results/runs/*.json"):
        record = cctlib.Record.open(file)
        assert (record.spec.key, record.spec.profile != "smoke") == (file.stem, True)


@each_data_set
def test_the_recipe_uses_each_models_best_trial(name):
    recipe = cctlib.recipe(name)
    tuning = recipe.plan("laptop").tuning
    groups = results.by_model(RUNNER.run_all(recipe.trials()))
    assert groups
    for model, runs in groups.items():
        best = runs.index(max(runs, key=results.trial_score))
        spec = recipe.spec(model, setting=tuning.setting)
        assert spec.update(tuning.trials[model][best]) == spec


@each_data_set
def test_shipped_heads_give_their_records_answers(real, optional, name):
    data = real(name)
    for spec in cctlib.recipe(name).specs(seeds=[0])[1:]:
        record = RUNNER.find(spec)
        model = optional(cctlib.load, f"{name}-{spec.model}")
        assert model.spec == spec
        images = slice(data.train_count, data.train_count + 16)
        found = model(data.images[images]).concept_scores.argmax(1)
        if data.fingerprint == record.data.fingerprint:
            assert torch.equal(found, torch.tensor(record.answers("top_concept")[:16]))
        assert (found == data.concepts[images].argmax(1)).sum() >= 10
