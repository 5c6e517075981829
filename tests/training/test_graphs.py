"""`CCT_GRAPH`: a replayed step trains as an ordinary one does."""

import pytest
import torch

import cctlib
from cctlib.errors import CCTWarning
from cctlib.training import checkpoint, loop
from cctlib.training.job import Job
from cctlib.training.loop import fit

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

# Four epochs of three whole batches and a short one. Each shape has two ordinary passes first.
UNEVEN = {
    "data": {"train_size": 100},
    "train": {"epochs": 4, "epoch_steps": None, "batch": 32, "lr": 1e-3, "precision": "fp32"},
}
REPLAYS = 4 * 4 - 2 * 2
WHOLE = {"backbone": {"finetune": "all"}, "data": {"augment": "flip-rotate"}}


@pytest.fixture
def replays(monkeypatch):
    """Trains on the GPU, and lists the graphs that are replayed."""
    monkeypatch.setenv("CCT_DEVICE", "cuda")
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: graphs.append(g) or replay(g))
    return graphs


def assert_a_graph_changes_nothing(spec, replays, monkeypatch, rel=1e-3):
    ordinary = fit(Job(spec)).history
    assert not replays
    monkeypatch.setenv("CCT_GRAPH", "1")
    graphed = fit(Job(spec)).history
    assert (len(replays), len(set(replays))) == (REPLAYS, 2)
    assert graphed == [pytest.approx(row, rel=rel) for row in ordinary]


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("changes", [{}, WHOLE, {"data": {"labelled": 0.5}}])
@pytest.mark.parametrize(
    "model", ["linear", "ct", "cct-sa", "cct-isa", "cct-sealed", "cct-interchange", "no-slots"]
)
def test_a_graph_gives_the_ordinary_curves(frozen_spec, replays, monkeypatch, model, changes):
    """With dropout and SA's noise, which each replay must draw anew."""
    spec = frozen_spec.update(UNEVEN).update(changes).update({"model": model})
    assert_a_graph_changes_nothing(spec, replays, monkeypatch)


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("compiled", ["0", "1"])
def test_a_graph_in_mixed_precision(scratch_spec, replays, monkeypatch, precision, compiled):
    monkeypatch.setenv("CCT_COMPILE", compiled)
    spec = scratch_spec.update(UNEVEN).update({"train": {"precision": precision}})
    assert_a_graph_changes_nothing(spec, replays, monkeypatch, rel=1e-2)


@pytest.mark.gpu
@needs_cuda
def test_a_graph_moves_batch_norms_once_a_step(replays, monkeypatch):
    spec = cctlib.recipe("cifar100").spec("linear", "smoke", setting="wide-resnet")
    spec = spec.update(UNEVEN).update({"train": {"optimiser": "sgd"}})
    assert_a_graph_changes_nothing(spec, replays, monkeypatch)


@pytest.mark.gpu
@needs_cuda
def test_a_graphed_run_resumes_within_an_epoch(scratch_spec, replays, monkeypatch, tmp_path):
    monkeypatch.setenv("CCT_GRAPH", "1")
    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    spec = scratch_spec.update(UNEVEN)
    whole = fit(Job(spec)).history

    def stopping(step, *others):
        if step == 6:
            raise KeyboardInterrupt
        return lr_factor(step, *others)

    lr_factor = loop.lr_factor
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "lr_factor", stopping)
        fit(Job(spec), tmp_path / "run.pt")
    resumed = fit(Job(spec), tmp_path / "run.pt").history
    assert resumed == [pytest.approx(row, rel=1e-3) for row in whole]


@pytest.mark.parametrize(
    ("changes", "obstacle"),
    [
        ({}, "no CUDA device"),
        ({"model": "cem"}, "another head"),
        ({"train": {"accumulate": 2}}, "train.accumulate"),
    ],
)
def test_where_a_graph_is_unsound_training_goes_on(frozen_spec, monkeypatch, changes, obstacle):
    spec = frozen_spec.update(changes)
    ordinary = fit(Job(spec)).history
    monkeypatch.setenv("CCT_GRAPH", "1")
    with pytest.warns(CCTWarning, match=f"CCT_GRAPH does not work with {obstacle}"):
        assert fit(Job(spec)).history == ordinary
