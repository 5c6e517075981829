"""Measured votes, and the test in pixels, on models whose true reasons are known."""

from itertools import permutations

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cctlib
from cctlib.errors import InputError
from cctlib.explain.occlusion import occlusion
from cctlib.explain.shapley import leaves_tokens_out, shapley_votes
from cctlib.models import Backbone, Classifier, Head, Tokens
from cctlib.models.backbones import TimmBackbone
from cctlib.models.classifier import LinearHead
from cctlib.models.regions import grid_windows, object_and_background
from cctlib.runs.trained import TrainedModel
from cctlib.training import Names, build_model, preprocessing_for

QUARTERS = torch.eye(4).view(1, 4, 2, 2).repeat_interleave(4, 2).repeat_interleave(4, 3) > 0


class Pixels(Backbone):
    """A patch's token is its mean colour, and so is the summary."""

    dim = 3

    def forward(self, images):
        patches = F.avg_pool2d(images, 4).permute(0, 2, 3, 1)
        return Tokens(patches.mean((1, 2)), patches)


class Game(Head):
    """The first logit is any function of how red each quarter of the image is."""

    def __init__(self, worth, claimed=None, windowed=False):
        super().__init__()
        self.worth, self.claimed, self.windowed = worth, claimed, windowed

    def forward(self, summary, patches):
        logit = self.worth(F.avg_pool2d(patches[..., 0], 4).flatten(1))
        return torch.stack([logit, 0 * logit], 1)

    def regions_of(self, output):
        if self.claimed is not None:
            return QUARTERS, torch.tensor([[[vote, 0.0] for vote in self.claimed]])
        return None


def vit(registers=0):
    torch.manual_seed(0)
    shape = {"img_size": 64, "depth": 2, "embed_dim": 24, "reg_tokens": registers}
    return TimmBackbone(timm.create_model("vit_tiny_patch16_224", num_classes=0, **shape)).eval()


@pytest.mark.parametrize("registers", [0, 2])
def test_a_group_encoded_apart_is_as_if_the_other_tokens_were_not_there(registers):
    backbone, images = vit(registers), torch.randn(2, 3, 64, 64)
    masks = F.one_hot(torch.randint(3, (2, 4, 4))).permute(0, 3, 1, 2)[:, :2] > 0
    summaries, patches, _ = backbone.apart(images, masks)
    network = backbone.network
    tokens = network._pos_embed(network.patch_embed(images))[1]
    kept = torch.cat([torch.ones(1 + registers, dtype=torch.bool), masks[1, 1].flatten()])
    expected = network.norm(network.blocks(tokens[None, kept]))[0]
    assert_close(summaries[1, 1], expected[0])
    assert_close(patches[1, masks[1, 1]], expected[1 + registers :])


def test_the_votes_of_parts_are_shapley_values_and_an_idle_region_gets_none():
    def worth(x):
        return 1 + 2 * x[:, 0] - x[:, 1] + 5 * x[:, 0] * x[:, 2] - 3 * x[:, 1] * x[:, 2]

    exact = torch.zeros(4)
    for order in map(torch.tensor, permutations(range(4))):
        growing = torch.cat([torch.zeros(1, 4), torch.eye(4)[order].cumsum(0)])
        exact[order] += worth(growing).diff() / 24
    network, image = Classifier(Pixels(), Game(worth)), torch.ones(1, 3, 32, 32)
    votes = shapley_votes(network, image, QUARTERS, network(image).logits, torch.tensor([1.0, 0]))
    assert_close(votes[0, :, 0], exact)
    assert exact[3] == 0


def test_windows_get_their_own_effects_and_an_empty_region_no_vote():
    torch.manual_seed(0)
    network, image = Classifier(Pixels(), LinearHead(3, 2)), torch.randn(1, 3, 32, 32)
    masks = grid_windows(network.tokens(image).patches).clone()
    base, logits = network.head.classes.bias, network(image).logits
    effects = F.avg_pool2d(image[0], 8).flatten(1).T @ network.head.classes.weight.T / 16
    assert_close(shapley_votes(network, image, masks, logits, base)[0], effects)
    masks[:, 5] = False
    votes = shapley_votes(network, image, masks, logits, base)
    assert not votes[0, 5].any()
    assert_close(votes.sum(1) + base, logits)


def test_every_patch_is_in_exactly_one_region():
    torch.manual_seed(0)
    for patches in torch.randn(3, 14, 14, 8), torch.ones(1, 7, 7, 8), torch.randn(1, 2, 2, 8):
        for masks in object_and_background(patches, patches[..., 0]), grid_windows(patches):
            assert masks.sum(1).unique().tolist() == [1]


@pytest.mark.parametrize("name", ["linear", "ct", "cct-sa", "cct-boqsa"])
@pytest.mark.parametrize("pool", [None, 2])
def test_any_models_votes_and_base_add_up_to_its_margin(name, pool):
    spec = cctlib.recipe("cub").spec(name, "smoke").update({"backbone": {"pool": pool}})
    names = Names(classes=("a", "b", "c"), global_concepts=("d", "e"), spatial_concepts=("f", "g"))
    model = TrainedModel(build_model(spec, names), spec, names, preprocessing_for(spec.backbone))
    assert leaves_tokens_out(model.network) == (name == "linear" or not pool)
    photo = torch.randint(256, (3, 70, 90), generator=torch.Generator().manual_seed(0)).byte()
    first, second = model([photo[:, 5:45, 10:70]]).logits[0].topk(2).values.tolist()
    for regions, count in {"parts": 4, "windows": 16}.items():
        found = cctlib.measured_votes(model, photo, (10, 5, 60, 40), regions)
        assert len(found.votes) == count
        assert found.margin == pytest.approx(first - second, abs=1e-4)
        assert found.base + sum(found.votes.values()) == pytest.approx(found.margin, abs=1e-4)


def test_a_shipped_models_votes_are_drawn_and_audited():
    found = cctlib.measured_votes("scenes", torch.randint(256, (3, 64, 64)).byte())
    assert f"{found.votes['background']:+.2f}" in [
        x.get_text() for x in found.figure().axes[0].texts
    ]
    metrics = cctlib.audit("scenes", images=8, pixels=8, measured=True).metrics
    assert metrics["within_photo_correlation"] > metrics["within_photo_correlation_by_area"]
    with pytest.raises(InputError, match="'parts' or 'windows'"):
        cctlib.measured_votes("scenes", found.image, regions="slots")


@pytest.mark.parametrize(("claimed", "right"), [([4, 3, 2, 1], 100), ([1, 2, 3, 4], -100)])
def test_true_votes_pass_the_test_in_pixels_and_reversed_ones_fail_whatever_the_margin(
    claimed, right
):
    head = Game(lambda x: x @ torch.tensor([4.0, 3, 2, 1]), claimed)
    images = torch.arange(1.0, 21)[:, None, None, None].expand(-1, 3, 32, 32)
    found = occlusion(Classifier(Pixels(), head), images).metrics()
    assert found["within_photo_correlation"] == pytest.approx(right, abs=0.01)
    assert found["top_is_costliest"] == max(right, 0)
    assert found["top_region_loss"] == pytest.approx(40 if right > 0 else 10)
    assert found["within_photo_correlation_by_area"] == found["shared_area"] == 0
    assert found["top_is_costliest_by_area"] == 25
    assert abs(found["within_photo_correlation_random"]) < 40


def test_a_model_with_no_votes_is_tested_by_its_gradient_and_a_window_with_another_surface():
    class Corner(Pixels):
        def forward(self, images):
            patches = super().forward(images).patches
            return Tokens(patches[:, 0, 0] - patches[:, 1, 1], patches)

    head = LinearHead(3, 2)
    head.windowed = True
    head.classes.weight.data = torch.tensor([[1.0, 1, 1], [0, 0, 0]])
    nn.init.zeros_(head.classes.bias)
    images = torch.full((6, 3, 32, 32), 5.0)
    images[:3, :, :4, :4] += 1  # a bright speck, or a dark one
    images[3:, :, :4, :4] -= 1
    found = occlusion(Classifier(Corner(), head), images)
    assert found.top.nonzero()[:, 1:].max() == 1
    assert found.metrics()["top_is_costliest"] == 100
    assert found.metrics()["top_region_loss"] == pytest.approx(200)  # grey would cost 100
    assert (found.fill - 5).abs().mean() < 0.1
