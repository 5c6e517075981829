import pytest
import torch

from cctlib.errors import InputError
from cctlib.spec import BackboneSpec
from cctlib.training.pretrained import build_backbone

FAMILIES = {  # options that make each small, then the side of its grid at 64 px, and its width
    "vit_tiny_patch16_224": ({"depth": 2}, 4, 192),
    "vit_small_patch14_reg4_dinov2": ({"depth": 2}, 4, 384),
    "swin_tiny_patch4_window7_224": ({"depths": (1, 1, 1, 1), "embed_dim": 24}, 2, 192),
    "convnext_atto": ({"depths": (1, 1, 1, 1)}, 2, 320),
    "resnet10t": ({}, 2, 512),
    "compact": ({"channels": 3, "stem": (4, 4), "dim": 16}, 8, 16),
}


def small(name, **changes):
    options = FAMILIES[name][0]
    return build_backbone(
        BackboneSpec(name=name, weights="untrained", options=options, size=64, **changes)
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_tokens_lie_on_the_true_grid(name):
    _, side, dim = FAMILIES[name]
    backbone = small(name).eval()
    images = torch.randn(2, 3, 64, 64, requires_grad=True)
    summary, patches, _ = backbone(images)
    assert summary.shape == (2, dim) == (2, backbone.dim)
    assert patches.shape == (2, side, side, dim)
    assert torch.allclose(summary, patches.mean((1, 2))) == name.startswith(("swin", "conv", "res"))
    if not name.startswith("swin"):  # at this size Swin's windows cover the whole image
        # The top right token must depend most on the top right pixels.
        (pull,) = torch.autograd.grad((patches[:, 0, -1] * torch.randn(dim)).sum(), images)
        assert pull[..., :32, 32:].abs().sum() > pull[..., 32:, :32].abs().sum()


def test_the_compact_transformer_has_the_papers_shape():
    backbone = build_backbone(BackboneSpec(name="compact", weights="untrained"))
    assert backbone(torch.randn(1, 1, 28, 28)).patches.shape == (1, 14, 14, 128)


@pytest.mark.parametrize("name", FAMILIES)
def test_more_blocks_train_more_weights(name):
    counts = [
        sum(w.numel() for w in small(name, finetune=blocks).parameters() if w.requires_grad)
        for blocks in ("none", 1, 2, "all")
    ]
    assert 0 == counts[0] < counts[1] < counts[2] < counts[3]


def test_frozen_batch_norms_do_not_drift():
    backbone = small("resnet10t", finetune=1).train()
    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    backbone(torch.randn(2, 3, 64, 64))
    moved = {n for n, t in backbone.state_dict().items() if not torch.equal(t, before[n])}
    assert moved
    assert all(name.startswith("network.layer4.") for name in moved)


def test_too_many_blocks():
    with pytest.raises(InputError, match="Choose 1 to 2"):
        small("compact", finetune=3)


@pytest.mark.parametrize(
    "name",
    [
        "vit_tiny_patch16_224",
        "beit_base_patch16_224",
        "eva02_tiny_patch14_224",
        "vit_base_patch16_siglip_224",
    ],
)
def test_a_vits_summary_is_what_its_classifier_reads(name):
    options = {"depth": 1, "embed_dim": 48}
    spec = BackboneSpec(name=name, weights="untrained", options=options, size=56)
    backbone, images = build_backbone(spec).eval(), torch.randn(2, 3, 56, 56)
    torch.testing.assert_close(backbone(images).summary, backbone.network(images))


@pytest.mark.parametrize(
    "name", ["cait_xxs24_224", "mixer_s32_224", "pit_ti_224", "xcit_nano_12_p16_224"]
)
def test_another_kind_of_network_is_refused_in_words(name):
    with torch.device("meta"), pytest.raises(InputError, match="cannot read a summary"):
        build_backbone(BackboneSpec(name=name, weights="untrained")).eval()(
            torch.empty(1, 3, 224, 224)
        )
