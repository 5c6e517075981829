"""The fixtures were written by format 1, and must open in every release. Never rewrite them."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import cctlib
from cctlib import Record
from cctlib.errors import InputError, MissingWeightsError
from cctlib.files import atomic
from cctlib.runs import TrainedModel, model_file
from cctlib.training.job import Job
from cctpaper.datasets import catalog

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORD, MODEL = FIXTURES / "record-format-1.json", FIXTURES / "model-format-1.safetensors"


def test_format_1_opens_whole_and_keeps_its_key():
    record, model, data = Record.open(str(RECORD)), cctlib.load(MODEL), catalog.load("digits")
    assert record.spec.key == "digits-cct-sa-smoke-s0-b0aea20e77"
    assert (model.spec, model.names.classes) == (record.spec, ("even", "odd"))
    assert data.fingerprint == record.data.fingerprint
    predictions = model(data.images[data.train_count :]).logits.argmax(1)
    assert predictions.tolist() == record.answers("prediction").tolist()


def test_newer_formats_are_refused(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps({"format": 99}))
    safetensors.torch.save_file({}, tmp_path / "m", {"cctlib": json.dumps({"format": 99})})
    for call, name in ((Record.open, "r.json"), (cctlib.load, "m")):
        with pytest.raises(InputError, match=r"format 99.*Upgrade"):
            call(tmp_path / name)


@pytest.mark.parametrize(("call", "source"), [(Record.open, RECORD), (cctlib.load, MODEL)])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:-50], lambda b: b[:-4] + b"\xff\0\0\0", lambda b: b""]
)
def test_damage_is_noticed(tmp_path, call, source, damage):
    (tmp_path / "file").write_bytes(damage(source.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        call(tmp_path / "file")


def test_bad_names_and_images():
    with pytest.raises(MissingWeightsError, match="shipped ones are"):
        cctlib.load("nothing")
    with pytest.raises(InputError, match="uint8"):
        cctlib.load(MODEL)(torch.rand(1, 1, 8, 8))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(file) as scratch:
        scratch.write_text("half")
        raise OSError("full")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_a_file_wins_over_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scenes").mkdir()
    assert cctlib.load("scenes").spec.data.name == "scenes"
    (tmp_path / "scenes").rmdir()
    for name in ("scenes", "scenes-ct"):
        (tmp_path / name).write_bytes((FIXTURES / "model-format-1.safetensors").read_bytes())
        assert cctlib.load(name).spec.data.name == "digits"


def test_a_model_that_was_stored_in_float16_opens_and_is_still_its_records(tmp_path):
    model, file = cctlib.load("mnist-ct"), tmp_path / "m"
    model.save(file)
    size, card = file.stat().st_size, model_file.read_card(file)
    state = {name: x.half() if x.numel() >= 4096 else x for name, x in model.state().items()}
    halved = card.model_copy(update={"halved": model_file.weights_digest(state)})
    model_file.write(file, halved, state)
    assert file.stat().st_size < 0.6 * size
    assert model_file.read_card(file).weights == card.weights
    images = catalog.load("digits").images[:50]
    torch.testing.assert_close(
        cctlib.load(file)(images).logits, model(images).logits, atol=0.05, rtol=0
    )


def test_a_released_head_keeps_the_summary_that_it_was_trained_on(tmp_path, frozen_spec):
    job = Job(frozen_spec.update({"backbone": {"name": "beit_base_patch16_224"}}))
    model = TrainedModel(job.model.eval(), job.spec, job.names, job.preprocessing)
    images = job.data.images[:2]
    model.save(tmp_path / "new")
    pooled = model.tokens(images).summary
    job.model.backbone.own_pooling = False
    first = model.tokens(images).summary
    card = json.loads(
        model_file.read_card(tmp_path / "new").model_dump_json(exclude={"own_pooling"})
    )
    safetensors.torch.save_file(model.state(), tmp_path / "old", {"cctlib": json.dumps(card)})
    assert not torch.allclose(pooled, first)
    for name, summary in {"new": pooled, "old": first}.items():
        assert torch.equal(cctlib.load(tmp_path / name).tokens(images).summary, summary)
