"""The wheel, used outside the checkout, and the folder that `cctlib init` makes."""

import json
import os
import subprocess
import sys

import pytest

import cctlib
from cctlib.cli import main
from cctlib.files import PACKAGE, project_dir
from cctlib.runs.recipes import setting_of
from cctpaper.datasets.scenes import write_example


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

    homes = (
        "import cctlib, importlib.util as u; print(cctlib.__file__, u.find_spec('cctpaper').origin)"
    )
    assert python("-c", homes).count(str(site)) == 2
    python("-m", "cctlib", "init", "mine")
    titles = work / "mine" / "notebooks" / "cctpaper" / "titles.yaml"
    titles.write_text(titles.read_text().replace("method: Model", "method: Mine"))
    table = "results/tables/imagenet_accuracy.md"
    (work / "mine" / table).unlink()
    for where, out in {work / "mine" / "notebooks": "mine", work: "cctlib-output"}.items():
        assert "Trained:\n  nothing" in python("-m", "cctlib", "reproduce", "imagenet", cwd=where)
        heading = b"| Mine |" if out == "mine" else b"| Model |"  # each has its own cctpaper
        committed = (project_dir() / table).read_bytes()
        assert (work / out / table).read_bytes() == committed.replace(b"| Model |", heading)

    folder = write_example(tmp_path / "example")[0]
    photos = sorted(folder.rglob("*.png"))[::5]
    python("-m", "cctlib", "train", folder, "--out", "m", "--profile", "smoke")
    for model, least in {"m": 0.5, "scenes": 1}.items():  # chance is one in six
        shown = json.loads(python("-m", "cctlib", "explain", model, *photos, "--json"))
        right = [
            x["prediction"] == photo.parent.name for x, photo in zip(shown, photos, strict=True)
        ]
        assert sum(right) >= least * len(photos)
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
