"""`make gpu`, on a CPU at smoke."""

import os
import subprocess

import torch

import cctlib
from cctlib.cli import main
from cctlib.files import PACKAGE
from cctpaper import gpu
from cctpaper.lab import Lab


def test_make_gpu_stops_in_time_goes_on_and_fills_the_tables(tmp_path, monkeypatch, capsys):
    out = tmp_path / "out"
    words = ["-o", ".venv/.ready", "gpu", "PROFILE=smoke", "HOURS=0.0002", f"OUT={out}"]
    done = subprocess.run(["make", *words], cwd=PACKAGE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "deselected" in done.stdout
    assert "Stopped" in done.stdout

    monkeypatch.setattr(gpu, "STAGES", gpu.STAGES[:3])
    options = ["--profile", "smoke", "--out", str(out)]
    assert main(options, gpu.command) == 0
    assert (out / "results" / "benchmarks" / "step-smoke.json").exists()
    files = {file: file.stat().st_mtime_ns for file in out.rglob("*.json")}
    capsys.readouterr()
    assert main(options, gpu.command) == 0
    lab = Lab(profile="smoke", out=out)
    assert len(lab.frame("cifar100", models=gpu.PUBLISHED)) == 6
    assert "Training" not in capsys.readouterr().out
    assert files == {file: file.stat().st_mtime_ns for file in out.rglob("*.json")}


def test_the_stages_hold_every_published_run_and_start_with_the_cheapest():
    specs = [spec for stage in gpu.STAGES for spec in gpu.specs_of(stage, "paper")]
    for name in ("mnist", "cifar100", "cub", "imagenet"):
        assert all(spec in specs for spec in cctlib.recipe(name).specs("paper"))
    assert all([*gpu.specs_of(stage, "paper")] for stage in gpu.STAGES)
    assert [(spec.data.name, spec.seed) for spec in specs[:3]] == [("mnist", n) for n in (0, 0, 1)]


def test_missing_data_is_passed_over_in_words(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "ON_A_GPU", {})
    assert gpu.work(cctlib.Runner(tmp_path), "paper") == []
    assert "Passing over cub transformer: cub is not in" in capsys.readouterr().out


def test_the_papers_recipes_are_refused_with_no_gpu(capsys):
    assert main([], gpu.command) == 2
    assert "finds no GPU" in capsys.readouterr().err
    assert main(["--hours", "0"], gpu.command) == 2
    assert "--hours" in capsys.readouterr().err


def test_a_run_that_is_out_of_memory_is_recomputed_or_passed_over(tmp_path, monkeypatch):
    runner = cctlib.Runner(tmp_path)
    done = []

    def run(spec):
        if spec.model == "linear" or (spec.model == "ct" and os.getenv("CCT_RECOMPUTE") != "1"):
            raise torch.OutOfMemoryError
        done.append(spec.model)

    monkeypatch.setattr(runner, "run", run)
    monkeypatch.setattr(gpu, "STAGES", [gpu.Stage("cifar100", models=gpu.PUBLISHED)])
    monkeypatch.setattr(gpu, "find_benchmark", lambda *_: True)
    failures = gpu.work(runner, "smoke")
    assert {*done} == {"ct", "cct-sa"}
    assert failures and all("linear" in line and "memory" in line for line in failures)
