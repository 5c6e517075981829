"""What is committed under results/, and in the README, against the records."""

import re

import pytest
import torch
from PIL import Image

import cctlib
from cctapp.tables import csv_text
from cctlib.data.splits import split
from cctlib.files import project_dir
from cctlib.runs.model_file import read_card
from cctpaper import summary
from cctpaper.benchmarks.record import find_benchmark
from cctpaper.reproduce import pages_with_tables

RUNNER = cctlib.Runner(project_dir(), train=False)
each_data_set = pytest.mark.parametrize("name", ["mnist", "cifar100"])


def text(name):
    return (project_dir() / name).read_text("utf-8")


def frame(specs):
    return cctlib.results(RUNNER.run_all(specs))


def test_the_readme_shows_the_records_table():
    for page, filled in pages_with_tables().items():
        assert page.read_text("utf-8") == filled, "run `make notebooks`"
    headline = summary.headline(RUNNER.records(), "laptop")
    assert headline.markdown() == text("results/tables/headline.md")


def test_the_summary_is_the_records():
    rows = summary.summary(RUNNER.records(), find_benchmark(RUNNER, "streams"))
    assert text("results/summary.csv") == csv_text(rows)


def test_the_listed_versions_are_those_behind_the_records():
    lines = text("results/versions.txt").splitlines()[1:]
    conda = dict(line.split("=")[:2] for line in lines if not line.startswith("#"))
    others = [dict(re.findall(r"(\S+)=(\S+)", line)) for line in lines if line.startswith("#")]
    listed = [conda | {"torch": conda["pytorch"]}, *others]
    for record in RUNNER.records():
        libraries = {name: x for name, x in record.versions.items() if name != "cctlib"}
        assert any(libraries.items() <= each.items() for each in listed), record.spec.key
        assert f"## {record.versions['cctlib']}" in text("CHANGELOG.md")


def test_every_record_lies_under_its_key():
    for file in project_dir().glob("results/runs/*.json"):
        record = cctlib.Record.open(file)
        assert (record.spec.key, record.spec.profile != "smoke") == (file.stem, True)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        *((name, "") for name in ("mnist", "cifar100", "cub", "imagenet", "wbcatt")),
        *((name, "original") for name in ("cifar100", "cub", "imagenet")),
        ("cifar100", "grounded"),
        ("imagenet", "mean-patch"),
    ],
)
def test_the_recipe_uses_each_models_best_trial(name, setting):
    recipe = cctlib.recipe(name)
    plan = recipe.plan("laptop")
    tuning = {each.setting: each for each in plan.more_tuning}.get(setting, plan.tuning)
    trials = frame(recipe.trials(setting=setting) + recipe.trials(rivals=True, setting=setting))
    concepts = "concept_f1" if name == "wbcatt" else "validation_concept_accuracy"
    scores = trials.filter(["validation_accuracy", concepts]).mean(axis=1)
    tuned = plan.settings[setting].models if setting else [*plan.rivals, "ct", "cct-sa"]
    assert set(trials.model) >= set(tuned)
    for model, own in scores.groupby(trials.model):
        assert len(own) == 3 if setting else len(own) >= 3
        spec = recipe.spec(model, setting=tuning.setting)
        assert spec.update(tuning.trials[model][own.argmax()]) == spec


def test_ct_and_cct_have_the_best_of_the_same_trials_on_cub():
    recipe = cctlib.recipe("cub")
    trials = RUNNER.run_all(recipe.trials(setting="same-search"))
    ct, cct = ([run for run in trials if run.spec.model == name] for name in ("ct", "cct-sa"))
    assert [run.spec.update({"model": "cct-sa"}) for run in ct] == [run.spec for run in cct]
    for own in (ct, cct):
        winner = max(own, key=lambda run: run.metrics["accuracy"]).spec
        assert winner.update({"evaluate": "test"}) == recipe.spec(
            winner.model, setting="same-search"
        )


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


@pytest.mark.parametrize(
    ("model", "name", "setting", "metric", "least"),
    [
        ("cct-boqsa", "cub", "", "accuracy", 87),
        ("cct-boqsa", "cub", "located", "pointing", 70),
        ("cct-boqsa", "cub", "latent-regularised", "alive_distinct_concepts", 16),
        ("cct-grounded", "cub", "parts", "accuracy", 86.5),
        ("cct-grounded", "cub", "parts", "part_nmi", 62),
        ("cct-grounded", "cub", "", "accuracy", 84),
        ("cct-grounded", "cub", "", "pointing", 85),
        ("cct-grounded", "cifar100", "grounded", "accuracy", 92),
        ("cct-grounded", "imagenet", "parts", "accuracy", 70),
    ],
)
def test_a_model_keeps_its_scores(model, name, setting, metric, least):
    runs = frame(cctlib.recipe(name).specs(setting=setting, models=[model]))
    assert len(runs) == 3
    assert runs[metric].mean() >= least


def test_the_sealed_model_meets_its_floors():
    def mean(name, metric, model="cct-sealed"):
        return frame(cctlib.recipe(name).specs(models=[model]))[metric].mean()

    own = mean("cifar100", "accuracy")
    assert own - mean("cifar100", "top_1_accuracy") <= 1
    assert mean("cifar100", "follows_forced_concept") >= 99
    assert (
        max(mean("cifar100", "accuracy", f"cct-{v}") for v in ("sa", "isa", "boqsa")) - own <= 0.5
    )
    assert mean("cub", "accuracy") >= 84


def test_shipped_heads_are_small_and_each_has_its_record():
    files = list(project_dir().glob("results/heads/*"))
    assert files
    for file in files:
        card = read_card(file)
        assert RUNNER.find(card.spec).weights == card.weights
        assert file.stat().st_size < 5e6


@pytest.mark.parametrize("name", ["cub", "cifar100", "mnist"])
def test_the_default_heads_explain_a_photo_with_no_data_set(optional, tmp_path, name):
    Image.new("RGB", (90, 60), "teal").save(tmp_path / "photo.jpg")
    model = optional(cctlib.load, name)
    shown = model.explain(tmp_path / "photo.jpg")
    assert shown.prediction in model.names.classes
    assert (len(shown.spatial_concepts), bool(shown.notice)) == (
        (95, True) if name == "cub" else (0, False)
    )


def test_the_shipped_cub_head_names_real_birds_from_their_files(real, optional):
    data, model = real("cub"), optional(cctlib.load, "cub")
    right = 0
    for index in split(data, model.spec.data).test[::290].tolist():
        left, top, x, y = data.boxes[index].tolist()
        shown = model.explain(data.images.file(index), box=(left, top, x - left, y - top))
        right += shown.prediction == data.class_names[data.labels[index]]
    assert right >= 14  # of 20
