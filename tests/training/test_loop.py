import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from cctlib.data.splits import Splits
from cctlib.errors import CCTWarning, InputError
from cctlib.training import loop
from cctlib.training.batches import BatchIndices, epoch_indices
from cctlib.training.device import choose_device, choose_dtype
from cctlib.training.evaluate import evaluate
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctlib.training.optimising import lr_factor
from cctpaper.datasets import catalog

CPU = torch.device("cpu")
AUGMENTED = {"data": {"augment": "flip-rotate"}, "backbone": {"finetune": "all"}}


def trained(spec, checkpoint=None):
    job = Job(spec)
    return fit(job, checkpoint).history, job.model.state_dict()


def same(first, second):
    return first[0] == second[0] and all(torch.equal(t, second[1][n]) for n, t in first[1].items())


def test_the_seed_alone_decides_the_numbers(frozen_spec):
    spec = frozen_spec.update(AUGMENTED | {"model": "cct-sa"})
    first = trained(spec)
    torch.manual_seed(123)
    state = torch.get_rng_state()
    assert same(first, trained(spec))
    assert torch.equal(state, torch.get_rng_state())
    assert not same(first, trained(spec.update({"seed": 1})))


@pytest.mark.parametrize(
    ("finetune", "moved"),
    [
        ("none", set()),
        (1, {"blocks.1", "norm"}),
        ("all", {"blocks.0", "blocks.1", "norm", "patch"}),
    ],
)
def test_only_the_chosen_weights_move(frozen_spec, finetune, moved):
    spec = frozen_spec.update({"backbone": {"finetune": finetune, "options": {"depth": 2}}})
    before, after = Job(spec).model.state_dict(), trained(spec)[1]
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    parts = ("blocks.0", "blocks.1", "norm", "patch")
    assert {p for p in parts if any(f"network.{p}" in name for name in changed)} == moved
    assert "head.streams.spatial.source.position" in changed


def test_accumulation_gives_the_whole_batchs_gradient(frozen_spec):
    """Also when the parts are uneven and some have no annotations."""
    data = catalog.load("scenes")
    concepts, points = data.concepts.clone(), data.parts.points.clone()
    concepts[:5], points[4:9] = torch.nan, torch.nan
    data = replace(data, concepts=concepts, parts=replace(data.parts, points=points))
    gradients = []
    for parts in (1, 3):
        train = {"epochs": 1, "epoch_steps": None, "batch": 12, "accumulate": parts}
        spec = frozen_spec.update({"head": {"dropout": 0}, "train": train})
        job = Job(spec, data, splits=Splits(*[torch.arange(11)] * 3))
        fit(job)  # one step, whose gradients stay
        gradients.append([w.grad for w in job.model.parameters() if w.grad is not None])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_full_precision(frozen_spec, precision):
    spec = frozen_spec.update({"train": {"lr": 1e-3}})
    full, mixed = (
        trained(spec.update({"train": {"precision": each}}))[0][-1] for each in ("fp32", precision)
    )
    assert mixed != full
    assert mixed["train_cross_entropy"] == pytest.approx(full["train_cross_entropy"], rel=0.05)


def test_warm_up_then_cosine(scratch_spec, monkeypatch):
    rates, step = [], torch.optim.AdamW.step
    monkeypatch.setattr(
        torch.optim.AdamW,
        "step",
        lambda self: rates.append(self.param_groups[0]["lr"]) or step(self),
    )
    trained(scratch_spec.update({"train": {"epoch_steps": 2, "lr": 0.01}}))
    assert rates == pytest.approx([0.005, 0.01, 0.01, 0.008536, 0.005, 0.001464], abs=1e-6)
    assert lr_factor(0, 0, 10) == lr_factor(9, 10, 10) == 1


def test_the_best_epoch_is_kept_not_the_last(scratch_spec, monkeypatch):
    penalties = iter([5, 0, 5, 0])

    def rigged(model, batches, ranks):
        scores = evaluate(model, batches)
        return scores | {"cross_entropy": scores["cross_entropy"] + next(penalties)}

    monkeypatch.setattr(loop, "evaluate", rigged)
    job = Job(scratch_spec.update({"evaluate": "validation"}))
    result = fit(job)
    scores = evaluate(job.model, job.in_order(job.splits.validation))
    assert result.kept_epoch == 2
    assert result.last_epoch["cross_entropy"] + 5 == result.history[2]["validation_cross_entropy"]
    assert scores["cross_entropy"] == result.history[1]["validation_cross_entropy"]


def test_the_last_epoch_is_kept_on_request(scratch_spec, monkeypatch):
    penalties = iter([0, 5, 10])
    monkeypatch.setattr(
        loop, "evaluate", lambda *a: evaluate(*a) | {"cross_entropy": next(penalties)}
    )
    job = Job(scratch_spec.update({"train": {"keep": "last"}}))
    result = fit(job)
    scores = evaluate(job.model, job.in_order(job.splits.validation))
    assert result.kept_epoch == 3
    assert scores["explanation_loss"] == result.history[2]["validation_explanation_loss"]


KILLED = """
import os, signal, sys, pathlib
from cctlib import Spec
from cctlib.training import loop
calls, loss = [], loop.training_loss
def dying(*arguments):
    calls.append(loss(*arguments))
    if len(calls) == 8:  # midway through the second epoch
        os.kill(os.getpid(), signal.SIGKILL)
    return calls[-1]
loop.training_loss = dying
loop.fit(loop.Job(Spec.model_validate_json(sys.argv[1])), pathlib.Path(sys.argv[2]))
"""


def test_a_killed_run_resumes_to_the_same_result(scratch_spec, tmp_path, capsys):
    spec, checkpoint = scratch_spec.update({"data": AUGMENTED["data"]}), tmp_path / "run.pt"
    done = subprocess.run([sys.executable, "-c", KILLED, spec.model_dump_json(), checkpoint])
    assert done.returncode == -signal.SIGKILL
    assert same(trained(spec, checkpoint), trained(spec))
    assert "Resuming after epoch 1" in capsys.readouterr().out


def test_a_run_killed_within_an_epoch_loses_one_step(scratch_spec, tmp_path, capsys):
    spec, checkpoint = scratch_spec.update({"data": AUGMENTED["data"]}), tmp_path / "run.pt"
    eager = "from cctlib.training import checkpoint; checkpoint.INTERVAL = 0"
    command = [sys.executable, "-c", eager + KILLED, spec.model_dump_json(), checkpoint]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert same(trained(spec, checkpoint), trained(spec))
    assert "Resuming after epoch 1 and 2 steps" in capsys.readouterr().out


def test_a_damaged_checkpoint_starts_again(scratch_spec, tmp_path):
    checkpoint = tmp_path / "run.pt"
    first = trained(scratch_spec, checkpoint)
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    with pytest.warns(CCTWarning, match="damaged"):
        assert same(first, trained(scratch_spec, checkpoint))


def test_an_epoch_is_one_pass_or_a_fixed_number_of_steps(scratch_spec):
    ids = torch.arange(10, 60)
    budget = [
        order.ids
        for epoch in range(5)
        for order in epoch_indices(ids, scratch_spec.train, 0, epoch)
    ]
    assert [len(batch) for batch in budget] == [32] * 25
    by_pass = scratch_spec.update({"train": {"epoch_steps": None}}).train
    passes = [
        torch.cat([order.ids for order in epoch_indices(ids, by_pass, 0, n)]) for n in range(16)
    ]
    assert all(torch.equal(each.sort().values, ids) for each in passes)
    assert not torch.equal(passes[0], passes[1])
    assert torch.equal(torch.cat(budget), torch.cat(passes))


@pytest.mark.filterwarnings("ignore:.*(pin_memory|fork|worker)")
def test_a_gpus_loader_workers_give_the_same_batches(frozen_spec):
    batches = Job(frozen_spec.update(AUGMENTED)).training_batches
    orders = [BatchIndices(torch.arange(4), seed) for seed in range(3)]
    direct, loaded = (
        [batch.to(CPU) for batch in batches.serve(orders, torch.device(name))]
        for name in ("cpu", "cuda")
    )
    torch.testing.assert_close(direct, loaded)
    assert not torch.equal(direct[0].inputs, direct[1].inputs)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_device_is_chosen_in_order(monkeypatch, cuda, mps, expected):
    monkeypatch.delenv("CCT_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device().type == expected
    assert choose_dtype("auto", choose_device()) == (torch.float16 if cuda else torch.float32)


def test_a_device_that_is_not_there(monkeypatch):
    monkeypatch.setenv("CCT_DEVICE", "gpu")
    with pytest.raises(InputError, match="CCT_DEVICE"):
        choose_device()


@pytest.mark.gpu
@pytest.mark.skipif(
    not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="needs a GPU"
)
@pytest.mark.parametrize("changes", [{}, AUGMENTED])
def test_training_on_a_gpu(frozen_spec, monkeypatch, changes):
    monkeypatch.delenv("CCT_DEVICE")
    job = Job(frozen_spec.update(changes))
    assert job.device.type != "cpu"
    assert len(fit(job).history) == 2


def test_a_share_of_the_training_images_keeps_its_concept_labels(frozen_spec):
    kept = []
    for share in (0.1, 0.5):
        job = Job(frozen_spec.update({"data": {"labelled": share}}))
        job.prepare()
        targets = job.training_batches[BatchIndices(job.splits.train)].targets
        kept.append(targets["global"].nansum(1) > 0)
        assert torch.equal(targets["spatial"].nansum((1, 2)) > 0, kept[-1])
        assert not next(job.in_order(job.splits.validation)).targets["global"].isnan().any()
    assert [int(flags.sum()) for flags in kept] == [48, 240]
    assert kept[1][kept[0]].all()
    assert not job.data.concepts.isnan().any()
