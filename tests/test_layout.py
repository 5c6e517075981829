"""Imports go one way, and the library knows nothing of the application or of this paper."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import nbformat
import pytest

import cctlib
from cctlib.files import PACKAGE

LAYERS = ["models", "data", "training", "runs", "explain"]
ROOT = PACKAGE.parent
NOTEBOOKS = ROOT / "notebooks"
MODULES = {
    ".".join(file.relative_to(home).with_suffix("").parts).removesuffix(".__init__"): file
    for home, name in ((ROOT, "cctlib"), (ROOT, "cctapp"), (NOTEBOOKS, "cctpaper"))
    for file in (home / name).rglob("*.py")
}


def imported(source):
    """Every module or name that is imported anywhere in it, functions included."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)


def imports_of(module):
    names = imported(MODULES[module].read_text("utf-8"))
    return {name if name in MODULES else name.rpartition(".")[0] or name for name in names}


@pytest.mark.parametrize(
    ("below", "above"),
    [
        ("cctlib", ["cctapp", "cctpaper"]),
        ("cctapp", ["cctpaper"]),
        *((f"cctlib.{x}", [f"cctlib.{y}" for y in LAYERS[n + 1 :]]) for n, x in enumerate(LAYERS)),
    ],
)
def test_a_folder_imports_only_those_below_it(below, above):
    found = {(x, name) for x in MODULES if x.startswith(below) for name in imports_of(x)}
    assert found
    assert [pair for pair in found if pair[1].startswith((*above, "unittest"))] == []


def test_no_files_import_one_another_in_a_circle():
    graph = {module: (imports_of(module) & MODULES.keys()) - {module} for module in MODULES}
    assert len([*TopologicalSorter(graph).static_order()]) == len(MODULES)


@pytest.mark.parametrize("file", sorted(NOTEBOOKS.glob("*.ipynb"))[1:], ids=lambda file: file.stem)
def test_a_notebook_uses_only_documented_names_and_its_own_cctpaper(file):
    cells = nbformat.read(file, 4).cells
    names = {*imported("\n".join(cell.source for cell in cells if cell.cell_type == "code"))}
    assert any(name.startswith("cctpaper.") for name in names)
    ours = {name.split(".")[1] for name in names if name.startswith(("cctlib.", "cctapp."))}
    assert ours <= {*cctlib.__all__, "method"}


def test_the_stub_lists_the_public_names():
    listed = imported((PACKAGE / "__init__.pyi").read_text("utf-8"))
    assert {*listed} == {f"{module}.{name}" for name, module in cctlib._HOMES.items()}


def test_every_public_name_is_documented():
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    assert [name for name in cctlib.__all__ if name not in manual] == []


def test_importing_and_loading_take_no_plotting_notebook_or_download_library():
    code = "import sys, cctlib; cctlib.load('scenes'), cctlib.results; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "timm" in loaded.split()
    assert not {"matplotlib", "seaborn", "IPython", "pooch", "cctpaper.lab"} & {*loaded.split()}
