import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import timm
import torch
from sklearn.datasets import load_sample_image

from cctlib.data.transforms import Transform
from cctlib.errors import InputError, MissingWeightsError
from cctlib.spec import BackboneSpec
from cctlib.training import pretrained
from cctlib.training.pretrained import build_backbone, preprocessing_for

VIT = {"name": "vit_tiny_patch16_224", "options": {"depth": 1}}


def vit_state():
    return timm.create_model(VIT["name"], **VIT["options"]).state_dict()


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_weights_from_a_file_with_positions_resized(tmp_path, suffix):
    state, file = vit_state(), tmp_path / f"weights{suffix}"
    (torch.save if suffix == ".pth" else safetensors.torch.save_file)(state, file)
    network = build_backbone(BackboneSpec(**VIT, weights=str(file), size=64)).network
    assert torch.equal(network.blocks[0].attn.qkv.weight, state["blocks.0.attn.qkv.weight"])
    assert network.pos_embed.shape[1] == 17


def test_missing_or_unfit_weights_are_errors(tmp_path):
    state = vit_state()
    torch.save(state | {"norm.weight": torch.ones(3)}, tmp_path / "shape.pt")
    del state["norm.weight"]
    torch.save(state, tmp_path / "partial.pt")
    (tmp_path / "page.safetensors").write_text("<html>Not found</html>")
    (tmp_path / "empty.pt").touch()
    for name, message in {
        "absent.pt": "No weights file",
        "shape.pt": "does not fit",
        "partial.pt": "norm.weight",
        "page.safetensors": "damaged",
        "empty.pt": "damaged",
    }.items():
        with pytest.raises(MissingWeightsError, match=message):
            build_backbone(BackboneSpec(**VIT, weights=str(tmp_path / name)))


def test_a_weights_file_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"x": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(MissingWeightsError, match="more than tensors"):
        build_backbone(BackboneSpec(**VIT, weights=str(tmp_path / "trap.pt")))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "resnet18.a1_in1k", "compact"])
def test_no_hub_never_means_a_random_network(monkeypatch, name):
    def offline(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr(pretrained, "hf_hub_download", offline)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", offline)
    with pytest.raises(MissingWeightsError, match="weights"):
        build_backbone(BackboneSpec(name=name))


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_a_first_download_that_fails_or_hangs_ends_in_advice(tmp_path, fault):
    over = threading.Event()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            over.wait() if fault == "hangs" else self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "cctlib", "explain", "cub", "bird.jpg"]
        try:  # the limit only keeps a real hang from stopping the suite
            done = subprocess.run(
                command, env=os.environ | hub, capture_output=True, text=True, timeout=200
            )
        finally:
            over.set()
            server.shutdown()
    assert done.returncode == 2
    assert "Check the connection" in done.stderr


@pytest.mark.parametrize("name", ["vit_tinny", "resnet18.no_such_tag"])
def test_unknown_backbones(name):
    with pytest.raises(InputError, match="Unknown backbone"):
        build_backbone(BackboneSpec(name=name))


def test_each_backbone_brings_its_own_preprocessing():
    vit, resnet = (preprocessing_for(BackboneSpec(name=n)) for n in (VIT["name"], "resnet18"))
    assert (vit.mean, vit.crop, vit.size) == ((0.5, 0.5, 0.5), 0.9, 224)
    assert (resnet.mean, resnet.interpolation) == ((0.485, 0.456, 0.406), "bicubic")
    changed = preprocessing_for(BackboneSpec(name="resnet18", size=64, stretch=True))
    assert (changed.size, changed.crop) == (64, None)


@pytest.mark.parametrize(
    ("name", "size", "expected"),  # the summary token's first values, from transformers 5.0
    [
        ("facebook/dinov2-small", 518, [-3.029, 1.1068, -0.4747, -2.5171, -2.0367]),
        ("google/vit-base-patch16-224", 224, [0.4653, -0.6087, 1.0278, -0.5981, -1.9503]),
    ],
)
def test_hub_models_match_their_publishers_code(optional, name, size, expected):
    backbone = optional(build_backbone, BackboneSpec(name=name, size=size)).eval()
    image = torch.linspace(0, 400, 3 * size * size, dtype=torch.float64).sin().float()
    summary = backbone(image.view(1, 3, size, size)).summary[0, :5]
    assert summary.tolist() == pytest.approx(expected, abs=1e-3)


def test_pretrained_timm_weights_tell_photos_apart(optional):
    spec = BackboneSpec(name="timm/resnet18.a1_in1k")
    backbone, transform = optional(build_backbone, spec).eval(), Transform(preprocessing_for(spec))
    flower, temple = (
        transform(torch.tensor(load_sample_image(name)).permute(2, 0, 1))
        for name in ("flower.jpg", "china.jpg")
    )
    summaries = backbone(torch.stack([flower, flower.flip(-1), temple])).summary
    mirrored, other = torch.cosine_similarity(summaries[:1], summaries[1:])
    assert mirrored > 0.9
    assert other < 0.6  # a random ResNet gives above 0.9 for any two photos
