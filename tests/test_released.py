"""The first release, taken from git, against today's package."""

import ast
import importlib
import inspect
import io
import re
import subprocess
import sys
import tarfile

import pandas as pd
import pytest

import cctlib
from cctlib.files import MARKER, PACKAGE

RELEASE = "01590f0334e7376754727be75a53f2b79343259a"
NOTEBOOKS = range(1, 20)
TRAINING = (1, 19)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Its package, and beside that the folder that its `cctlib init` wrote."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASE, "cctlib", "notebooks", "results", "figures/*.png"]
    archive = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True)
    assert archive.returncode == 0, "This needs the history: git fetch --unshallow"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder / "home", filter="data")
    (folder / "home" / "cctlib").rename(folder / "cctlib")
    (folder / "cctlib" / "recipes").rename(folder / "home" / "recipes")
    (folder / "home" / MARKER).touch()
    return folder


def faults(name, node, found):
    """How today's function or class falls short of the released one."""
    if found is None:
        yield f"{name} is gone"
    elif isinstance(node, ast.ClassDef):
        for member in node.body:
            if public(member) or getattr(member, "name", "") == "__init__":
                yield from faults(
                    f"{name}.{member.name}", member, getattr(found, member.name, None)
                )
    elif callable(found):
        own = node.args.posonlyargs + node.args.args
        old = [each.arg for each in own if each.arg not in ("self", "cls")]
        new = {n: x for n, x in inspect.signature(found).parameters.items() if n != "self"}
        named = {*old, *(each.arg for each in node.args.kwonlyargs)}
        needed = {
            n for n, x in new.items() if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD
        }
        if [*new][: len(old)] != old or not needed <= named <= new.keys():
            yield f"{name} took {old}, and takes {[*new]}"


def public(node):
    return isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_")


@pytest.mark.xdist_group("released")
def test_every_function_and_class_is_where_it_was_and_takes_what_it_took(release):
    found, count = [], 0
    for file in sorted((release / "cctlib").rglob("*.py")):
        name = ".".join(file.relative_to(release).with_suffix("").parts).removesuffix(".__init__")
        if not name.endswith("__main__"):
            module = importlib.import_module(name)
            for node in filter(public, ast.parse(file.read_text("utf-8")).body):
                found += faults(f"{name}.{node.name}", node, getattr(module, node.name, None))
                count += 1
    assert count > 400
    assert found == []


def numbers(table):
    """Those that were measured: one column held targets, which today's tables do not show."""
    lines = table.read_text("utf-8").splitlines()
    columns = zip(*(line.split(" | ") for line in lines if line.startswith("|")), strict=True)
    measured = [cell for column in columns if column[0] != "Floor, aim" for cell in column]
    return set(re.findall(r"\d+\.\d+", " ".join(measured)))


def lost(then, now):
    """The numbers that a table showed, and that nothing in today's table rounds to."""
    exact = pd.read_csv(now.with_suffix(".csv")).select_dtypes("number").abs().to_numpy()
    return [
        shown
        for shown in numbers(then) - numbers(now)
        if not (abs(exact - float(shown)) <= 0.5001 / 10 ** len(shown.partition(".")[2])).any()
    ]


@pytest.mark.xdist_group("released")
@pytest.mark.parametrize("number", NOTEBOOKS)
def test_its_notebooks_run_on_its_records_and_give_its_numbers(number, release, tmp_path, run_all):
    home = release / "home"
    (file,) = home.glob(f"notebooks/{number:02}_*.ipynb")
    run_all(
        file,
        home / "notebooks",
        out=str(tmp_path),
        profile="smoke" if number in TRAINING else "laptop",
    )
    assert not any(tmp_path.glob("results/runs/*")) or number in TRAINING
    assert any(tmp_path.rglob("*.*"))
    for table in tmp_path.glob("results/tables/*.md"):
        if not table.name.startswith("ledger"):  # its rules have been corrected
            assert lost(home / table.relative_to(tmp_path), table) == [], table.name
    if (summary := tmp_path / "results" / "summary.csv").exists() and number not in TRAINING:
        then = pd.read_csv(home / "results" / "summary.csv")
        pd.testing.assert_frame_equal(pd.read_csv(summary), then, atol=2e-4)


@pytest.mark.xdist_group("released")
def test_its_notebook_of_two_labs_runs_with_nothing_injected(release, run_all, monkeypatch):
    monkeypatch.setenv("CCT_CHECK", "1")
    (file,) = release.glob("home/notebooks/17_*.ipynb")
    done = run_all(file, file.parent)
    assert any("image/png" in x.get("data", {}) for c in done.cells for x in c.get("outputs", ()))


def test_an_old_path_gives_the_very_module_and_its_command_runs():
    from cctlib.baselines import cem
    from cctlib.baselines.cem import ConceptEmbeddings

    assert cem is importlib.import_module("cctlib.rivals.cem")
    assert ConceptEmbeddings is cem.ConceptEmbeddings
    assert cctlib.baselines.cem is cem
    command = [sys.executable, "-m", "cctlib.benchmarks", "--help"]
    assert "streams" in subprocess.run(command, capture_output=True, text=True).stdout
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("cctlib.viz.nothing")
