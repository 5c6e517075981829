"""DDP on two CPU processes, runs spread over devices, and the options for GPUs."""

import os
import runpy
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import cctlib
from cctlib.cli import main
from cctlib.errors import CCTError, CCTWarning, InputError
from cctlib.training import compiling, device
from cctlib.training.distributed import Ranks
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctpaper.benchmarks.measuring import peak_megabytes

WORKER = Path(__file__).with_name("two_ranks.py")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
RUN = ["-m", "cctlib", "run", "cifar100", "--profile", "smoke", "--seeds", "0", "--models"]
GPUS = torch.cuda.device_count()


def torchrun(*commands, **variables):
    """Starts a node for each (arguments, variables), and gives what each printed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={len(commands)}"]
    launch += [f"--nproc-per-node={2 // len(commands)}", "--master-addr=127.0.0.1"]
    nodes = [
        subprocess.Popen(
            [*launch, f"--master-port={port}", f"--node-rank={number}", *map(str, arguments)],
            env=os.environ | LOOPBACK | variables | own,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for number, (arguments, own) in enumerate(commands)
    ]
    try:
        shown = [node.communicate(timeout=300)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert not any(node.returncode for node in nodes), "\n".join(shown)
    return shown


def test_two_processes_give_one_processs_gradients_and_count_each_image_once(tmp_path):
    torchrun(([WORKER, tmp_path], {}))
    alone = runpy.run_path(WORKER)["gradients"](Ranks())
    assert [case["seen"] for case in alone.values()] == [11, 11, 1, 6]
    for rank in (0, 1):
        together = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(together, alone, rtol=1e-3, atol=1e-5)


def test_two_nodes_with_no_shared_disk_write_one_record(tmp_path):
    homes = [tmp_path / "first", tmp_path / "second"]
    models = ["cbm", "protopnet"]
    nodes = [([*RUN, *models, "--out", h], {"CCT_CACHE": str(h / "cache")}) for h in homes]
    shown = torchrun(*nodes)
    assert ["Training cbm" in text for text in shown] == [True, False]
    assert [len([*home.glob("results/runs/*")]) for home in homes] == [len(models), 0]
    for file in homes[0].glob("results/runs/*"):
        record = cctlib.Record.open(file)
        alone = cctlib.Runner(tmp_path / "alone").run(record.spec)
        assert (record.processes, alone.processes) == (2, 1)
        assert len(record.answers("prediction")) == record.data.test == alone.data.test
        assert record.history[0]["train_cross_entropy"] == pytest.approx(
            alone.history[0]["train_cross_entropy"], rel=1e-3
        )
        if record.spec.model == "cbm":
            assert record.history[0] == pytest.approx(alone.history[0], rel=1e-3)
            assert record.per_image == alone.per_image


def test_runs_spread_over_the_devices_and_one_failure_stops_none(
    tmp_path, scratch_spec, monkeypatch
):
    monkeypatch.setenv("CCT_DEVICE", "cpu,cpu")
    monkeypatch.setattr(cctlib.Runner, "_train", lambda *_: pytest.fail("trained here"))
    good, bad = scratch_spec, scratch_spec.update({"data": {"classes": 99}})
    runner = cctlib.Runner(tmp_path, fresh=True)
    with pytest.raises(CCTError, match=r"(?s)1 of 2 runs failed.*not 99"):
        runner.run_all([bad, good])
    assert runner.run(good).spec == good


def test_each_process_of_a_node_takes_its_own_gpu(monkeypatch):
    monkeypatch.delenv("CCT_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", (current := []).append)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [device.choose_device()] == current == [torch.device("cuda:1")]
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(InputError, match="nproc-per-node"):
        device.choose_device()


@pytest.mark.parametrize(("precision", "inside"), [("auto", "high"), ("fp32", "highest")])
def test_tf32_is_on_unless_refused_and_only_while_training(precision, inside):
    with device.matmul_precision(precision, torch.device("cuda")):
        assert torch.get_float32_matmul_precision() == inside
    assert torch.get_float32_matmul_precision() == "highest"


def test_recomputing_blocks_gives_the_same_weights_from_less_memory(frozen_spec, monkeypatch):
    deep = {"finetune": "all", "options": {"depth": 4}}
    spec = frozen_spec.update({"backbone": deep, "train": {"epochs": 1, "epoch_steps": 2}})
    peaks, states = [], []
    for value in ("0", "1"):
        monkeypatch.setenv("CCT_RECOMPUTE", value)
        job = Job(spec)
        peaks.append(peak_megabytes(lambda job=job: fit(job)))
        states.append(job.model.state_dict())
    torch.testing.assert_close(*states)
    assert peaks[1] < peaks[0]


def test_compiling_is_tried_and_a_machine_with_no_compiler_trains_on(frozen_spec, monkeypatch):
    plain, real, graphs = fit(Job(frozen_spec)).history, torch.compile, []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    def no_compiler(*_):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setenv("CCT_COMPILE", "1")
    monkeypatch.setattr(compiling, "can_compile", compiling.can_compile.__wrapped__)
    monkeypatch.setattr(torch, "compile", lambda work: real(work, backend=backend))
    assert fit(Job(frozen_spec)).history[-1] == pytest.approx(plain[-1], rel=1e-3)
    assert len(graphs) > 1
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda work: real(work, backend=no_compiler))
    with pytest.warns(CCTWarning, match="goes on without it"):
        assert fit(Job(frozen_spec)).history == plain


@pytest.mark.parametrize("recompute", ["0", "1"])
def test_like_blocks_are_compiled_once_and_only_for_training(frozen_spec, monkeypatch, recompute):
    deep = {"finetune": "all", "options": {"depth": 3}}
    spec = frozen_spec.update({"backbone": deep, "train": {"lr": 1e-3}})
    plain, graphs = fit(Job(spec)).history, []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setenv("CCT_COMPILE", "1")
    monkeypatch.setenv("CCT_RECOMPUTE", recompute)
    monkeypatch.setattr(compiling, "can_compile", lambda _: True)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    assert fit(Job(spec)).history[-1] == pytest.approx(plain[-1], rel=1e-3)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--models", "cct"], "Choose from: linear"),
        (["--setting", "shuffled", "--sweep", "x"], "not both"),
        (["--seeds", "-1"], "seed"),
    ],
)
def test_run_refuses_bad_options(capsys, words, message):
    assert main(["run", "cifar100", "--profile", "smoke", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.skipif(not GPUS, reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["tf32", "bf16", "fp16"])
@pytest.mark.parametrize("variable", ["", "CCT_COMPILE", "CCT_RECOMPUTE"])
def test_a_gpu_follows_the_cpu(frozen_spec, monkeypatch, precision, variable):
    whole = {"backbone": {"finetune": "all"}, "head": {"dropout": 0}, "train": {"lr": 1e-3}}
    spec = frozen_spec.update(whole)
    on_cpu = fit(Job(spec)).history[-1]["train_cross_entropy"]
    monkeypatch.setenv("CCT_DEVICE", "cuda")
    if variable:
        monkeypatch.setenv(variable, "1")
    on_gpu = fit(Job(spec.update({"train": {"precision": precision}}))).history[-1]
    assert on_gpu["train_cross_entropy"] == pytest.approx(on_cpu, rel=0.05)


@pytest.mark.gpu
@pytest.mark.skipif(not GPUS, reason="needs a CUDA GPU")
def test_the_vit_large_recipe_fits_a_12_gb_card(monkeypatch):
    from cctpaper.benchmarks.steps import training_step

    monkeypatch.setenv("CCT_DEVICE", "cuda")
    cub = cctlib.recipe("cub")
    torch.cuda.empty_cache(), torch.cuda.reset_peak_memory_stats()
    step = training_step(cub.spec("cct-boqsa", "paper"), cub.task)
    step(), step()
    assert torch.cuda.max_memory_reserved() < 11e9


@pytest.mark.gpu
@pytest.mark.skipif(GPUS < 2, reason="needs two CUDA GPUs")
def test_two_gpus_write_one_record(tmp_path):
    torchrun(([*RUN, "cct-sa", "--out", tmp_path], {}), CCT_DEVICE="")
    (file,) = tmp_path.glob("results/runs/*")
    record = cctlib.Record.open(file)
    assert (record.processes, record.device[:4]) == (2, "cuda")
