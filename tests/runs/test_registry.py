"""A researcher's own head and loss, beside ours."""

import pytest
import torch
from torch import nn

import cctlib
from cctlib import registry
from cctlib.errors import InputError
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctpaper.rivals.catalog import RIVALS


class Bottleneck(nn.Module):
    needs_patches = False

    def __init__(self, spec, sizes):
        super().__init__()
        self.detect = nn.Linear(sizes.dim, sizes.global_concepts)
        self.votes = nn.Parameter(torch.zeros(sizes.global_concepts, sizes.classes))

    def forward(self, summary, patches):
        return cctlib.Evidence(self.detect(summary).softmax(1), 10 * self.votes)


class Plain(nn.Linear):
    def __init__(self, spec, sizes):
        super().__init__(sizes.dim, sizes.classes)

    def forward(self, summary, patches):
        return super().forward(patches.mean((1, 2)))


def mine(**train):
    return cctlib.recipe("cifar100").spec("mine", "smoke").update({"train": train})


def test_every_model_of_ours_is_in_the_registry():
    names = {
        "linear",
        "ct",
        "cct-sa",
        "cct-isa",
        "cct-boqsa",
        "cct-sealed",
        "cct-grounded",
        "cct-interchange",
        "no-slots",
        *RIVALS,
    }
    assert len(names) == 20
    assert registry.HEADS.keys() == names


def test_a_head_is_trained_audited_saved_and_framed(tmp_path):
    cctlib.register_head("mine", Bottleneck)
    runner = cctlib.Runner(tmp_path)
    record = runner.run(mine(epochs=6))
    assert record.metrics["accuracy"] > 2 * 100 / record.data.classes
    assert record.metrics["uniform_attention_accuracy"] < record.metrics["accuracy"] / 2
    untaught = runner.run(mine(epochs=6, explanation=0)).metrics["concept_accuracy"]
    assert record.metrics["concept_accuracy"] > untaught + 10
    model = runner.model(record)
    assert cctlib.audit(model).metrics["accuracy"] == pytest.approx(record.metrics["accuracy"])
    summary = torch.randn(4, model.network.backbone.dim)
    labels = model.network.head(summary, None).logits.argmax(1)
    assert cctlib.audit_head(model.network.head, summary, labels).metrics["accuracy"] == 100
    model.save(tmp_path / "m")
    known = cctlib.results(tmp_path).loc[[record.spec.key]]

    del registry.HEADS["mine"]
    unknown = cctlib.results(tmp_path).loc[[record.spec.key]]
    assert unknown.equals(known)
    assert unknown[["model", "accuracy"]].to_numpy().tolist() == [
        ["mine", record.metrics["accuracy"]]
    ]
    assert runner.run(record.spec) == record
    with pytest.raises(InputError, match="register_head first"):
        cctlib.load(tmp_path / "m")


def test_an_edited_head_is_never_served_the_old_record(tmp_path):
    runner = cctlib.Runner(tmp_path)
    cctlib.register_head("mine")(Bottleneck)
    first = runner.run(mine(epochs=1))
    cctlib.register_head("mine", Bottleneck)
    assert runner.run(mine(epochs=1)) == first
    cctlib.register_head("mine", Plain)
    assert "uniform_attention_accuracy" in first.metrics.keys() - runner.run(mine(epochs=1)).metrics


@pytest.mark.parametrize("model", ["cct-sa", "linear", "cbm"])
def test_a_loss_term_joins_any_models_loss(model):
    cctlib.register_loss(
        "first", lambda output, labels, targets: -output.logits.log_softmax(1)[:, 0].mean()
    )
    spec = cctlib.recipe("cifar100").spec(model, "smoke").update({"train": {"epochs": 2}})
    shares = []
    for weight in (0, 100):
        job = Job(spec.update({"train": {"losses": {"first": weight}}}))
        fit(job)
        batch = next(job.in_order(job.evaluated))
        shares.append(job.model(batch.inputs).logits.softmax(1)[:, 0].mean())
    assert shares[1] > 1.2 * shares[0]


def registered(build):
    cctlib.register_head("mine", build)
    return fit(Job(mine(epochs=1)))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: cctlib.register_head("ct", Plain), "cctlib's own"),
        (lambda: cctlib.register_head("../My head", Plain), "lower-case"),
        (lambda: cctlib.register_head("mine", lambda spec: None), r"takes \(spec, sizes\)"),
        (lambda: cctlib.register_loss("mine", 3), "takes"),
        (lambda: registered(lambda spec, sizes: None), "torch.nn.Module"),
        (
            lambda: registered(lambda spec, sizes: nn.Linear(sizes.dim, 6)),
            r"forward\(self, summary",
        ),
        (lambda: cctlib.recipe("cub").spec("mine"), "no model 'mine'. Choose from"),
        (
            lambda: Job(cctlib.recipe("mnist").spec("ct", "smoke").update({"model": "x"})),
            "no model",
        ),
        (
            lambda: Job(cctlib.recipe("digits").spec("ct").update({"train": {"losses": {"x": 1}}})),
            "register_loss first",
        ),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
