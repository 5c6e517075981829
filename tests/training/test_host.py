"""A step must not wait for the host, and a run needs few libraries."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import cctlib
from cctlib import recipe
from cctlib.errors import InputError
from cctlib.files import PACKAGE
from cctlib.training import device, job
from cctlib.training.batches import BatchIndices, workers
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctpaper.datasets import catalog

CPU = torch.device("cpu")
ABSENT = "bs4 pooch platformdirs matplotlib seaborn IPython ipywidgets papermill nbformat"
ABSENT += " openpyxl pillow_avif pillow_heif"
PLAIN = f"""
import importlib.metadata, runpy, sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
found = importlib.metadata.Distribution.from_name
importlib.metadata.Distribution.from_name = lambda name: found(name.replace("cctlib", "absent"))
runpy.run_module("cctlib", run_name="__main__")
"""


@pytest.mark.parametrize("model", ["linear", "ct", "cct-sa", "cct-boqsa", "cct-sealed"])
@pytest.mark.parametrize("augment", ["resized-crop", "flip-rotate-reflect"])
def test_a_step_never_reads_a_value_from_the_device(model, augment, monkeypatch):
    """The meta device has no values, so whatever would wait for a GPU's raises there."""
    spec = recipe("cifar100").spec(model, "smoke", setting="short")
    streams = "global" if augment == "resized-crop" else "both"
    ours = {"given": 0.1, "concise": 2, "location": 1, "accumulate": 2, "batch": 4}
    ours |= {"interchange": 1, "optimiser": "sgd"}
    run = Job(
        spec.update({"data": {"augment": augment}, "head": {"streams": streams}, "train": ours})
    )
    batch = run.training_batches.load_on_cpu(BatchIndices(torch.arange(4)))
    assert batch.inputs.images.dtype == torch.uint8
    run.device = torch.device("meta")
    network = run.model.to("meta")
    monkeypatch.setattr(run, "weights", dict)
    with pytest.raises(RuntimeError) as raised:
        fit(run)
    assert "means" in [frame.name for frame in raised.traceback]  # so the epoch's steps are over
    assert next(network.backbone.parameters()).grad.is_meta


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_workers_outlive_the_epoch_and_change_no_batch(frozen_spec, monkeypatch):
    spec = frozen_spec.update({"data": {"augment": "flip-rotate-reflect"}})
    batches = Job(spec).training_batches
    monkeypatch.setenv("CCT_WORKERS", "1")
    processes, state = set(), torch.get_rng_state()
    for epoch in range(2):
        orders = [BatchIndices(torch.arange(3) + epoch, seed) for seed in range(2)]
        served = batches.serve(orders, CPU)
        processes |= {worker.pid for worker in served._workers}
        made = [batch.to(CPU) for batch in served]
        torch.testing.assert_close(made, [batches[order].to(CPU) for order in orders])
    assert len(processes) == 1
    assert torch.equal(state, torch.get_rng_state())


def test_the_number_of_workers(monkeypatch):
    gpu = torch.device("cuda")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    assert (workers(gpu), workers(gpu, busy=False), workers(CPU)) == (11, 0, 0)
    monkeypatch.setenv("CCT_WORKERS", "40")
    assert workers(gpu) == 40
    monkeypatch.setenv("CCT_WORKERS", "many")
    with pytest.raises(InputError, match="CCT_WORKERS"):
        workers(gpu)


@pytest.mark.parametrize(
    ("native", "backbone", "expected"),
    [
        (True, {"finetune": "all", "options": {"embed_dim": 192}}, torch.bfloat16),
        (True, {"finetune": "all", "options": {"embed_dim": 128, "num_heads": 2}}, torch.bfloat16),
        (False, {"finetune": "all", "options": {"embed_dim": 192}}, torch.float32),
        (True, {"finetune": "all"}, torch.float32),
        (True, {"options": {"embed_dim": 192}}, torch.float32),
    ],
)
def test_a_cpu_takes_bf16_only_where_it_gains(frozen_spec, monkeypatch, native, backbone, expected):
    monkeypatch.setattr(device, "gains_from_bf16", lambda _: native)
    assert Job(frozen_spec.update({"backbone": backbone}), catalog.load("scenes")).dtype == expected


@pytest.mark.parametrize("recompute", [False, True])
def test_a_cpus_bf16_step_avoids_the_fused_attention_and_follows_fp32(recompute, monkeypatch):
    monkeypatch.setenv("CCT_RECOMPUTE", str(recompute))
    spec = recipe("cifar100").spec("linear", "smoke", setting="short")
    gradients, fused = [], []
    for precision in "bf16", "fp32":
        run = Job(spec.update({"train": {"precision": precision, "epoch_steps": 1, "batch": 8}}))
        with torch.profiler.profile() as seen:
            fit(run)  # one step, whose gradients stay
        fused.append(any("flash_attention_for_cpu_backward" in x.name for x in seen.events()))
        gradients.append(run.model.backbone.network.blocks[0].attn.qkv.weight.grad)
    assert fused == [False, True]
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[1].norm()
    assert not torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()


def test_the_estimate_leaves_out_the_first_pass(monkeypatch):
    clock, seen = [0.0], set()

    def work(count):
        clock[0] += 0.01 * count + (0 if count in seen else 5)
        seen.add(count)
        return torch.ones(count)

    monkeypatch.setattr(job.time, "perf_counter", lambda: clock[0])
    assert job._seconds(work, 16) == pytest.approx(0.01)


def test_a_plain_checkout_trains_a_recipe_given_by_its_path(tmp_path):
    for name in ("cctlib", "cctapp", "notebooks/cctpaper"):
        shutil.copytree(PACKAGE.parent / name, tmp_path / name)
    shutil.copy(PACKAGE.parent / "pyproject.toml", tmp_path)
    recipe = tmp_path / "notebooks/cctpaper/recipes/cifar100.yaml"
    file = shutil.copy(recipe, tmp_path / "my recipe.yml")
    words = ["run", file, "--profile", "smoke", "--setting", "short", "--models", "cct-sa"]
    subprocess.run([sys.executable, "-c", PLAIN, *words], cwd=tmp_path, check=True)
    (record,) = tmp_path.glob("build/smoke/results/runs/*.json")
    assert json.loads(record.read_text())["versions"]["cctlib"] == cctlib.__version__
    assert len([*tmp_path.glob("cache/models/*.safetensors")]) == 1
