"""A model elsewhere: exported, in scikit-learn, and trained again on more photos."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

import cctlib
from cctlib.cli import main
from cctlib.errors import CCTError
from cctlib.training import FeatureCache
from cctpaper.datasets.scenes import write_example


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_example(tmp_path / "birds", 72)


EXPORTED = {
    "parts": {"head": {"regions": "parts"}},
    "windows": {"head": {"regions": "windows"}},
    "isolated windows": {"head": {"regions": "windows", "isolate": True}},
    "scenes": None,
}


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_model_answers_and_explains_as_the_model_does(example, name):
    if EXPORTED[name]:
        estimator = cctlib.ConceptClassifier(profile="smoke", changes=EXPORTED[name])
        files = sorted(example[0].glob("*/*.png"))
        estimator.fit(files, [file.parent.name for file in files]).model_.save(name)
    assert main(["export", name, "--out", "m.onnx"]) == 0
    model, session = cctlib.load(name), onnxruntime.InferenceSession("m.onnx")
    about = {
        key: json.loads(x)
        for key, x in session.get_modelmeta().custom_metadata_map.items()
        if key in ("classes", "concepts")
    }
    assert about["classes"] == [*model.names.classes]
    photos = [Image.open(file) for file in sorted(example[0].glob("*/*.png"))[::9]]
    for batch in photos[:1], [ImageOps.expand(x.resize((150, 90)), 9, "white") for x in photos]:
        pixels = np.stack(batch)
        shares, votes, regions, bias = session.run(
            ["probabilities", "votes", "regions", "bias"], {"pixels": pixels}
        )
        output = model(batch)
        assert np.abs(shares - model.probabilities(output.logits).numpy()).max() < 0.01
        assert np.allclose(votes.sum(1) + bias, output.logits, atol=0.05, rtol=0.01)
        assert votes.shape[1] == regions.shape[1] == len(about["concepts"])
    shown = model.explain(batch[-1])
    concept = shown.spatial_concepts[0].name
    last = len(about["concepts"]) - 1 - about["concepts"][::-1].index(concept)
    assert np.abs(regions[-1, last] - shown.maps[concept].numpy()).mean() < 0.01
    assert np.allclose(
        votes[-1], torch.cat([*shown.output.contributions.values()], 1)[0], atol=0.05
    )


def test_export_says_what_to_install(monkeypatch):
    monkeypatch.setattr("cctapp.export.find_spec", lambda name: None)
    with pytest.raises(CCTError, match=r"pip install 'cctlib\[onnx\]'"):
        cctlib.load("scenes").export("m.onnx")
    code = "import cctlib, sys; cctlib.export; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_estimator_cross_validates_and_extracts_each_image_once(example, monkeypatch):
    files = sorted(example[0].glob("*/*.png"))
    labels = [file.parent.name for file in files]
    compute, seen = FeatureCache.compute, []

    def counted(self, ids):
        seen.extend([] if ids == [0] else map(self.data.image_key, ids))  # [0] gives the shapes
        return compute(self, ids)

    monkeypatch.setattr(FeatureCache, "compute", counted)
    estimator = cctlib.ConceptClassifier(profile="smoke", regions="parts")
    groups = np.arange(len(files)) % 6
    scores = cross_val_score(
        estimator, files, labels, groups=groups, cv=GroupKFold(3), error_score="raise"
    )
    assert scores.mean() > 0.5  # chance is a sixth
    search = GridSearchCV(clone(estimator), {"parts": [3, 5]}, cv=2, error_score="raise").fit(
        files, labels
    )
    assert len(search.best_estimator_.model_.names.spatial_concepts) == search.best_params_["parts"]
    assert len(files) - 1 <= len(seen) == len({*seen}) <= len(files)


def test_the_estimator_takes_any_kind_of_photo_and_concepts(example):
    files = sorted(example[0].glob("*/*.png"))
    arrays = np.stack([Image.open(file) for file in files])
    head, body = np.array([file.parent.name.split("-") for file in files]).T
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1] * 10
    concepts = pd.DataFrame({"red head": head == "red", "body": body})
    fitted = cctlib.ConceptClassifier(profile="smoke", isolate=False).fit(
        arrays, labels, concepts=concepts
    )
    assert "body: green" in fitted.explain(arrays[0]).beliefs
    assert len(fitted.explain(files[:2])) == 2
    assert fitted.score(arrays, labels) > 0.5
    expected = fitted.predict_proba(arrays[:3])
    for photos in pd.Series(files[:3]), [Image.open(file) for file in files[:3]]:
        assert fitted.predict_proba(photos) == pytest.approx(expected, abs=1e-3)
    kinds = [files[0], Image.open(files[0]), arrays[0], torch.tensor(arrays[0]).permute(2, 0, 1)]
    table = fitted.model_.predict(*kinds).filter(like="probability: ")
    assert table.to_numpy() == pytest.approx(expected[[0] * 4], abs=0.02)


def test_training_like_an_earlier_model_keeps_parts_names_and_repairs(example, tmp_path):
    cctlib.train(example[0], out="m", profile="smoke", regions="parts")
    photo = next(example[0].glob("*/*.png"))
    first, second = [*cctlib.load("m").explain(photo).reasons][:2]
    cctlib.rename("m", first, "wing")
    cctlib.rename("m", "red-green", "robin")
    old = cctlib.repair("m", example[0], remove=second, out="m").model
    more = write_example(tmp_path / "more", 120)[0]
    assert main(["train", str(more), "--like", "m", "--out", "n", "--seed", "3"]) == 0
    new = cctlib.load("n")
    assert new.names == old.names
    assert new.origin["removed"] == [second]
    assert len(new.trained_on) > len(old.trained_on)
    assert torch.equal(*(model.explain(photo).maps["wing"] for model in (old, new)))


def test_the_least_certain_photos_can_be_left_unanswered(example):
    result = cctlib.train(example[0], out="m", profile="smoke")
    assert "Left to a person" in result.report.read_text("utf-8")
    least = result.model.predict(example[0]).probability.quantile(0.3)
    assert (
        main(["predict", "m", str(example[0]), "--out", "p.csv", "--min-probability", str(least)])
        == 0
    )
    table = pd.read_csv("p.csv")
    assert 20 <= table.prediction.isna().sum() <= 23
    assert (
        table.probability[table.prediction.isna()].max()
        < table.probability[table.prediction.notna()].min()
    )


def test_a_registered_bottleneck_learns_its_concepts_and_is_trained_and_explained(example):
    @cctlib.register_head("bottleneck", concepts="global")
    class Bottleneck(torch.nn.Module):
        needs_patches = False

        def __init__(self, spec, sizes):
            super().__init__()
            self.detect = torch.nn.Linear(sizes.dim, sizes.global_concepts)
            self.votes = torch.nn.Parameter(torch.zeros(sizes.global_concepts, sizes.classes))

        def forward(self, summary, patches):
            return cctlib.Evidence(self.detect(summary).sigmoid(), 10 * self.votes)

    result = cctlib.train(*example, out="m", model="bottleneck", profile="smoke")
    assert result.record.metrics["accuracy"] >= result.probe.metrics["accuracy"] - 15
    shown = cctlib.load("m").explain(next(example[0].glob("red-*/*.png")))
    present = {each.name for each in shown.global_concepts if each.attention > 0.5}
    assert "red head" in present
    assert len(present) > 1
    assert cctlib.recipe("scenes").spec("cbm").model == "cbm"
