"""Every kind of shipped head, with its own weights, answers in onnxruntime as it does in torch."""

import numpy as np
import onnxruntime
import pytest
import torch

import cctlib
from cctlib.errors import CCTError
from cctlib.files import shipped_dir
from cctlib.runs import TrainedModel
from cctlib.runs.model_file import read_card, read_whole
from cctlib.training import preprocessing_for
from cctlib.training.build import build_model
from cctpaper.datasets import catalog


def kinds():
    """One file for each model, the one with the most streams; and each form of the grounded."""
    found = {}
    cards = {file: read_card(file) for file in shipped_dir().glob("results/heads/*.safetensors")}
    for file in sorted(cards, key=lambda file: (len(cards[file].names.spatial_concepts), file)):
        spec = cards[file].spec
        head = spec.head
        form = (
            (head.isolate, head.measured, not head.latent_concepts)
            if "ground" in spec.model
            else ()
        )
        found[spec.model, form] = file
    return sorted(found.values())


def on_a_tiny_backbone(file):
    card, state = read_whole(file)
    options = {"patch_size": 8, "depth": 1, "embed_dim": state["centre"].shape[1], "num_heads": 2}
    tiny = {"name": "vit_tiny_patch16_224", "weights": "untrained", "size": 48, "options": options}
    backbone = card.spec.backbone.model_copy(update=tiny)
    spec = card.spec.model_copy(update={"backbone": backbone})
    network = build_model(spec, card.names).eval()
    head = {name[len("head.") :]: x for name, x in state.items() if name.startswith("head.")}
    network.head.load_state_dict(head)
    return TrainedModel(network, spec, card.names, preprocessing_for(backbone))


@pytest.mark.parametrize("file", kinds(), ids=lambda file: file.stem)
def test_every_kind_of_shipped_head_is_exported_for_any_batch_size(file, tmp_path):
    model = on_a_tiny_backbone(file)
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx"))
    photos = catalog.load("scenes").images[:7]
    for count in 1, 2, 7:
        pixels = photos[:count].permute(0, 2, 3, 1).numpy()
        shares, votes, bias = session.run(["probabilities", "votes", "bias"], {"pixels": pixels})
        logits = model(photos[:count]).logits
        total = votes.sum(1) + bias
        if model.spec.model == "pipnet":
            total = np.log1p(total**2)
        assert np.allclose(total, logits, atol=0.02, rtol=0.002)
        assert np.allclose(shares, model.probabilities(logits), atol=2e-3)
    assert logits.std(0).max() > 0.05  # the photos do get different answers
    shown = model.explain(photos[6])
    assert torch.allclose(shown.output.logits[0], logits[6], atol=0.02, rtol=0.002)


def test_a_file_that_onnxruntime_cannot_run_is_not_saved(tmp_path, monkeypatch):
    def unsupported(self, pixels):
        return {"probabilities": torch.where(pixels > 1, pixels > 2, pixels > 3).float()}

    monkeypatch.setattr("cctapp.export.Deployed.forward", unsupported)
    with pytest.raises(CCTError, match=r"onnxruntime cannot run.*Where"):
        cctlib.export("scenes", tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
