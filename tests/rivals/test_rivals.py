"""Each rival's defining property, and all of them through the one loop."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import cctlib
from cctlib.errors import InputError
from cctlib.runs.scoring.votes import votes_of
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctlib.training.optimising import lr_factor
from cctpaper.rivals import botcl, dl2, protopformer
from cctpaper.rivals.catalog import RIVALS
from cctpaper.rivals.constraint import NestedRival, satisfied
from cctpaper.rivals.prototypes import PushedRival, best_match, nearest_costs
from cctpaper.wide_resnet import WideResNet

CLASS_OF = torch.arange(12) // 3
PUSHED = ["protopnet", "protopool", "deformable-protopnet"]


def spec_of(model, **changes):
    small = {
        "model": model,
        "backbone": {"pool": 4},
        "head": {"width": 16},
        "rival": {"per_class": 2, "units": 24},
        "train": {"epochs": 2, "keep": "last"},
    }
    if model == "pipnet":  # as the laptop recipes have it
        small["rival"]["weights"], small["head"]["vote_scale"] = {"alignment": 0.2}, 30
    return cctlib.recipe("cifar100").spec("ct", "smoke").update(small).update(changes)


def head_of(model, **changes):
    torch.manual_seed(0)
    head = RIVALS[model](spec_of(model, **changes), 8, 4, 12).eval()
    if isinstance(head, NestedRival):
        head.prepare(SimpleNamespace(class_of_concept=CLASS_OF))
    return head, torch.randn(32, 8), torch.randn(32, 5, 5, 8)


def trained(model, **changes):
    job = Job(spec_of(model, **changes))
    fit(job)
    return job


def test_every_name_has_a_head():
    assert len(RIVALS) == 11
    pushed = [name for name, kind in RIVALS.items() if issubclass(kind, PushedRival)]
    assert pushed == PUSHED


@pytest.mark.parametrize("model", RIVALS)
def test_it_learns_and_is_recorded_saved_and_audited(model, tmp_path):
    runner = cctlib.Runner(tmp_path)
    record = runner.run(spec_of(model, train={"epochs": 6}))
    assert record.metrics["accuracy"] > 40  # chance is 17
    saved, job = runner.model(record), Job(record.spec)
    output = saved(job.data.images[job.splits.test])
    agree = output.logits.argmax(1).numpy() == record.answers("prediction")
    assert agree.mean() > 0.95  # the record's features were rounded to 16 bits
    if isinstance(saved.network.head, NestedRival):
        assert "constraint_satisfied" in record.metrics
        return
    votes = votes_of(output)
    assert torch.equal(votes.predict(votes.gamma), output.logits.argmax(1))
    assert [*record.curves["top_k"].values()][-1] == pytest.approx(record.metrics["accuracy"])
    assert ("given_random" in record.curves) == (model in ("cbm", "cem"))
    assert cctlib.audit(saved).metrics["accuracy"] == pytest.approx(record.metrics["accuracy"])


@pytest.mark.parametrize("model", PUSHED)
def test_after_the_push_every_prototype_is_a_training_patch_of_its_class(model):
    job = trained(model)
    head, (images, patches) = job.model.head, job.model.head.sources.T
    assert torch.isin(images, job.splits.train).all()
    tokens = torch.cat([job.model.scaled(batch.inputs).patches for batch in job.in_order(images)])
    assert_close(head.embed(tokens).flatten(1, 2)[range(len(images)), patches], head.prototypes)
    owners = head.owners()
    assert owners[job.data.labels[images], range(len(images))][owners.any(0)].all()


def test_protopnets_last_layer_is_fixed_until_it_is_fitted_alone():
    job = Job(spec_of("protopnet"))
    head, start = job.model.head, job.model.head.votes.clone()
    assert start.unique().tolist() == [-0.5, 1]
    job.prepare()
    before = {name: weight.clone() for name, weight in head.named_parameters()}
    assert "votes" not in before
    head.eval().fit_votes(job.examples)
    assert not torch.equal(head.votes, start)
    assert_close(dict(head.named_parameters()), before)


def test_cluster_pulls_the_nearest_own_prototype_and_separation_pushes_the_nearest_other():
    cosines = torch.tensor([[0.1, 0.6, 0.9, 0.3]], requires_grad=True)
    sum(nearest_costs(cosines, torch.tensor([[True, True, False, False]])).values()).backward()
    assert cosines.grad.tolist() == [[0, -2, 2, 0]]


def test_matching_without_a_map_gives_the_maps_values_and_gradients():
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((6, 20, 4), (7, 4))]
    lean, dense = best_match(*inputs), (inputs[0] @ inputs[1].T).amax(1)
    assert_close(lean, dense)
    assert_close(*(torch.autograd.grad(each.square().sum(), inputs) for each in (lean, dense)))


def test_mixed_precision_leaves_the_distances_in_full_precision():
    job = Job(spec_of("protopnet"))
    tokens = job.model.eval().tokens(next(job.in_order(job.splits.test)).inputs)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = job.model(tokens).logits
    assert torch.equal(mixed, job.model(tokens).logits)


def test_protopools_classes_draw_ever_harder_from_one_pool():
    head, *_ = head_of("protopool", rival={"units": 5})
    assert len(head.prototypes) == 5
    assert head.owners().sum(0).max() > 1
    assert head.assignment().unique().tolist() == [0, 1]
    peaks = []
    for head.progress in (0, 1):
        draws = torch.stack([head.train().assignment() for _ in range(20)])
        assert draws.std(0).max() > 0
        peaks.append(draws.amax(-1).mean())
    assert peaks[0] < 0.65 < peaks[1]


def test_focal_similarity_is_nothing_for_what_is_everywhere():
    head, summary, patches = head_of("protopool")
    plain = patches[:, :1, :1].expand_as(patches)
    assert head(summary, plain).evidence.presence.abs().max() < 1e-5
    assert head(summary, patches).evidence.presence.min() > 0.01


def test_deformable_parts_follow_their_offsets_and_keep_their_length():
    head, _, patches = head_of("deformable-protopnet")
    rigid = head.embed(patches)
    own = F.normalize(head.add_on(patches), dim=-1)
    assert_close(rigid[:, 2, 2, :16], own[:, 1, 1] / 2)
    head.offsets.bias.data[0::2] = 1  # every part one patch to the right
    assert_close(head.embed(patches)[:, :, 1], rigid[:, :, 2])
    head.offsets.weight.data.normal_()
    assert_close(head.embed(patches).norm(dim=-1), torch.ones(32, 5, 5))


def test_deformable_offsets_are_learned_and_orthogonality_is_zero_only_when_it_holds():
    assert trained("deformable-protopnet").model.head.offsets.weight.abs().max() > 0
    head, *_ = head_of("deformable-protopnet")
    assert head.orthogonality() > 0.01
    head.directions.data = torch.eye(16)[:8].view(2, 4, 16).repeat(4, 1, 1)
    assert head.orthogonality() == 0


def test_protopformer_has_two_branches_and_ignores_the_background():
    head, summary, patches = head_of("protopformer")
    patches.requires_grad_(), summary.requires_grad_()
    local, whole = head(summary, patches).evidence.presence.chunk(2, 1)
    assert torch.autograd.grad(whole.sum(), summary, retain_graph=True)[0].abs().min() > 0
    read = torch.autograd.grad(local.sum(), patches)[0].flatten(1, 2).abs().sum(-1) > 0
    kept = torch.zeros(32, 25).scatter(1, head.foreground(summary, patches), 1).bool()
    assert kept.sum(1).unique().tolist() == [11]
    assert read.any() and not (read & ~kept).any()


def test_concentration_wants_narrow_maps_in_different_places():
    places = torch.tensor([[[0.0, 0], [0, 9]]])
    cost = {
        name: {k: float(x) for k, x in protopformer.concentration(maps[None], places).items()}
        for name, maps in {
            "good": torch.eye(2),
            "wide": torch.ones(2, 2),
            "together": torch.eye(2)[[0, 0]],
        }.items()
    }
    assert cost["good"] == {"spread": 0, "apart": 0}
    assert cost["wide"]["spread"] > 0
    assert cost["together"]["apart"] > 0 == cost["together"]["spread"]


def test_pipnets_sheet_is_sparse_and_never_negative():
    sheet = trained("pipnet", train={"epochs": 8}).model.head.sheet
    assert sheet.min() == 0
    assert (sheet == 0).float().mean() > 0.3


def test_pipnet_aligns_two_views_and_keeps_every_prototype_in_use():
    head, summary, patches = head_of("pipnet")
    output, labels = head.train()(summary, patches), torch.zeros(32, dtype=torch.long)
    assert not torch.equal(*output.inner["views"])
    one = torch.eye(24)

    def terms(second, found):
        output.inner.update(views=torch.stack([one, second]), found=found)
        return head.terms(output, labels, None)

    assert terms(one, one)["alignment"] == 0 < terms(one.roll(1, 0), one)["alignment"]
    assert terms(one, one)["tanh"] < 0.3 < terms(one, one[1:])["tanh"]
    head.progress = 0
    assert terms(one, one)["classes"] == 0


def test_botcl_decides_by_presence_alone_and_its_slots_compete():
    head, summary, patches = head_of("botcl")
    output = head(summary, patches)
    assert_close(output.logits, output.evidence.presence @ output.evidence.votes)
    assert 0 <= output.evidence.presence.min() <= output.evidence.presence.max() <= 1
    assert head.maps(summary, patches).sum(-1).max() <= 1


def test_botcls_losses_prefer_shared_codes_and_steady_distinct_concepts():
    labels, codes = torch.tensor([0, 0, 1, 1]), torch.eye(2)[[0, 0, 1, 1]]
    assert botcl.contrast(codes, labels) < botcl.contrast(codes[[0, 2, 1, 3]], labels)
    steady = torch.eye(2).expand(4, 2, 2)
    assert botcl.regularisers(codes, steady) == {"consistency": 0, "distinctness": 0}
    assert botcl.regularisers(codes, torch.ones(4, 2, 2))["distinctness"] > 0.99
    assert botcl.regularisers(codes, torch.randn(4, 2, 50))["consistency"] > 0.5


@pytest.mark.parametrize("scale", [0, 1, 300])
@pytest.mark.parametrize("model", ["multiplexnet", "hierarchical"])
def test_the_output_always_satisfies_the_constraint(model, scale):
    head, summary, _ = head_of(model)
    output = head(scale * summary)
    assert satisfied(output.concept_scores, output.logits.argmax(1), CLASS_OF).all()
    assert_close(output.concept_scores.sum(1), torch.ones(32))


def test_dl2_only_encourages_the_constraint_with_a_loss_that_is_zero_where_it_holds():
    head, summary, _ = head_of("dl2")
    output = head(40 * summary)
    holds = satisfied(output.concept_scores, output.logits.argmax(1), CLASS_OF)
    assert 0 < holds.sum() < len(holds)
    assert torch.equal(dl2.violation(output.logits.softmax(1)) == 0, holds)


@pytest.mark.parametrize(("model", "sealed"), [("cbm", True), ("cem", False)])
def test_given_its_concepts_a_bottleneck_no_longer_sees_the_image(model, sealed):
    head, summary, _ = head_of(model)
    for weight in head.parameters():
        weight.data.normal_()
    votes = votes_of(head(summary))
    given = votes.corrected(torch.eye(12)[:1], torch.tensor(True))
    assert (len(votes.predict(given).unique()) == 1) == sealed


def test_cem_blends_two_embeddings_by_the_concepts_probability():
    head, summary, _ = head_of("cem")
    contexts = head(summary).inner["contexts"]
    on, off, half = (head.classify(torch.full((32, 12), p), contexts) for p in (1.0, 0.0, 0.5))
    assert_close(on, head.out(contexts[..., :16].flatten(1)))
    assert_close(half, (on + off) / 2)


def test_the_wide_resnet_has_its_papers_size_and_schedule():
    with torch.device("meta"):
        network = WideResNet()
        assert network(torch.empty(2, 3, 32, 32)).patches.shape == (2, 8, 8, 640)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6, 1) == 36.5
    rates = [lr_factor(epoch, 0, 200, "steps") for epoch in (59, 60, 120, 160)]
    assert rates == pytest.approx([1, 0.2, 0.04, 0.008])


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("protopnet", {"train": {"keep": "best"}}, "ends with a push"),
        ("protopnet", {"rival": {"weights": {"clustre": 1}}}, "cluster, separation"),
        ("dl2", {"data": {"all_global": True}}, "one class only"),
    ],
)
def test_what_cannot_work_is_refused(model, changes, message):
    with pytest.raises(InputError, match=message):
        Job(spec_of(model, **changes)).prepare()
