"""The grounded head's promises: where, what, and why."""

import subprocess
import sys

import pytest
import timm
import torch
from torch.testing import assert_close

import cctlib
from cctapp.grounded.attributes import attributes_of
from cctapp.grounded.slots import common_foreground
from cctlib.errors import InputError
from cctlib.models import Examples, Tokens
from cctlib.models.backbones import TimmBackbone
from cctlib.models.classifier import Classifier
from cctlib.models.compact import CompactTransformer
from cctlib.runs import votes_of
from cctlib.training import build_head

NAMES = ("size: big", "size: small", "size: tiny", "spots", "stripes")
LABELS = torch.arange(120) % 3
MARKS = torch.tensor([[1.0, 0, 0, 1, 1], [0, 1, 0, 0, 1], [0, 0, 1, 0, 0]])[LABELS]


def grounded(dim, classes, concepts=0, **head):
    spec = cctlib.recipe("cub").spec("cct-grounded", "smoke")
    head = {"width": None, "latent_concepts": 0 if concepts else head.get("parts", 12)} | head
    train = {"explanation": 1, "smoothing": 0}
    return build_head(spec.update({"head": head, "train": train}), dim, classes, concepts, 0)


def toy():
    """Two parts in the middle, at varying places, on a plain ground. The first tells the class."""
    torch.manual_seed(0)
    patches = 0.1 * torch.randn(120, 6, 6, 12)
    truth = torch.zeros(120, 6, 6, dtype=torch.long)
    truth[::2, 1:3, 1:5] = truth[1::2, 3:5, 1:5] = 1
    truth[::2, 3:5, 1:5] = truth[1::2, 1:3, 1:5] = 2
    patches += 3 * torch.eye(12)[truth] + 3 * (truth > 0)[..., None] * torch.eye(12)[11]
    patches += (truth == 1)[..., None] * torch.eye(12)[4 + LABELS][:, None, None]
    return patches, truth.flatten(1)


def fitted(concepts=0, marks=MARKS):
    patches, _ = toy()
    head = grounded(12, 3, concepts, parts=2).eval()

    def read(ids):
        yield ids, Tokens(None, patches[ids]), LABELS[ids]

    head.prepare(Examples(torch.arange(120), LABELS, marks, NAMES, None, 0, read))
    if concepts:  # it has to learn which part to read them from
        optimiser = torch.optim.Adam([head.decisions.mixing], 0.05)
        for _ in range(20):
            head.loss(head(None, patches), LABELS, {"global": marks}).backward()
            optimiser.step()
            head.zero_grad()
    return head, patches


def test_a_slot_is_the_same_part_wherever_that_lies_and_the_background_has_its_own():
    head, patches = fitted()
    pairs = torch.stack([toy()[1], head.regions.winners(patches.flatten(1, 2))]).flatten(1)
    assert pairs.unique(dim=1).T.tolist() in ([[0, 2], [1, 0], [2, 1]], [[0, 2], [1, 1], [2, 0]])
    assert_close(head.regions(patches.flatten(1, 2)).regions.sum(-1), torch.ones(120, 36))


def test_likenesses_are_fitted_at_a_real_width_on_several_threads():
    # In a process of its own, as the other tests keep to one thread, and the fault can be a hang.
    program = """
import torch
from cctapp.grounded.prototypes import Likeness
torch.set_num_threads(2)
labels = torch.arange(90) % 3
parts = torch.randn(90, 8, 384) + torch.randn(3, 8, 384)[labels]
likeness = Likeness(8, 384, 16, 3, shrinkage=0.5)
likeness.fit([(parts, torch.ones(90, 8), labels)])
assert (likeness(parts).argmax(-1) == labels[:, None]).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_images_with_no_object_have_no_background():
    texture = torch.randn(60, 6, 6, 12)
    assert common_foreground(texture).all()
    head = grounded(12, 3, parts=3)
    head.regions.start(texture, torch.Generator().manual_seed(0))
    assert head.regions.winners(texture.flatten(1, 2)).max() == 2


@pytest.mark.parametrize("concepts", [0, 5])
def test_the_logits_are_the_bias_and_the_votes_and_the_summary_has_no_say(concepts):
    head, patches = fitted(concepts)
    output = head(torch.full((120, 12), torch.nan), patches)
    (votes,) = output.contributions.values()
    assert_close(output.logits, output.bias + votes.sum(1))
    audited = votes_of(output)
    assert torch.equal(audited.predict(audited.gamma), LABELS)
    assert torch.equal(output.logits.argmax(1), LABELS)


def test_only_the_telling_part_decides_and_a_hidden_part_has_no_vote():
    head, patches = fitted()
    output = head(None, patches)
    telling = int(head.regions.winners(patches.flatten(1, 2))[0, 7])
    hidden = output.intervene(telling, to=0)
    assert_close(hidden.logits, output.logits - output.votes[:, telling])
    assert (hidden.logits.argmax(1) == LABELS).float().mean() < 0.6
    assert torch.equal(output.intervene(1 - telling, to=0).logits.argmax(1), LABELS)


def test_values_of_one_attribute_are_told_from_concepts_that_may_go_together():
    assert attributes_of(NAMES, MARKS).tolist() == [0, 0, 0, 3, 4]
    both = MARKS.clone()
    both[0, 1] = 1
    assert attributes_of(NAMES, both).tolist() == [0, 1, 2, 3, 4]
    both[0, 1] = torch.nan
    assert attributes_of(NAMES, both).tolist() == [0, 0, 0, 3, 4]


def test_nothing_but_the_decisions_reaches_the_class():
    head, patches = fitted(5)
    output = head(None, patches)
    assert torch.equal(output.values, MARKS)
    assert len(output.concept_scores.unique(dim=0)) > 3
    assert len(output.logits.round(decimals=4).unique(dim=0)) == 3
    output.losses(LABELS, {"global": MARKS}, 0)[0].backward()
    moved = {name for name, x in head.named_parameters() if x.grad is not None and x.grad.any()}
    assert moved == {"bias", "decisions.sheet"}


def test_a_correction_moves_the_logits_as_the_table_says():
    head, patches = fitted(5)
    output = head(None, patches[:1])  # big, with spots
    table = head.decisions.table
    assert_close(output.intervene(3, to=0).logits, output.logits - table[3])
    assert_close(output.intervene(1, to=1).logits, output.logits - table[0] + table[1])
    assert_close(output.intervene(1, to=0).logits, output.logits)
    assert output.intervene(0, to=0).values[0, :3].tolist() in ([0, 1, 0], [0, 0, 1])
    assert_close(output.intervene(3, to=0.4).logits, output.logits - 0.6 * table[3])
    assert_close(output.intervene(1, to=0.4).values[0, :3], torch.tensor([0.6, 0.4, 0]))


def test_shuffled_labels_leave_the_table_empty():
    order = torch.randperm(120, generator=torch.Generator().manual_seed(0))
    assert not fitted(5, MARKS[order])[0].decisions.table.any()


def test_a_gap_is_no_label():
    head, patches = fitted(5)
    gaps = MARKS.clone()
    gaps[:, 3:] = torch.nan
    output = head(None, patches)
    output.scores.retain_grad()
    head.loss(output, LABELS, {"global": gaps}).backward()
    assert output.scores.grad.any(0).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("isolate", [True, False])
@pytest.mark.parametrize("registers", [0, 2])
def test_isolated_a_vote_depends_on_its_own_pixels_alone(isolate, registers, monkeypatch):
    torch.manual_seed(0)
    shape = {"img_size": 64, "depth": 2, "embed_dim": 24, "reg_tokens": registers}
    backbone = TimmBackbone(timm.create_model("vit_tiny_patch16_224", num_classes=0, **shape))
    network = Classifier(backbone, grounded(24, 3, parts=2, isolate=isolate)).eval()
    halves = torch.eye(6)[torch.arange(16) // 8][None]
    fixed = (100 * halves, torch.zeros(1, 16, 2))
    monkeypatch.setattr(network.head.regions, "matches", lambda tokens: fixed)
    image = torch.randn(1, 3, 64, 64)
    other = torch.cat([image[:, :, :32], torch.randn(1, 3, 32, 64)], 2)
    moved = (network(image).votes - network(other).votes).abs().amax(-1)[0]
    assert (moved > 1e-5).tolist() == [not isolate, True]


def test_isolated_slots_need_a_vit():
    network = Classifier(CompactTransformer(dim=8), grounded(8, 3, isolate=True))
    with pytest.raises(InputError, match="need a plain ViT"):
        network(torch.zeros(1, 1, 28, 28))
