"""The notebooks, run as users run them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

import cctlib
from cctlib.cli import main
from cctlib.runs.recipes import recipe
from cctpaper.lab import Lab
from cctpaper.parameters import MARKER

PROJECT = Path(__file__).parents[2]
NOTEBOOKS = sorted(PROJECT.glob("notebooks/*.ipynb"))[1:]  # the first is only a list of the others
FRESH = [x for x in NOTEBOOKS if x.stem.endswith(("quickstart", "your_data"))]  # they train
each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda file: file.stem)


def contents(root):
    files = [file for name in ("figures", "results") for file in (root / name).rglob("*.*")]
    return {str(file.relative_to(root)): file.read_bytes() for file in files}


def python(*arguments, cwd, again=True):
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=cwd, capture_output=True, text=True
    )
    if again and "Address already in use" in done.stderr:  # Jupyter picks a port, then binds it
        return python(*arguments, cwd=cwd, again=False)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A copy of the project that a test may change."""
    for name in ("notebooks", "figures", "results"):
        shutil.copytree(PROJECT / name, tmp_path / "clone" / name)
    monkeypatch.setenv("CCT_HOME", str(tmp_path / "clone"))
    return tmp_path / "clone"


@pytest.fixture(scope="module")
def smoke_cache(tmp_path_factory):
    """Where the smoke runs' records and weights last, so that a run is trained only once."""
    folder = tmp_path_factory.mktemp("smoke")
    (folder / "runs").mkdir()
    return folder


@pytest.mark.xdist_group("smoke")
@each_notebook
def test_papermill_at_smoke_from_another_folder(
    notebook, clone, run_all, smoke_cache, tmp_path, monkeypatch
):
    monkeypatch.setenv("CCT_CACHE", str(smoke_cache))
    (clone / "build" / "smoke" / "results").mkdir(parents=True)
    (clone / "build" / "smoke" / "results" / "runs").symlink_to(smoke_cache / "runs")
    before = contents(clone)
    executed = run_all(notebook, tmp_path, profile="smoke")
    assert contents(clone) == before
    made = contents(clone / "build" / "smoke")
    reports = list(clone.glob("build/smoke/build/*/*.html"))
    if notebook.stem.endswith("quickstart"):  # its plots vary by machine, so it only shows them
        outputs = [x for cell in executed.cells for x in cell.get("outputs", ())]
        assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    else:
        assert reports or any(name.endswith((".png", ".tex")) for name in made)
    for name in made:
        for suffix, twins in {".png": [".pdf"], ".tex": [".csv", ".md"]}.items():
            assert all(name.replace(suffix, twin) in made for twin in twins)


def test_the_stock_papermill_command_adds_a_head_in_a_copy_from_init(tmp_path):
    home = tmp_path / "mine"
    assert main(["init", str(home)]) == 0
    file = home / "notebooks" / "20_your_own_head.ipynb"
    file.write_text(file.read_text().replace('\\"centres\\"', '\\"mine\\"'))
    words = [file.name, "out.ipynb", "-p", "profile", "smoke", "-p", "seeds", "[3,4,5]"]
    status, shown = python("papermill", *words, cwd=file.parent)
    assert status == 0, shown
    table = pd.read_csv(home / "build/smoke/results/tables/own_head.csv", index_col="method")
    assert [*table.index] == ["CT", "CCT (BO-QSA)", "mine"]
    runs = cctlib.results(home / "build" / "smoke").query("model == 'mine' and losses == '{}'")
    assert sorted(runs.seed) == [3, 4, 5]
    expected = runs.uniform_attention_accuracy.mean()
    assert table.uniform_attention_accuracy_mean["mine"] == pytest.approx(expected, rel=1e-5)


def test_papermill_stops_at_a_mistyped_name(tmp_path):
    status, shown = python(
        "papermill", NOTEBOOKS[1], "out.ipynb", "-p", "profil", "smoke", cwd=tmp_path
    )
    assert status != 0
    assert "Did you mean 'profile'" in shown


def test_parameters_reach_the_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    given = {"epochs": "6", "lr": "5e-5", "seeds": "[4]", "fresh": "false"}
    overrides = [word for pair in given.items() for word in ("-p", *pair)]
    assert main(["reproduce", "imagenet", "--profile", "smoke", "--out", "here", *overrides]) == 0
    specs = [json.loads(f.read_text())["spec"] for f in tmp_path.glob("here/results/runs/*.json")]
    tested = [s for s in specs if s["evaluate"] == "test"]
    assert {(s["seed"], s["train"]["lr"], s["train"]["epochs"]) for s in tested} == {(4, 5e-5, 6)}
    assert {s["train"]["warmup"] for s in tested if s["model"] == "ct"} == {3}
    assert "ct on scenes (smoke, seed 4" in capsys.readouterr().out.split("Trained:")[1]


def test_every_table_is_redrawn_as_committed_with_no_data(clone, monkeypatch):
    before = contents(clone)
    shutil.rmtree(clone / "results" / "tables")
    (clone / "results" / "summary.csv").unlink()
    monkeypatch.setenv("CCT_PROGRESS_LOG", str(clone / "log"))
    # In this process and with figures left unrendered, since nbval pays for both already.
    drawn = set()
    monkeypatch.setattr(Lab, "figure", lambda _, name, *rest, **options: drawn.add(name))
    for notebook in (file for file in NOTEBOOKS if file not in FRESH):
        names = {}
        for cell in nbformat.read(notebook, 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, names)
    after = contents(clone)
    assert [name for name in before | after if before.get(name) != after.get(name)] == []
    assert {"teach_mind", "report_attention"} <= drawn
    report = (clone / "log").read_text()
    assert "figures/cub_explanations.png, left as it was" in report
    assert "`cctlib data cifar100`" in report


def test_a_redraw_reports_what_it_left_and_one_failure_stops_nothing(clone, capsys):
    broken = nbformat.read(NOTEBOOKS[1], 4)
    broken.cells = [*broken.cells[:2], nbformat.v4.new_code_cell("raise ValueError('on purpose')")]
    nbformat.write(broken, clone / "notebooks" / "00_broken.ipynb")
    before = contents(clone)
    (clone / "figures" / "mnist_train_size.png").unlink()

    assert main(["reproduce", "broken", "mnist"]) == 1
    report = capsys.readouterr().out
    assert "Trained:\n  nothing" in report
    assert "figures/mnist_train_size.png" in report.split("Redrew:")[1]
    assert "figures/mnist_attention.png, left as it was" in report
    assert "`cctlib data mnist`" in report
    (failure,) = report.split("Failed:")[1].split("\n\n")[0].strip().splitlines()
    assert "00_broken.ipynb: on purpose" in failure
    after = contents(clone)
    twins = {name.replace(".png", ".pdf") for name in before}  # git does not hold the PDFs
    assert before.keys() <= after.keys() <= before.keys() | twins
    assert "figures/mnist_train_size.pdf" in after
    pictures = {file.stem for file in clone.glob("results/pictures/*")}
    for name in before:  # a redrawn plot's bytes follow matplotlib's version
        if not name.startswith("figures") or Path(name).stem in pictures:
            assert before[name] == after[name], name


def test_nbval_fails_on_a_changed_number_and_on_a_missing_record(clone):
    runs = clone / "results" / "runs"
    changed = runs / f"{recipe('cifar100').spec('ct').key}.json"
    record = json.loads(changed.read_text())
    record["metrics"]["accuracy"] += 0.1
    changed.write_text(json.dumps(record))
    (runs / f"{recipe('mnist').spec('ct').key}.json").unlink()
    before = contents(clone)

    files = [f"notebooks/{file.name}" for file in NOTEBOOKS if file.stem.endswith(("mnist", "100"))]
    status, shown = python("pytest", "--nbval-lax", *files, cwd=clone)
    assert status == 1
    assert "Cell outputs differ" in shown
    assert "MissingRecordError" in shown
    assert contents(clone) == before


@each_notebook
def test_committed_with_outputs_and_with_every_table_checked(notebook):
    cells = [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[0].metadata.tags == ["parameters"]
    assert cells[0].source.startswith(MARKER)
    for cell in cells:
        for output in cell.outputs:
            assert output.output_type != "error"
            assert output.get("name") != "stderr"
            if "text/markdown" in output.get("data", {}) and notebook not in FRESH:
                assert "nbval-check-output" in cell.metadata.get("tags", []), cell.source


def test_tables_hold_numbers_and_have_labels():
    for file in PROJECT.glob("results/tables/*.csv"):
        table = pd.read_csv(file, dtype=str).drop(columns="note")
        cells = table.stack().dropna()
        assert not cells.str.fullmatch(r"[-+']*[\d.]+ ± [\d.]+").any(), file.name
        assert "_" not in file.with_suffix(".md").read_text("utf-8").splitlines()[0], file.name
        assert f"\\label{{tab:{file.stem}}}" in file.with_suffix(".tex").read_text("utf-8")
    for name in ("mnist", "cifar100", "cub", "imagenet"):  # these fit one column of two
        assert "\\begin{table}" in (PROJECT / f"results/tables/{name}_accuracy.tex").read_text(
            "utf-8"
        )
