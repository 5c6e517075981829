"""A folder trained on a GPU gives a report, and a model that answers the same on a CPU."""

import pandas as pd
import pytest
import torch

import cctlib
from cctlib.cli import main
from cctpaper.datasets.scenes import write_example

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]


@pytest.mark.parametrize(
    ("with_table", "options"),
    [
        (False, {}),
        (False, {"regions": "windows", "folds": 2}),
        (False, {"isolate": True}),
        (False, {"model": "cct-boqsa"}),
        (True, {}),
        (True, {"isolate": True}),
        (True, {"model": "cct-sealed"}),
    ],
)
def test_train_predict_and_explain(tmp_path, monkeypatch, with_table, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CCT_DEVICE", "cuda")
    folder, table = write_example(tmp_path / "birds", 96)
    table = table if with_table else None
    result = cctlib.train(folder, table, out="m", profile="smoke", **options)
    assert result.record.device.startswith("cuda")
    assert "data:image" in result.report.read_text(encoding="utf-8")

    on_gpu = cctlib.predict("m", folder)
    shown = result.model.explain(on_gpu.image[0])
    assert shown.probabilities[on_gpu.prediction[0]] == pytest.approx(
        on_gpu.probability[0], abs=0.01
    )
    assert main(["explain", "m", on_gpu.image[0], "--out", "why.png"]) == 0

    monkeypatch.setenv("CCT_DEVICE", "cpu")
    on_cpu = cctlib.predict("m", folder)
    probabilities = [each.filter(like="probability: ") for each in (on_gpu, on_cpu)]
    pd.testing.assert_frame_equal(*probabilities, atol=0.01)
