"""Kills, a full disk, races and changed inputs. Damaged files are tested beside their readers."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import cctlib
from cctlib.cli import main
from cctlib.errors import MissingWeightsError
from cctlib.files import cache_dir
from cctlib.training.job import Job
from cctpaper.datasets import catalog
from cctpaper.lab import Lab

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")
START = """
import os, signal, sys, cctlib
spec, runner = cctlib.Spec.model_validate_json(sys.argv[1]), cctlib.Runner(sys.argv[2])
"""
# Dies in the middle of a write to a file whose path has the given words, leaving half of it.
KILL = """
import pathlib
sync, left = os.fsync, int(sys.argv[4])
def dying(descriptor):
    global left
    size = os.fstat(descriptor)
    for file in pathlib.Path(sys.argv[2]).rglob("*"):
        if sys.argv[3] in str(file) and os.path.samestat(size, file.stat()):
            if not (left := left - 1):
                os.ftruncate(descriptor, size.st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)
    sync(descriptor)
os.fsync = dying
write = pathlib.Path.write_bytes
def writing(file, content):  # features have checksums, and are not synced
    write(file, content)
    with open(file, "r+b") as stream:
        dying(stream.fileno())
if sys.argv[3] == ".f16":
    pathlib.Path.write_bytes = writing
"""


def started(code, spec, *arguments):
    command = [sys.executable, "-c", START + code, spec.model_dump_json(), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def result(record):
    return record.weights, record.metrics, record.history


@pytest.fixture
def uninterrupted(frozen_spec, tmp_path_factory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CCT_CACHE", str(home := tmp_path_factory.mktemp("clean")))
        return result(cctlib.Runner(home).run(frozen_spec))


def test_after_kills_in_every_kind_of_write_the_rerun_gives_the_same(
    frozen_spec, tmp_path, uninterrupted
):
    runner = cctlib.Runner(tmp_path)
    for words, nth in {".f16": 20, "checkpoints": 2, "models": 1, "results": 1}.items():
        process = started(KILL + "runner.run(spec)", frozen_spec, tmp_path, words, nth)
        process.communicate()
        assert process.returncode == -signal.SIGKILL, words
        assert runner.find(frozen_spec) is None
    assert result(runner.run(frozen_spec)) == uninterrupted
    assert [*tmp_path.rglob("checkpoints/*")] == []
    assert sum(record.spec == frozen_spec for record in runner.records()) == 1


@pytest.mark.parametrize("features", ["cold", "cached"])
def test_a_full_disk_is_an_error_and_the_rerun_gives_the_same(
    frozen_spec, tmp_path, uninterrupted, features
):
    runner, limits = cctlib.Runner(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    if features == "cached":  # so that the checkpoint is what fails
        Job(frozen_spec).prepare()
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            runner.run(frozen_spec)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert [*tmp_path.rglob("*.partial")] == []
    assert result(runner.run(frozen_spec)) == uninterrupted


def test_the_command_names_a_full_disk_and_the_fix(tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert main(["run", "cifar100", "--profile", "smoke", "--out", str(tmp_path)]) == 2
    assert "CCT_CACHE" in (shown := capsys.readouterr().err)
    assert "No space left" in shown


def test_two_processes_that_ask_for_one_run_train_it_once(frozen_spec, tmp_path, uninterrupted):
    together = """
import pathlib, time
pathlib.Path(sys.argv[2], f"ready{os.getpid()}").touch()
while len([*pathlib.Path(sys.argv[2]).glob("ready*")]) < 2:
    time.sleep(0.01)
print(runner.run(spec).weights)
"""
    processes = [started(together, frozen_spec, tmp_path) for _ in range(2)]
    shown = [process.communicate(timeout=300)[0] for process in processes]
    assert sum("Training" in text for text in shown) == 1
    assert [text.split()[-1] for text in shown] == [uninterrupted[0]] * 2


def test_an_edited_recipe_is_never_served_the_old_record(tmp_path, monkeypatch):
    runner = cctlib.Runner(tmp_path, train=False)
    old = runner.run(cctlib.recipe("cifar100").spec("ct"))
    text = (cctlib.files.shipped_dir() / "notebooks/cctpaper/recipes/cifar100.yaml").read_text()
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes" / "cifar100.yaml").write_text(text.replace("epochs: 8", "epochs: 9"))
    old.save(tmp_path / "results" / "runs" / f"{old.spec.key}.json")
    monkeypatch.setenv("CCT_HOME", str(tmp_path))
    assert runner.find(cctlib.recipe("cifar100").spec("ct")) is None
    assert cctlib.runs.recipes.setting_of(old.spec) == "train.epochs=8"


def test_changed_pixels_are_never_served_old_features(frozen_spec):
    data = catalog.load("scenes")
    images = data.images.clone()
    images[700] = 255 - images[700]
    ids, found = torch.arange(690, 710), []
    for each in data, replace(data, images=images):
        cache = Job(frozen_spec, each).cache
        cache.fill(ids)
        found.append(cache.read(ids).patches)
    assert ids[(found[0] != found[1]).flatten(1).any(1)].tolist() == [700]
    assert len([*cache_dir().glob("features/*/*.f16")]) == 21


def test_one_damaged_head_does_not_hide_the_others(tmp_path, scratch_spec):
    runner = cctlib.Runner(tmp_path)
    record = runner.run(scratch_spec)
    (runner.results / "heads").mkdir()
    (runner.results / "heads" / "broken.safetensors").write_bytes(b"half")
    assert runner.model(record).spec == scratch_spec


def test_a_head_whose_tensors_are_damaged_gives_way_and_is_shipped_again(tmp_path, scratch_spec):
    lab = Lab(out=tmp_path)
    runner = lab.runner
    record = runner.run(scratch_spec)
    lab.keep_heads("mine", [record])
    file = runner.results / "heads" / "mine-cct-sa.safetensors"
    sound = file.read_bytes()
    file.write_bytes(sound[:-40] + b"x" * 40)
    assert runner.model(record).spec == scratch_spec
    lab.keep_heads("mine", [record])
    assert file.read_bytes() == sound
    file.write_bytes(sound[:-40] + b"x" * 40)
    shutil.rmtree(cache_dir() / "models")
    with pytest.raises(MissingWeightsError, match=r"mine-cct-sa\.safetensors is damaged"):
        runner.model(record)  # which is the error that leaves one picture as it was
