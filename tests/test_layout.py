"""A folder imports only those below it, and the library knows nothing of this paper's tables."""

import ast
import subprocess
import sys
from collections import Counter

import nbformat
import pytest

import cctlib
from cctlib.files import PACKAGE

LAYERS = ["models", "data", "rivals", "training", "runs", "explain", "own", "cli"]
NOTEBOOKS = PACKAGE.parent / "notebooks"
SOURCES = sorted([*PACKAGE.rglob("*.py"), *NOTEBOOKS.glob("cctpaper/**/*.py")])


def imported(source):
    """Every module or name that is imported anywhere in it, functions included."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)


def imports_of(files):
    return {(file.name, name) for file in files for name in imported(file.read_text("utf-8"))}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_those_below_it(layer):
    above = ("cctpaper", *(f"cctlib.{name}." for name in LAYERS[LAYERS.index(layer) + 1 :]))
    found = imports_of((PACKAGE / layer).rglob("*.py"))
    assert found
    assert [pair for pair in found if pair[1].startswith(above)] == []


def test_nothing_of_todays_uses_the_released_functions_or_a_mock():
    todays = [file for file in SOURCES if "released" not in file.parts]
    moved = tuple(f"{old}." for old in cctlib.moved.MOVED)
    assert [x for x in imports_of(todays) if x[1].startswith(("cctpaper.released", *moved))] == []
    assert [x for x in imports_of(SOURCES) if x[1].startswith("unittest")] == []


def test_each_name_is_one_files():
    names = Counter(file.stem for file in SOURCES if "released" not in file.parts)
    assert {name for name, count in names.items() if count > 1} <= {"__init__", "__main__", "base"}


@pytest.mark.parametrize("file", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_uses_only_documented_names_and_its_own_cctpaper(file):
    cells = nbformat.read(file, 4).cells
    names = {*imported("\n".join(cell.source for cell in cells if cell.cell_type == "code"))}
    assert any(name.startswith("cctpaper.") for name in names)
    assert not any(name.startswith("cctpaper.released") for name in names)
    assert {name[7:] for name in names if name.startswith("cctlib.")} <= {*cctlib.__all__}


def test_every_public_name_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PACKAGE.parent.glob("docs/*.md"))
    assert [name for name in cctlib.__all__ if name not in manual] == []


def test_importing_and_loading_take_no_plotting_notebook_or_download_library():
    code = "import sys, cctlib; cctlib.load('scenes'), cctlib.results; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "timm" in loaded.split()
    assert not {"matplotlib", "seaborn", "IPython", "pooch", "bs4", "cctpaper"} & {*loaded.split()}
