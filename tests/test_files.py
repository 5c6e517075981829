"""A command removes or replaces only what cctlib wrote, and nobody has changed since."""

import io
import os
import shutil
import tarfile

import nbformat
import pandas as pd
import pytest
from PIL import Image

import cctlib
from cctlib import files
from cctlib.cli import main
from cctlib.errors import InputError
from cctlib.runs.runner import forget
from cctlib.training.features import evict
from cctpaper import project
from cctpaper.datasets.download import unpack
from cctpaper.datasets.scenes import write_example
from cctpaper.lab import Lab

QUICK = ["--profile", "smoke", "--epochs", "1"]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def put(file, text="mine"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def contents(folder):
    found = [file for file in folder.rglob("*") if file.is_file()]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


def test_a_file_stays_ours_when_it_moves_and_not_when_it_is_edited(work):
    files.save(work / "a" / "p.csv", b"one")
    (work / "b").mkdir()
    shutil.copy(work / "a" / "p.csv", work / "b" / "alone.csv")
    files.save(work / "b" / "alone.csv", b"two")
    shutil.rmtree(files.cache_dir())  # as on another machine
    moved = (work / "a").rename(work / "c") / "p.csv"
    files.save(moved, b"three")
    moved.write_bytes(b"three!")
    with pytest.raises(InputError, match=r"p\.csv: not cctlib's to replace"):
        files.save(moved, b"four")
    assert moved.read_bytes() == b"three!"


def test_an_edit_during_the_work_is_kept(work):
    files.save(work / "p.csv", b"one")
    with pytest.raises(InputError, match="not cctlib's"), files.saving(work / "p.csv") as scratch:
        scratch.write_text("two")
        put(work / "p.csv")
    assert (work / "p.csv").read_text() == "mine"


def test_clearing_and_eviction_take_all_of_ours_and_none_of_the_users(frozen_spec, monkeypatch):
    cache = files.cache_dir()
    key = Lab(out="out").afresh().runner.run(frozen_spec).spec.key
    features = next(cache.glob("features/*")).name
    checkpoint = put(cache / "checkpoints" / f"{key}-0123456789abcdef.pt")
    put(cache / "models" / f".{key}-0123456789abcdef.safetensors.0123abcd.partial")
    mine = [f"{folder}/notes.txt" for folder in ("features", "locks", "scratch", "scratch/results")]
    mine += [f"features/{features}/mine.f16", "features/mine/0123456789abcdef.f16"]
    mine += ["checkpoints/epoch1.pt", f"checkpoints/{checkpoint.name}.bak", "locks/job.lock"]
    for name in mine:
        put(cache / name)
    cctlib.load("scenes").save(cache / "models" / "mine.safetensors")  # ours, but the user's work
    mine.append("models/mine.safetensors")

    monkeypatch.setenv("CCT_CACHE_GB", "0")
    evict(keep=set())
    assert len([*cache.rglob("*.f16")]) == 2
    forget(checkpoint)
    put(checkpoint)
    assert main(["cache", "clear"]) == 0
    assert sorted(contents(cache)) == sorted(mine)


def test_train_and_rename_keep_an_edited_report(work, monkeypatch, capsys):
    folder = write_example(work / "birds", 48)[0]
    words = ["train", str(folder), "--out", "m", *QUICK]
    assert main(words) == 0
    assert main(["rename", "m", "red-green", "robin"]) == 0
    assert all(files.is_ours(work / name) for name in ("m.html", "m.crops"))
    with open("m.html", "ab") as report:
        report.write(b"<p>Checked by Ren\xe9e")
    assert main(["rename", "m", "robin", "wren"]) == 0
    edited = (work / "m.html").read_bytes()
    assert b">wren<" in edited
    assert edited.endswith(b"Ren\xe9e")

    monkeypatch.setattr("cctapp.train.read", lambda *_: pytest.fail("it began the long work"))
    assert main(words) == 2
    assert "m.html: not cctlib's to replace" in capsys.readouterr().err
    assert (work / "m.html").read_bytes() == edited


def test_predictions_with_an_edited_reason_are_kept(work):
    Image.new("RGB", (64, 64)).save("a.png")
    words = ["predict", "scenes", "a.png", "--out", "p.csv"]
    assert [main(words), main(words)] == [0, 0]
    pd.read_csv("p.csv").assign(reasons="my own").to_csv("p.csv", index=False)
    assert main(words) == 2
    assert "my own" in (work / "p.csv").read_text()


def test_an_edited_figure_is_kept_and_the_new_one_goes_beside_it(work):
    Image.new("RGB", (64, 64)).save("a.png")
    assert main(["explain", "scenes", "a.png"]) == 0
    with open("a.explained.png", "ab") as figure:
        figure.write(b"an arrow")
    assert main(["explain", "scenes", "a.png"]) == 0
    assert (work / "a.explained.png").read_bytes().endswith(b"an arrow")
    assert (work / "a-2.explained.png").exists()


@pytest.mark.parametrize("name", ["m.onnx", "m.safetensors", "why.png"])
def test_no_function_replaces_anothers_file(work, name):
    model = cctlib.load("scenes")
    shown = model.explain(Image.new("RGB", (64, 64)))
    write = {"m.onnx": model.export, "m.safetensors": model.save, "why.png": shown.save}[name]
    with pytest.raises(InputError, match="not cctlib's to replace"):
        write(put(work / name))
    assert (work / name).read_text() == "mine"


def test_a_model_from_elsewhere_may_be_saved_over_unless_it_was_changed(work):
    shutil.copy(files.shipped_dir() / "tests/fixtures/model-format-1.safetensors", "m")
    cctlib.load("scenes").save("m")
    assert cctlib.load("m").spec == cctlib.load("scenes").spec
    with open("m", "r+b") as model:
        model.seek(-4, os.SEEK_END)
        model.write(b"edit")
    with pytest.raises(InputError, match="not cctlib's to replace"):
        cctlib.load("scenes").save("m")


def test_reproduce_refuses_an_edited_table_before_it_runs_anything(work, capsys):
    lab = Lab(out=work)
    for number in 1, 2:
        lab.table("mine", pd.DataFrame({"x": [number]}), "A caption.")
    put(work / "results" / "tables" / "mine.tex")
    with pytest.raises(InputError, match=r"mine\.tex"):
        lab.table("mine", pd.DataFrame({"x": [3]}), "A caption.")
    cell = nbformat.v4.new_code_cell('lab.table("mine", frame)')
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "a.ipynb")
    assert main(["reproduce", "a.ipynb", "--out", "."]) == 2
    assert "mine.tex: not cctlib's" in capsys.readouterr().err
    assert (work / "results" / "tables" / "mine.tex").read_text() == "mine"


def test_unpacking_keeps_a_file_that_is_there(work):
    with tarfile.open("data.tar.gz", "w:gz") as tar:
        for name in "ab":
            member = tarfile.TarInfo(name)
            member.size = 6
            tar.addfile(member, io.BytesIO(b"theirs"))
    put(work / "a")
    unpack(work / "data.tar.gz", {"a", "b"})
    assert [(work / name).read_text() for name in "ab"] == ["mine", "theirs"]


def test_an_upgrade_drops_stale_results_and_keeps_records_and_edits(work, monkeypatch):
    def release(name, texts):
        sources = {path: put(work / name / path, text) for path, text in texts.items()}
        monkeypatch.setattr(project, "_shipped_files", lambda: sources)

    tables = [f"results/tables/{name}.md" for name in ("changed", "ended", "redrawn", "edited")]
    records = [f"results/runs/{name}.json" for name in ("changed", "ended", "retrained")]
    others = ["figures/ended.png", "recipes/same.yaml", "notebooks/changed.ipynb"]
    release("old", dict.fromkeys([*tables, *records, *others], "old"))
    home = work / "home"
    project.init(home)
    files.save(home / "figures/ended.pdf", b"drawn")
    (home / tables[2]).unlink()
    files.save(home / tables[2], b"drawn")
    stay = ["results/tables/own.md", "results/runs/own.json", records[2], "recipes/same.yaml"]
    move = [tables[3], "notebooks/changed.ipynb"]
    for name in stay + move:
        put(home / name)

    new = dict.fromkeys([tables[0], tables[2], records[0], records[2], *move], "new")
    release("new", new | {"recipes/same.yaml": "old"})
    notice = project.init(home)
    assert all(name in notice for name in move)
    found = {name: text.decode() for name, text in contents(home).items() if ".cctlib" not in name}
    aside = [f"before-{cctlib.__version__}/{name}" for name in move]
    assert found == new | dict.fromkeys(stay + aside, "mine") | {records[1]: "old"}


def test_a_copy_from_0_2_0_is_known_by_the_list_that_we_ship(work):
    marker = put(work / files.MARKER, "Here and below...\nWritten by cctlib 0.2.0.\n")
    copied = project._copied_before(marker)
    assert {"results/tables/headline.md", "recipes/mnist.yaml"} <= copied.keys()
    assert copied["LICENSE"] == files.checksum(files.shipped_dir() / "LICENSE")
