"""What `rival.original` changes, and the rates of the prototypes and the backbone."""

from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import cctlib
from cctlib.errors import InputError
from cctlib.training.job import Job
from cctlib.training.optimising import build_optimiser, set_lr
from cctpaper.rivals.catalog import RIVALS
from cctpaper.rivals.constraint import NestedRival
from cctpaper.rivals.prototypes import nearest_costs

FINE = torch.arange(32) % 12
CONCEPTS = torch.eye(12)[FINE]
LABELS = FINE // 3


def spec_of(model, **rival):
    changes = {
        "model": model,
        "head": {"width": 16},
        "rival": {"per_class": 2, "units": 24, **rival},
        "train": {"keep": "last"},
    }
    return cctlib.recipe("cifar100").spec("ct", "smoke").update(changes)


def step(model, original=True, progress=0.5):
    torch.manual_seed(0)
    head = RIVALS[model](spec_of(model, original=original), 8, 4, 12).train()
    if isinstance(head, NestedRival):
        head.prepare(SimpleNamespace(class_of_concept=torch.arange(12) // 3))
    head.progress = progress
    output = head(torch.randn(32, 8), torch.randn(32, 5, 5, 8))
    return head, output, head.terms(output, LABELS, CONCEPTS)


def test_protopool_pulls_the_nearest_prototype():
    head, output, terms = step("protopool")
    nearest = nearest_costs(output.inner["cosines"], head.owners()[LABELS])
    assert_close({name: terms[name] for name in nearest}, nearest)
    assert terms["cluster"] < step("protopool", original=False)[2]["cluster"]


def test_multiplexnet_trains_its_selector_towards_the_best_branch():
    _, output, terms = step("multiplexnet")
    costs = -output.inner["branches"].log_softmax(-1)[range(32), :, FINE]
    assert_close(terms["best"], costs.amin(1).mean())
    assert_close(terms["selector"], -output.logits.log_softmax(1)[range(32), LABELS].mean())


def test_botcl_has_a_bias_and_pays_for_area():
    head, output, terms = step("botcl")
    assert_close(output.evidence.bias, head.bias)
    assert head.weights["area"] == 0.1
    assert 0 < terms["area"] < 1
    assert "area" not in step("botcl", original=False)[2]


def test_pipnet_ramps_its_alignment_and_then_shrinks_its_votes():
    early, later = (step("pipnet", progress=share)[2] for share in (0.05, 0.1))
    assert "classes" not in later
    assert_close(later["early_alignment"], 2 * early["early_alignment"])
    head, _, terms = step("pipnet")
    before = head.vote_scale * head.sheet.detach()
    head.after_step()
    assert "classes" in terms
    assert_close(head.vote_scale * head.sheet, before - 1e-3)


def test_protopformer_concentrates_only_after_a_tenth_of_its_training():
    assert step("protopformer", progress=0.09)[2].keys() == {"classes"}
    assert step("protopformer", progress=0.11)[2].keys() > {"classes"}


def test_the_deformable_last_layer_stays_fixed():
    job = Job(spec_of("deformable-protopnet", original=True))
    job.prepare()
    head = job.model.head.eval()
    before = head.votes.clone()
    head.fit_votes(job.examples)
    assert torch.equal(head.votes, before)
    assert (head.weights["cluster"], head.weights["separation"]) == (0.8, 0.08)


def test_cems_concept_loss_is_a_mean():
    head, _, terms = step("cem")
    assert head.weights["concepts"] == 5
    assert_close(12 * terms["concepts"], step("cem", original=False)[2]["concepts"])


def test_the_backbone_and_the_prototypes_have_their_own_rates():
    changes = {"backbone": {"finetune": "all"}, "train": {"lr": 1e-3, "backbone_pace": 0.1}}
    job = Job(spec_of("protopnet", prototype_pace=3).update(changes))
    optimiser = build_optimiser(job.model, job.spec.train)
    set_lr(optimiser, 5e-4)
    rates = {x: group["lr"] for group in optimiser.param_groups for x in group["params"]}
    assert rates[job.model.head.directions] == pytest.approx(1.5e-3)
    assert rates[next(job.model.backbone.parameters())] == pytest.approx(5e-5)
    with pytest.raises(InputError, match="no prototypes"):
        Job(spec_of("cbm", prototype_pace=3))
