"""The wheel, used outside the checkout, and the folder that `cctlib init` makes."""

import json
import os
import subprocess
import sys

import pytest

import cctlib
from cctlib.cli import main
from cctlib.data.scenes import write_example
from cctlib.files import PACKAGE, project_dir
from cctlib.runs.recipe import setting_of


def test_the_wheel_works_outside_the_checkout(tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, PACKAGE.parent], check=True)
    installed = sorted(site.rglob("*"))
    work.mkdir()

    def python(*arguments, cwd=work):
        path = os.pathsep.join([str(site), str(PACKAGE.parent / "tests" / "startup")])
        variables = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=cwd, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert python("-c", "import cctlib; print(cctlib.__file__)").startswith(str(site))
    python("-m", "cctlib", "init", "mine")
    table = "results/tables/cifar100_accuracy.md"
    (work / "mine" / table).unlink()
    for where, out in {work / "mine" / "notebooks": "mine", work: "cctlib-output"}.items():
        assert "Trained:\n  nothing" in python("-m", "cctlib", "reproduce", "cifar100", cwd=where)
        assert (work / out / table).read_bytes() == (project_dir() / table).read_bytes()

    folder = write_example(tmp_path / "example")[0]
    photo = min(folder.rglob("*.png"))
    python("-m", "cctlib", "train", folder, "--out", "m", "--profile", "smoke", "--epochs", "1")
    for model in ("m", "scenes"):
        (shown,) = json.loads(python("-m", "cctlib", "explain", model, photo, "--json"))
        assert (folder / shown["prediction"]).is_dir()
    assert sorted(site.rglob("*")) == installed


def test_init_replaces_nothing_and_its_recipes_take_over(tmp_path, monkeypatch, capsys):
    home = tmp_path / "my project"
    (home / ".git").mkdir(parents=True)
    assert main(["init", str(home)]) == 0
    file = home / "recipes" / "mnist.yaml"
    file.write_text(file.read_text().replace("title: MNIST", "title: Mine"))
    (gone := home / "notebooks" / "01_quickstart.ipynb").unlink()
    assert main(["init", str(home)]) == 0
    assert "Copied 1 files" in capsys.readouterr().out
    assert gone.exists()
    assert cctlib.recipe("mnist").title == "MNIST"
    monkeypatch.chdir(home / "notebooks")
    assert (project_dir(), cctlib.recipe("mnist").title) == (home, "Mine")
    (home / "recipes" / "short.yaml").write_text(file.read_text().replace("batch: ", "batch: 1"))
    assert [setting_of(cctlib.recipe(name).spec("ct")) for name in ("mnist", "short")] == [
        "",
        "short",
    ]


def test_init_leaves_a_folder_of_other_files_alone(tmp_path, capsys):
    (tmp_path / "results").mkdir()
    assert main(["init", str(tmp_path)]) == 2
    assert "holds other files" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["results"]


@pytest.mark.parametrize("target", [PACKAGE.parent, PACKAGE / "inside", PACKAGE / "spec.py"])
def test_init_refuses_a_file_and_cctlibs_own_folders(target, capsys):
    assert main(["init", str(target)]) == 2
    assert "Name a" in capsys.readouterr().err
