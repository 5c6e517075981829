"""Predicting a folder, with calibrated confidence; and features that are cached by image."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import cctlib
from cctapp.calibration import calibration_error
from cctapp.fitting import serving_job
from cctlib.cli import main
from cctlib.runs.calibration import fit_temperature
from cctlib.training.features import FeatureCache
from cctlib.training.inference import prepared
from cctpaper.datasets.scenes import write_example


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cctapp.train.page", lambda *given: given[-1])  # slow, and tested apart
    return write_example(tmp_path / "birds", 96)[0]


def test_a_row_for_each_image_that_agrees_with_explain(folder, tmp_path, monkeypatch, capsys):
    model = cctlib.train(folder, out="m", profile="smoke").model.rename("red-green", "=1+1")
    model.save("m")
    (folder / "red-green" / "broken.jpg").write_text("")
    noise = np.random.RandomState(0).randint(0, 255, (40, 90, 3), np.uint8)
    Image.fromarray(noise).save("noise.png")
    monkeypatch.setattr("cctapp.predict.WRITTEN", 7)
    assert main(["predict", "m", str(folder), "noise.png", "gone.png", "--out", "p.csv"]) == 2
    assert "2 could not be read" in capsys.readouterr().err
    table = pd.read_csv("p.csv")
    assert [*table][:5] == ["image", "prediction", "probability", "unfamiliar", "error"]
    assert table.image[table.error.notna()].str[-8:].tolist() == ["oken.jpg", "gone.png"]
    assert "'=1+1" in set(table.prediction)
    good = table[table.error.isna()]
    assert len(good) == 97
    assert good.filter(like="probability: ").sum(axis=1).tolist() == pytest.approx([1] * 97, 1e-4)
    assert good.unfamiliar.tolist()[-1]
    assert 0 < good.unfamiliar.sum() <= 12
    assert "unlike the training photos" in repr(cctlib.load("m").explain("noise.png"))

    frame = cctlib.predict("m", folder).dropna(subset="prediction")
    assert frame.probability.tolist() == pytest.approx(good.probability[:-1].tolist(), abs=1e-5)
    for row in frame[::9].itertuples():
        shown = model.explain(row.image)
        assert row.probability == pytest.approx(shown.probabilities[row.prediction], abs=1e-3)
        assert row.reasons.startswith(max(shown.reasons, key=shown.reasons.get))


def test_predict_replaces_only_its_own_table_and_explain_takes_a_folder(folder, tmp_path, capsys):
    some = str(folder / "red-green")
    (tmp_path / "mine.csv").write_text("image,label\n")
    assert main(["predict", "scenes", some, "--out", "mine.csv"]) == 2
    assert (tmp_path / "mine.csv").read_text() == "image,label\n"
    assert [main(["predict", "scenes", some, "--out", "p.csv"]) for _ in range(2)] == [0, 0]
    table = pd.read_csv("p.csv")
    assert set(table.prediction) == {"red-green"}
    assert table.unfamiliar.isna().all()  # a released model was not calibrated
    capsys.readouterr()
    (folder / "red-green" / "0.explained.png").touch()
    assert main(["explain", "scenes", some, "--json"]) == 0
    assert [x["image"] for x in json.loads(capsys.readouterr().out)] == table.image.tolist()


def test_reading_stays_one_batch_ahead():
    read = []
    batches = prepared(read.append, range(100), torch.device("cpu"))
    next(batches)
    batches.close()
    assert 8 <= len(read) <= 16


def test_the_temperature_undoes_overconfidence_and_is_wary_of_few_images():
    torch.manual_seed(0)
    true = 2 * torch.randn(4000, 5)
    labels = torch.multinomial(true.softmax(1), 1)[:, 0]
    assert fit_temperature(3 * true, labels) == pytest.approx(3, rel=0.08)
    assert calibration_error(true.softmax(1), labels) < 3
    assert calibration_error((3 * true).softmax(1), labels) > 15
    sure = 5 * torch.eye(2)
    assert (sure / fit_temperature(sure, torch.arange(2))).softmax(1).max() < 0.9


def test_only_a_new_changed_or_damaged_photo_goes_through_the_backbone(folder, monkeypatch):
    brief = {"train": {"epochs": 1, "epoch_steps": 1}}
    first = cctlib.train(folder, out="m", profile="smoke", changes=brief)
    job = serving_job(first.model, first.data)
    sound = job.cache.read(torch.tensor([5])).summary
    job.cache.file(5).write_bytes(b"rot" + job.cache.file(5).read_bytes()[3:])
    file = first.data.images.file(0)
    Image.open(file).rotate(90).save(file.with_name("new.png"))
    file.rename(file.with_name("renamed.png"))
    compute, seen = FeatureCache.compute, []

    def counted(self, ids):
        seen.extend([] if ids == [0] else ids)  # the first image only gives the tokens' shape
        return compute(self, ids)

    monkeypatch.setattr(FeatureCache, "compute", counted)
    second = cctlib.train(folder, out="m", profile="smoke", changes=brief)
    expected = {"new.png", first.data.images.file(5).name}
    assert sorted(second.data.images.file(n).name for n in seen) == sorted(expected)
    assert np.allclose(job.cache.read(torch.tensor([5])).summary, sound, atol=1e-2)
