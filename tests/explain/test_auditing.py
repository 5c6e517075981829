"""The audit as a call: on two heads wired by hand, and on trained models."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import cctlib
from cctlib.errors import InputError
from cctlib.training.batches import BatchIndices
from cctlib.training.job import Job
from cctpaper.datasets import catalog

CONCEPTS = torch.eye(4)[torch.arange(2000) % 4]
LABELS = torch.arange(2000) % 4 // 2
SUMMARY = torch.cat([CONCEPTS, torch.eye(2)[LABELS]], 1)  # the concept, then the class


@torch.no_grad()
def wired(sealed):
    """Both attend to the true concept, and in both every slot carries the image's class.

    The sealed head's concepts vote for their own class. The other's vote for what they carry.
    """
    head = cctlib.ConceptHead(6, 2, 4, slots="boqsa", steps=1, heads=1, sealed=sealed)
    stream, to_class = head.stream("global"), torch.diag(torch.tensor([0.0, 0, 0, 0, 1, 1]))
    for weight in head.parameters():
        weight.zero_()
    slots = stream.source
    slots.norm_inputs.weight.fill_(1)
    slots.value.weight.copy_(to_class)
    slots.gru.bias_ih[6:12] = -50  # keep nothing of the start
    slots.gru.weight_ih[12:] = torch.eye(6)
    slots.position[:, :4] = torch.eye(4)
    stream.key.weight.copy_(torch.eye(6) - to_class)
    stream.query.weight.copy_(30 * torch.eye(6))
    stream.out.bias[0] = 0.01  # ties go to class 0
    if sealed:
        stream.out.weight.copy_(torch.tensor([[1.0, 1, 0, 0], [0, 0, 1, 1]]))
    else:
        stream.value.weight.copy_(to_class)
        stream.out.weight[:, 4:] = torch.eye(2)
    return head


@pytest.mark.parametrize(
    ("metric", "sealed", "leaking"),
    [
        ("accuracy", 100, 100),
        ("concept_accuracy", 100, 100),
        ("uniform_attention_accuracy", 50, 100),
        ("swapped_attention_accuracy", 50, 100),
        ("mean_value_accuracy", 100, 50),
        ("follows_forced_concept", 100, 0),
        ("top_1_accuracy", 100, 100),
        ("given_accuracy", 100, 100),
        ("attention_entropy", 0, 0),
        ("class_consistency", 1 / 3, 1 / 3),
        ("concept_consistency", 1, 1),
    ],
)
def test_each_metric_on_a_head_that_cannot_leak_and_one_that_does(metric, sealed, leaking):
    for head, expected in ((wired(True), sealed), (wired(False), leaking)):
        found = (
            cctlib.audit_head(head, SUMMARY, LABELS, concepts=CONCEPTS).row("mine")[metric].item()
        )
        assert found == pytest.approx(expected, abs=3 if "swapped" in metric else 1e-3)
        assert head.training  # as it was


@pytest.mark.parametrize(("sealed", "before"), [(True, 0), (False, 100)])
def test_the_curves_when_every_concept_is_misread(sealed, before):
    misread = torch.cat([CONCEPTS.roll(2, 1), SUMMARY[:, 4:]], 1)
    found = cctlib.audit_head(wired(sealed), misread, LABELS, concepts=CONCEPTS)
    assert (found.metrics["concept_accuracy"], found.curves["top_k"][1]) == (0, before)
    assert found.curves["given_random"][4] == found.curves["given_uncertain"][4] == 100
    assert found.curves["delete_top"][1] == 50
    assert found.curves["delete_random"][1] == pytest.approx(0.75 * before + 12.5, abs=3)


def test_agreement_is_the_mean_over_pairs():
    half = torch.cat([CONCEPTS[:1000], CONCEPTS[1000:].roll(1, 1)])
    inputs = [SUMMARY, SUMMARY, torch.cat([half, SUMMARY[:, 4:]], 1)]
    audits = [cctlib.audit_head(wired(False), summary, LABELS) for summary in inputs]
    assert cctlib.agreement(audits) == pytest.approx(200 / 3)
    assert cctlib.agreement(audits, "prediction") == 100
    with pytest.raises(InputError, match="two or more"):
        cctlib.agreement(audits[:1])


@pytest.mark.parametrize(
    ("labels", "concepts"), [(LABELS[:9], None), (LABELS + 1, None), (LABELS, CONCEPTS[:, :3])]
)
def test_labels_that_do_not_fit(labels, concepts):
    with pytest.raises(InputError, match="shape"):
        cctlib.audit_head(wired(True), SUMMARY, labels, concepts=concepts)


def test_a_saved_models_audit_is_its_records(frozen_spec, tmp_path):
    runner = cctlib.Runner(tmp_path)
    record = runner.run(frozen_spec.update({"model": "cct-sealed"}))
    runner.model(record).save(tmp_path / "model.safetensors")
    found = cctlib.audit(tmp_path / "model.safetensors")
    assert "pointing" in found.metrics
    assert found.metrics == pytest.approx({m: record.metrics[m] for m in found.metrics}, rel=1e-5)
    assert found.curves["top_k"] == pytest.approx(record.curves["top_k"])
    assert cctlib.agreement([found, record]) == 100
    assert "with uniform attention" in repr(found)
    assert len(found.figure().axes) == 3

    model = runner.model(record)
    assert len(cctlib.audit(model, images=20).answers("prediction")) == 20
    assert model.votes("spatial").shape == (7, 6)
    renamed = replace(catalog.load("scenes"), class_names=tuple("abcdef"))
    with pytest.raises(InputError, match="not the model's"):
        cctlib.audit(model, renamed)


def test_the_untrained_control_keeps_its_first_weights(frozen_spec, tmp_path):
    spec, runner = frozen_spec.update({"train": {"epochs": 0}}), cctlib.Runner(tmp_path)
    record = runner.run(spec)
    assert (record.history, record.diverged) == ([], False)
    kept = runner.model(record).network.head.state_dict()
    torch.testing.assert_close(kept, Job(spec).model.head.state_dict())


def test_the_shuffled_control_moves_the_training_labels_alone(frozen_spec):
    job = Job(frozen_spec.update({"data": {"shuffle_concepts": True}}))
    train, data = job.splits.train, job.data
    batch = job.training_batches[BatchIndices(train)]
    assert torch.equal(batch.labels, data.labels[train])
    assert torch.equal(batch.targets["global"].sum(0), data.concepts[train].sum(0))
    assert (batch.targets["global"] == data.concepts[train]).all(1).float().mean() < 0.15
    assert (batch.targets["spatial"].amax(1) == data.parts.present[train]).all(1).sum() < 72
    held = job.splits.validation[:32]
    assert torch.equal(next(job.in_order(held)).targets["global"], data.concepts[held])


def test_all_global_moves_the_spatial_concepts_and_keeps_the_fingerprint(frozen_spec):
    job, data = Job(frozen_spec.update({"data": {"all_global": True}})), catalog.load("scenes")
    assert (len(job.names.global_concepts), job.names.spatial_concepts) == (19, ())
    assert torch.equal(job.data.concepts[:, 12:], data.parts.present)
    assert job.data.fingerprint == data.fingerprint
    with pytest.raises(InputError, match="all_global"):
        _ = catalog.load("digits").all_global


@pytest.mark.parametrize(("bypass", "leakage"), [(0, 0), (1, 100)])
def test_any_two_functions_are_audited_and_their_row_joins_the_results(bypass, leakage):
    """An MLP on top is no sum of votes. With the bypass, it ignores the concepts."""
    labels = torch.arange(300) % 3
    inputs = torch.eye(3)[labels]

    def classify(concepts, given):
        return (given if bypass else concepts).square().tanh()

    found = cctlib.audit_functions(lambda x: 0.9 * x, classify, inputs, labels, inputs)
    assert found.metrics["leakage"] == pytest.approx(leakage, abs=10)
    assert found.metrics["follows_forced_concept"] == 100 - leakage
    assert (found.curves["delete_top"][1] == 100) == bypass
    joined = pd.concat([cctlib.results().head(2), found.row("mine")])
    assert joined.loc["mine", ["model", "accuracy"]].tolist() == ["mine", 100]
