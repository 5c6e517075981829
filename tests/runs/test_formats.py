"""The fixtures were written by format 1, and must open in every release. Never rewrite them."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import cctlib
from cctlib import Record
from cctlib.data import catalog
from cctlib.errors import InputError, MissingWeightsError
from cctlib.files import atomic

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORD, MODEL = FIXTURES / "record-format-1.json", FIXTURES / "model-format-1.safetensors"


def test_format_1_opens_whole_and_keeps_its_key():
    record, model, data = Record.open(RECORD), cctlib.load(MODEL), catalog.load("digits")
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
