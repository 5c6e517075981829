"""The mean probability of a model's answers is its accuracy on held-out images."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import cctlib
from cctlib.data.splits import split
from cctlib.errors import InputError
from cctlib.files import project_dir
from cctlib.runs import model_file
from cctlib.runs.calibration import fit_temperature
from cctpaper.datasets import catalog
from cctpaper.shipping import check, ship

RELEASED = Path(__file__).parents[1] / "fixtures" / "model-format-1.safetensors"
HEADS = project_dir() / "results" / "heads"
CHECKED = pd.read_csv(HEADS.parent / "calibration.csv", index_col="head", dtype={"weights": str})


def mean_probability(logits, temperature):
    return (logits / temperature).softmax(1).amax(1).mean().item()


@pytest.mark.parametrize("scale", [0.05, 1, 30])
@pytest.mark.parametrize(("classes", "each"), [(2, 300), (200, 3)])
def test_new_images_are_right_as_often_as_the_model_says(scale, classes, each):
    def draw(count):
        labels = torch.arange(classes).repeat(count)
        signal = 1.3 if classes == 2 else 3.7
        noise = torch.randn(len(labels), classes)
        return scale * (noise + signal * torch.eye(classes)[labels]), labels

    torch.manual_seed(0)
    temperature = fit_temperature(*draw(each))
    logits, labels = draw(10 * each)
    accuracy = (logits.argmax(1) == labels).float().mean().item()
    assert 0.75 < accuracy < 0.9
    assert mean_probability(logits, temperature) == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize(("count", "expected"), [(2, 3 / 4), (8, 9 / 10), (198, 199 / 200)])
def test_images_that_are_all_right_give_no_certainty(count, expected):
    labels = torch.arange(count) % 2
    logits = 50 * torch.eye(2)[labels]
    found = mean_probability(logits, fit_temperature(logits, labels))
    assert found == pytest.approx(expected, abs=0.002)


def test_a_model_that_is_always_wrong_says_chance_and_keeps_its_answers():
    labels = torch.arange(40) % 4
    logits = 5 * torch.eye(4)[(labels + 1) % 4]
    probabilities = (logits / fit_temperature(logits, labels)).softmax(1)
    assert probabilities.max() == pytest.approx(1 / 4, abs=0.01)
    assert torch.equal(probabilities.argmax(1), logits.argmax(1))


def test_a_released_model_answers_as_it_did_and_a_temperature_keeps_its_digest(tmp_path):
    model, file = cctlib.load(RELEASED), tmp_path / "model"
    logits = torch.tensor([[2.0, 0.0]])
    torch.testing.assert_close(model.probabilities(logits), logits.softmax(1))
    replace(model, temperature=4.0).save(file)
    torch.testing.assert_close(cctlib.load(file).probabilities(logits), (logits / 4).softmax(1))
    assert model_file.read_card(file).weights == model_file.read_card(RELEASED).weights


def test_a_temperature_that_would_reverse_the_answers_is_refused(tmp_path):
    card, state = model_file.read_whole(RELEASED)
    model_file.write(tmp_path / "model", card.model_copy(update={"temperature": -1.0}), state)
    with pytest.raises(InputError, match="temperature"):
        cctlib.load(tmp_path / "model")


def test_a_temperature_among_a_released_models_tensors_is_used(tmp_path):
    card, state = model_file.read_whole(RELEASED)
    state["confidence"] = torch.tensor([2.0, 0.5], dtype=torch.float64)
    state["familiar"] = torch.ones_like(state["centre"]).half()
    card = card.model_copy(update={"weights": model_file.weights_digest(state)})
    model_file.write(tmp_path / "old", card, state)
    model = cctlib.load(tmp_path / "old")
    assert (model.temperature, model.confidence.least) == (2, 0.5)
    model.save(tmp_path / "new")
    assert model_file.read_card(tmp_path / "new").weights == card.weights


def test_a_run_with_label_smoothing_is_calibrated_and_so_is_a_head_that_ships(
    tmp_path, scratch_spec
):
    spec = scratch_spec.update({"train": {"smoothing": 0.5}})
    runner = cctlib.Runner(tmp_path)
    record = runner.run(spec)
    model = runner.model(record)
    data = catalog.load(spec.data.name)
    logits = model(data.images[split(data, spec.data).test]).logits
    accuracy = record.metrics["accuracy"] / 100
    assert model.probabilities(logits).amax(1).mean() == pytest.approx(accuracy, abs=0.05)
    assert mean_probability(logits, 1) < accuracy - 0.1

    replace(model, temperature=None).save(tmp_path / "uncalibrated")
    ship(tmp_path / "uncalibrated", tmp_path / "shipped")
    card = model_file.read_card(tmp_path / "shipped")
    assert (card.temperature, card.weights) == (model.temperature, record.weights)


@pytest.mark.parametrize("file", sorted(HEADS.glob("*.safetensors")), ids=lambda file: file.stem)
def test_a_shipped_head_is_as_sure_as_it_is_right_on_test_photos(file):
    stale = f"run `python -m cctpaper.shipping {file.stem}`"
    assert file.stem in CHECKED.index, stale
    row, card = CHECKED.loc[file.stem], model_file.read_card(file)
    assert card.weights == row.weights, stale
    assert card.temperature == pytest.approx(row.temperature, rel=1e-3), stale
    assert row.test_photos >= 180
    assert abs(row.mean_probability - row.accuracy) <= 4


def test_the_check_of_a_shipped_head_can_be_repeated():
    found = check(HEADS / "scenes-latent-cct-boqsa.safetensors")
    for name in ("test_photos", "accuracy", "mean_probability", "uncalibrated"):
        assert found[name] == pytest.approx(CHECKED.loc[found["head"], name], abs=0.6)
