from dataclasses import replace

import pytest
import torch

import cctlib
from cctlib import Runner
from cctlib.data.splits import split
from cctlib.errors import CCTWarning, InputError, MissingRecordError, MissingWeightsError
from cctlib.files import write_bytes
from cctlib.runs import runner as runner_module
from cctpaper.datasets import catalog


@pytest.fixture
def trainings(monkeypatch):
    calls, fit = [], runner_module.fit
    monkeypatch.setattr(runner_module, "fit", lambda *args: calls.append(1) or fit(*args))
    return calls


def test_a_record_costs_nothing_and_fresh_retrains_once(tmp_path, scratch_spec, trainings):
    first = Runner(tmp_path).run(scratch_spec)
    assert Runner(tmp_path, train=False).run(scratch_spec) == first
    assert len(trainings) == 1
    again, _ = Runner(tmp_path, fresh=True).run_all([scratch_spec] * 2)
    assert len(trainings) == 2
    assert again.model_copy(update={"seconds": first.seconds}) == first
    with pytest.raises(MissingRecordError, match="make reproduce"):
        Runner(tmp_path, train=False).run(scratch_spec.update({"train": {"lr": 0.1}}))


def test_an_interrupted_fresh_sweep_goes_on(tmp_path, scratch_spec, trainings):
    specs = [scratch_spec, scratch_spec.update({"seed": 1})]
    Runner(tmp_path).run_all(specs)
    for reached in (1, 2):
        Runner(tmp_path, fresh=True, redone=tmp_path / "redone").run_all(specs[:reached])
        assert len(trainings) == 2 + reached


@pytest.mark.parametrize("fixture", ["scratch_spec", "frozen_spec"])
@pytest.mark.parametrize("evaluate", ["test", "validation"])
def test_the_saved_model_gives_the_records_answers(tmp_path, request, fixture, evaluate):
    spec = request.getfixturevalue(fixture).update({"evaluate": evaluate})
    runner, data = Runner(tmp_path), catalog.load(spec.data.name)
    record = runner.run(spec)
    runner.model(record).save(tmp_path / "mine.safetensors")
    ids = getattr(split(data, spec.data), evaluate)
    output = cctlib.load(tmp_path / "mine.safetensors")(data.images[ids])

    predictions = torch.tensor(record.answers("prediction"))
    assert (output.logits.argmax(1) != predictions).sum() <= 2  # cached features are float16
    accuracy = 100 * (predictions == data.labels[ids]).double().mean().item()
    assert record.metrics["accuracy"] == pytest.approx(accuracy, abs=1e-4)
    assert record.metrics["concept_accuracy"] == pytest.approx(
        100 * record.answers("concept_right").mean(), abs=1e-4
    )
    assert list(record.curves["top_k"].values())[-1] == pytest.approx(accuracy, abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"model": "linear"},
        {"head": {"latent_concepts": 4}},
        {"head": {"streams": "spatial"}},
        {"data": {"classes": 3}},
        {"data": {"augment": "crop-flip"}},
    ],
    ids=str,
)
def test_other_kinds_of_run(tmp_path, frozen_spec, changes):
    record = Runner(tmp_path).run(frozen_spec.update(changes))
    assert len(record.history) == 2
    assert ("concept_accuracy" in record.metrics) == ("head" not in changes)
    assert ("uniform_attention_accuracy" in record.metrics) == ("model" not in changes)


def test_a_diverged_run_is_a_result(tmp_path, scratch_spec):
    record = Runner(tmp_path).run(scratch_spec.update({"train": {"lr": 1e20}}))
    assert (record.diverged, record.best_epoch) == (True, 0)
    assert Runner(tmp_path).find(record.spec) == record


@pytest.mark.parametrize("setting", ["", "latent"])
def test_a_run_that_blows_up_but_stays_finite_has_diverged(tmp_path, setting):
    spec = cctlib.recipe("cub").spec("ct", "smoke", setting=setting)
    record = Runner(tmp_path).run(spec.update({"train": {"lr": 30, "keep": "last"}}))
    assert record.diverged
    assert record.metrics["cross_entropy"] < 100


def test_other_data_gets_the_record_with_a_notice(tmp_path, scratch_spec, monkeypatch, trainings):
    record, data = Runner(tmp_path).run(scratch_spec), catalog.load("digits")
    monkeypatch.setitem(catalog.BUILT_IN, "digits", lambda: replace(data, labels=1 - data.labels))
    with pytest.warns(CCTWarning, match="differs.*--fresh"):
        assert Runner(tmp_path).run(scratch_spec) == record
    assert len(trainings) == 1


def test_paper_on_a_cpu_warns_with_an_estimate(tmp_path, scratch_spec):
    with pytest.warns(CCTWarning, match=r"meant for a GPU.*about \d+ s"):
        Runner(tmp_path).run(scratch_spec.update({"profile": "paper"}))


def test_weights_outlive_the_cache_only_if_shipped(tmp_path, scratch_spec, monkeypatch):
    runner = Runner(tmp_path)
    shipped, other = runner.run_all([scratch_spec, scratch_spec.update({"seed": 1})])
    write_bytes(
        tmp_path / "results/heads/mine.safetensors", runner.model_file(shipped).read_bytes()
    )
    monkeypatch.setenv("CCT_CACHE", str(tmp_path / "emptied"))
    assert runner.model(shipped).spec == scratch_spec
    with pytest.raises(MissingWeightsError, match="FRESH=1"):
        runner.model(other)


def test_boxes_are_not_silently_ignored(tmp_path, scratch_spec):
    with pytest.raises(InputError, match="no bounding boxes"):
        Runner(tmp_path).run(scratch_spec.update({"data": {"crop_to_box": True}}))
