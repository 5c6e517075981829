"""Nothing leaks from a model's file, nothing of the user's is lost, and no file is trusted."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import safetensors.torch
import torch

import cctlib
from cctapp import saving
from cctlib.cli import main
from cctlib.errors import InputError, MissingWeightsError
from cctlib.runs import loading
from cctlib.runs.model_file import read_whole
from cctpaper.datasets.scenes import write_example

SMOKE = ["--profile", "smoke", "--epochs", "1"]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_example(tmp_path / "secret", 48)


def test_crops_lie_beside_the_model_or_inside_it_or_nowhere(example, tmp_path):
    photo = next(example[0].glob("*/*.png"))
    found = []
    for flags in [], ["--crops"], ["--no-crops"]:
        assert main(["train", str(example[0]), "--out", "m", *SMOKE, *flags]) == 0
        places = ["crops" in read_whole(tmp_path / "m")[1], (tmp_path / "m.crops").exists()]
        shown = [
            "<img" in (tmp_path / "m.html").read_text(),
            bool(cctlib.load("m").explain(photo).crops),
        ]
        found.append(places + shown)
    assert found == [[False, True, True, True], [True, False, True, True], [False] * 4]


def test_a_model_holds_no_path_and_a_new_name_keeps_its_permissions(example, tmp_path):
    example[1].rename(table := example[1].with_name("patients.csv"))
    cctlib.train(example[0], table, out="m", profile="smoke", changes={"train": {"epochs": 1}})
    assert not any(word in (tmp_path / "m").read_bytes() for word in (b"secret", b"patients"))
    for name in "m", "m.html":
        os.chmod(name, 0o600)
    assert main(["rename", "m", "red-green", "-ve"]) == 0
    assert [os.stat(name).st_mode & 0o777 for name in ("m", "m.html")] == [0o600] * 2
    assert main(["predict", "m", str(example[0]), "--out", "p.csv"]) == 0
    assert "probability: -ve" in (found := pd.read_csv("p.csv"))
    assert {*found.prediction} <= {*cctlib.load("m").names.classes}


@pytest.mark.parametrize("edit", [{"checked": "yes"}, {"prediction": "blue-green"}])
def test_an_edited_table_of_predictions_is_never_replaced(example, tmp_path, capsys, edit):
    words = ["predict", "scenes", str(example[0] / "red-green"), "--out", "p.csv"]
    assert main(words) == 0
    assert "unfamiliar: 0" not in capsys.readouterr().out  # this model cannot tell
    pd.read_csv("p.csv").assign(**edit).to_csv("p.csv", index=False)
    edited = (tmp_path / "p.csv").read_bytes()
    assert main(words) == 2
    assert (tmp_path / "p.csv").read_bytes() == edited


def test_a_figure_replaces_only_its_own_photos_and_is_never_trained_on(example, tmp_path):
    first, second = (next((example[0] / x).iterdir()) for x in ("red-green", "blue-green"))
    twin = second.rename(second.with_name(first.name))
    for photo in first, twin, first:
        assert main(["explain", "scenes", str(photo), "--out", str(first.parent)]) == 0
    assert len([*first.parent.glob("*.explained.png")]) == 2
    assert len(cctlib.read_folder(example[0])) == 48


def test_a_kill_never_leaves_a_new_model_beside_an_old_report(example, tmp_path, monkeypatch):
    words = ["train", str(example[0]), "--out", "m", *SMOKE]
    assert main(words) == 0
    (tmp_path / ".m.0123abcd.partial").touch()

    def killed(*_):  # after the model is written, and before its crops are
        raise KeyboardInterrupt

    monkeypatch.setattr(saving, "read_card", killed)
    assert main([*words, "--seed", "1"]) == 130
    assert "was stopped" in (tmp_path / "m.html").read_text()
    assert not [*tmp_path.glob(".*partial")]


def test_a_photo_that_changes_during_a_run_is_noticed(example):
    data = cctlib.read_folder(example[0])
    data.images.file(0).write_bytes(data.images.file(1).read_bytes())
    with pytest.raises(InputError, match="has changed since it was read"):
        data.image(0)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("spec.head.width", 50_000, "damaged"),
        ("spec.backbone.size", 100_000, "at most 1,024"),
        ("spec.backbone.options.depth", 10**6, "at most 64"),
        ("spec.backbone.options.checkpoint_path", "/etc/passwd", "checkpoint_path"),
        ("spec.backbone.options.nonsense", 1, "damaged"),
        ("preprocessing.std", [0, 0, 0], "std"),
        ("levels", {"integers": [5, 5]}, "no range"),
    ],
)
def test_a_header_is_not_trusted(tmp_path, path, value, message):
    cctlib.load("scenes").save(file := tmp_path / "m")
    card, state = read_whole(file)
    header = node = card.model_dump(mode="json")
    *parents, name = path.split(".")
    for parent in parents:
        node = node[parent]
    node[name] = value
    safetensors.torch.save_file(state, file, {"cctlib": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        cctlib.load(file)


def test_other_weights_under_the_backbones_name_are_refused(optional, tmp_path, monkeypatch):
    optional(cctlib.load, "cub").save(tmp_path / "m")
    assert len(read_whole(tmp_path / "m")[0].revision) == 40
    build = loading.build_backbone

    def changed(*given):
        backbone = build(*given)
        with torch.no_grad():
            backbone.network.norm.bias[0] += 1e-3
        return backbone

    monkeypatch.setattr(loading, "build_backbone", changed)
    with pytest.raises(MissingWeightsError, match=r"not those that .* was trained on"):
        cctlib.load(tmp_path / "m")


def test_a_script_needs_no_main_guard_where_workers_are_not_forked_by_default(example, tmp_path):
    changes = {"data": {"augment": "pad-flip"}, "train": {"epochs": 1, "epoch_steps": 1}}
    (tmp_path / "plain.py").write_text(
        "import multiprocessing, cctlib\nmultiprocessing.set_start_method('spawn', force=True)\n"
        f"print('started')\ncctlib.train({str(example[0])!r}, out='m', model='ct', "
        f"profile='smoke', changes={changes})"
    )
    variables = os.environ | {"CCT_WORKERS": "1"}
    done = subprocess.run(
        [sys.executable, "plain.py"], env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("started")) == (0, 1), done.stderr
