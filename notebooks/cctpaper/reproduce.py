"""Runs notebooks through papermill, relays their progress, and reports what they did."""

import json
import os
import re
import shutil
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from traitlets.config import Config

from cctlib.errors import InputError
from cctlib.files import atomic, output_dir, project_dir, write_text
from cctlib.progress import LOG_VARIABLE
from cctpaper.parameters import REDONE_VARIABLE, Parameters, assigned_names, check_names

LONGEST_SOCKET_FOLDER = 90  # a socket's whole path may have about 100 bytes
MOST_AT_ONCE = 4
WIDGET = "application/vnd.jupyter.widget-view+json"
MARKED_TABLE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)  # named as its file
SECTIONS = {
    "trained": "Trained",
    "redrew": "Redrew",
    "kept": "Pictures not redrawn",
    "warning": "Notices",
    "failed": "Failed",
}


def find_notebooks(names: Sequence[str] = ()) -> list[Path]:
    """Notebooks by path, file name or name without its number; all of them if none is named."""
    folder = project_dir() / "notebooks"
    files = sorted(folder.glob("[!.]*.ipynb"))
    short = {file.stem.partition("_")[2] or file.stem: file for file in files}
    known = short | {file.stem: file for file in files} | {file.name: file for file in files}
    if not files and not names:
        raise InputError(f"There are no notebooks in {folder}. Run `cctlib init {folder.parent}`.")
    for name in names:
        if name not in known and not (name.endswith(".ipynb") and Path(name).is_file()):
            raise InputError(f"There is no notebook {name!r}. Choose from: {', '.join(short)}.")
    return [Path(name) if Path(name).is_file() else known[name] for name in names] or files


def declared(notebook: Path) -> list[str]:
    try:
        cells = nbformat.read(notebook, 4).cells
    except ValueError as error:
        raise InputError(f"{notebook} is not a notebook ({error}). Restore it.") from error
    tagged = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())]
    return assigned_names("\n".join(tagged))


def reproduce(names: Sequence[str], values: dict[str, Any], update: bool = False) -> bool:
    """Run the notebooks, each with those of `values` that it has. True if all succeed."""
    notebooks = {file: declared(file) for file in find_notebooks(names)}
    check_names(values, ["profile", "fresh", "out", *(n for ns in notebooks.values() for n in ns)])
    parameters = Parameters.parse(values, "these parameters")
    if update and (parameters.root != project_dir() or parameters.profile != "laptop"):
        raise InputError("--update stores the laptop profile as written. Drop the other options.")
    # One folder for all, though an override may reach only some of the notebooks.
    given = parameters.model_dump(mode="json", exclude_unset=True) | {"out": str(parameters.root)}
    build = parameters.root / "build" / ("paper" if parameters.profile == "paper" else "")
    build.mkdir(parents=True, exist_ok=True)
    redone = build / "redone"
    variables = {REDONE_VARIABLE: str(redone)} if parameters.fresh else {}
    if parameters.fresh and redone.exists():
        print(f"Going on with an unfinished fresh run. Delete {redone} to start it over.")

    report: dict[str, list[str]] = defaultdict(list)

    def run(number: int, file: Path) -> None:
        print(f"[{number}/{len(notebooks)}] {file.name} ({parameters.profile})", flush=True)
        executed = build / file.name
        try:
            own = {name: value for name, value in given.items() if name in notebooks[file]}
            execute(file, executed, own, report, variables)
        except papermill.PapermillExecutionError as error:
            if error.ename == "KeyboardInterrupt":
                raise KeyboardInterrupt from None
            report["failed"].append(f"{file.name}: {error.evalue or error.ename} (see {executed})")
        except RuntimeError as error:  # the kernel died
            report["failed"].append(f"{file.name}: {error}. It may have run out of memory.")
        else:
            if update:
                _store(executed, file)

    # A plain redraw trains next to nothing, so notebooks run side by side, each on one core.
    redraws = parameters.root == output_dir() and parameters.profile == "laptop"
    if redraws and not parameters.fresh and len(notebooks) > 1:
        variables["OMP_NUM_THREADS"] = "1"
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_AT_ONCE)) as pool:
            [*pool.map(run, count(1), notebooks)]
    else:
        [*map(run, count(1), notebooks)]
    if parameters.fresh and not report["failed"]:
        shutil.rmtree(redone, ignore_errors=True)
    if update and not report["failed"]:
        for page, text in pages_with_tables().items():
            write_text(page, text)

    for kind, title in SECTIONS.items():
        if report[kind] or kind in ("trained", "redrew"):
            print(f"\n{title}:", *dict.fromkeys(report[kind] or ["nothing"]), sep="\n  ")
    print(f"\nThe executed notebooks are in {build}.")
    return not report["failed"]


def pages_with_tables() -> dict[Path, str]:
    """Return the README and the docs, with the tables that they mark as last written."""

    def filled(match: re.Match[str], root: str) -> str:
        table = project_dir() / "results" / "tables" / f"{match[2]}.md"
        text = table.read_text("utf-8").replace("](../../", f"]({root}")
        return match[1] + text + match[3]

    roots = dict.fromkeys(project_dir().glob("README.md"), "")
    roots |= dict.fromkeys(project_dir().glob("docs/*.md"), "../")
    return {
        page: MARKED_TABLE.sub(partial(filled, root=root), page.read_text("utf-8"))
        for page, root in roots.items()
    }


def execute(
    file: Path,
    executed: Path,
    values: dict[str, Any],
    report: dict[str, list[str]],
    variables: dict[str, str] | None = None,
) -> None:
    """Run a notebook with this very Python as the kernel, and relay what it logs as it comes."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        log.touch()
        # As in JupyterLab, a notebook imports what lies beside it: its own copy of cctpaper.
        path = filter(None, [str(file.absolute().parent), os.environ.get("PYTHONPATH")])
        own = {LOG_VARIABLE: str(log), "PYTHONPATH": os.pathsep.join(path), **(variables or {})}

        class ThisPython(AsyncKernelManager):
            @property
            def kernel_spec(self) -> KernelSpec:
                argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
                return KernelSpec(argv=argv, language="python", env=own)

        done = threading.Event()
        relay = threading.Thread(target=_relay, args=(log, done, report))
        relay.start()
        try:
            papermill.execute_notebook(
                file,
                executed,
                values,
                kernel_name="python3",
                kernel_manager_class=ThisPython,
                config=transport(scratch),
                progress_bar=False,
            )
        finally:
            done.set()
            relay.join()


def transport(folder: str) -> Config:
    """Sockets in a private folder, where they can be had: over TCP, ipykernel prints a warning."""
    if os.name != "posix" or len(os.fsencode(folder)) > LONGEST_SOCKET_FOLDER:
        return Config()
    return Config(KernelManager={"transport": "ipc", "ip": f"{folder}/k"})


def _relay(log: Path, done: threading.Event, report: dict[str, list[str]]) -> None:
    with log.open(encoding="utf-8") as stream:
        pending = ""
        last = False
        while not last:
            last = done.wait(0.2)
            *lines, pending = (pending + stream.read()).split("\n")
            for kind, text in map(json.loads, lines):
                report[kind].append(text)
                if kind not in ("kept", "asked"):
                    print(f"    {'' if kind == 'progress' else kind + ' '}{text}", flush=True)


def _store(executed: Path, target: Path) -> None:
    """Keep an executed notebook's outputs, and nothing about this particular execution."""
    notebook = nbformat.read(executed, 4)
    notebook.metadata = nbformat.read(target, 4).metadata
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.tags]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.tags else {}
        for output in cell.get("outputs", ()):  # with no kernel behind it, a widget is an error
            output.get("data", {}).pop(WIDGET, None)
    for number, cell in enumerate((c for c in notebook.cells if c.cell_type == "code"), 1):
        for item in (cell, *cell.outputs):
            if "execution_count" in item:
                item.execution_count = number
    with atomic(target) as scratch:
        nbformat.write(notebook, scratch)
