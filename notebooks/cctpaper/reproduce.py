"""`cctlib reproduce`: runs the notebooks, and reports what they did."""

import filecmp
import os
import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
import papermill

from cctlib.errors import InputError
from cctlib.files import (
    RUN_KEY,
    check_replaceable,
    output_dir,
    project_dir,
    remove,
    shipped_dir,
    write_text,
)
from cctpaper.kernel import Kernel
from cctpaper.parameters import REDONE_VARIABLE, Parameters, assigned_names, check_names
from cctpaper.project import is_clones_output, save_output

MOST_AT_ONCE = 4
WIDGET = "application/vnd.jupyter.widget-view+json"
MARKED_TABLE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)  # named as its file
OUTPUTS = {"figures": (".png", ".pdf", ".txt"), "results/tables": (".csv", ".md", ".tex")}
SECTIONS = {
    "trained": "Trained",
    "redrew": "Redrew",
    "kept": "Pictures not redrawn",
    "warning": "Notices",
    "failed": "Failed",
}


def find_notebooks(names: Sequence[str] = ()) -> list[Path]:
    """Find notebooks by path, file name or name without its number; or else all of them."""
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
    """Return the names of a notebook's parameters."""
    try:
        cells = nbformat.read(notebook, 4).cells
    except ValueError as error:
        raise InputError(f"{notebook} is not a notebook ({error}). Restore it.") from error
    tagged = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())]
    return assigned_names("\n".join(tagged))


def reproduce(names: Sequence[str], values: dict[str, Any], update: bool = False) -> bool:
    """Run the notebooks, each with those of `values` that it has. Return whether all succeed."""
    notebooks = {file: declared(file) for file in find_notebooks(names)}
    known = [name for own in notebooks.values() for name in own]
    check_names(values, ["profile", "fresh", "out", *known])
    parameters = Parameters.parse(values, "these parameters")
    if update and (parameters.root != project_dir() or parameters.profile != "laptop"):
        raise InputError("--update stores the laptop profile as written. Drop the other options.")
    job = Reproduction(notebooks, parameters, update)
    job.check_outputs()
    job.run_all()

    for kind, title in SECTIONS.items():
        if job.report[kind] or kind in ("trained", "redrew"):
            print(f"\n{title}:", *dict.fromkeys(job.report[kind] or ["nothing"]), sep="\n  ")
    print(f"\nThe executed notebooks are in {job.build}.")
    return not job.report["failed"]


class Reproduction:
    """One pass over some notebooks, each given with the names of its parameters."""

    def __init__(
        self, notebooks: dict[Path, list[str]], parameters: Parameters, update: bool
    ) -> None:
        self.notebooks = notebooks
        self.parameters = parameters
        self.update = update
        self.subfolder = "paper" if parameters.profile == "paper" else ""
        self.build = parameters.root / "build" / self.subfolder
        self.waiting = deque(enumerate(notebooks, 1))
        self.report: dict[str, list[str]] = defaultdict(list)

    def check_outputs(self) -> None:
        """Refuse now to replace an edited table or figure whose name stands in a notebook."""
        text = "".join(file.read_text("utf-8") for file in self.notebooks)
        quoted = set(re.findall(r'"(\w+)\\"', text))
        outputs = [self.build / file.name for file in self.notebooks]
        for folder, suffixes in OUTPUTS.items():
            for file in (self.parameters.root / folder / self.subfolder).glob("*"):
                if file.stem in quoted and file.suffix in suffixes:
                    outputs.append(file)
        check_replaceable(*(file for file in outputs if not is_clones_output(file)))

    def run_all(self) -> None:
        parameters = self.parameters
        redone = self.build / "redone"
        redraws = parameters.root == output_dir() and parameters.profile == "laptop"
        if parameters.fresh:
            if redone.exists():
                print(f"Going on with an unfinished fresh run. Delete {redone} to start it over.")
            self._work({REDONE_VARIABLE: str(redone)})
        elif redraws and len(self.notebooks) > 1:
            # A redraw trains next to nothing, so notebooks run side by side, each on one core.
            workers = min(os.cpu_count() or 1, MOST_AT_ONCE)
            with ThreadPoolExecutor(workers) as pool:
                try:
                    list(pool.map(self._work, [{"OMP_NUM_THREADS": "1"}] * workers))
                finally:
                    self.waiting.clear()  # after Ctrl-C, start no other
        else:
            self._work({})

        if self.report["failed"]:
            return
        if parameters.fresh:
            notes = [file for file in redone.glob("*") if re.fullmatch(RUN_KEY, file.name)]
            remove(notes, self.build)
        if self.update:
            for page, text in pages_with_tables().items():
                write_text(page, text)

    def _work(self, variables: dict[str, str]) -> None:
        """Run waiting notebooks until there are none."""
        with tempfile.TemporaryDirectory() as scratch:
            kernel = Kernel(Path(scratch), variables)
            try:
                while True:
                    try:
                        number, file = self.waiting.popleft()
                    except IndexError:
                        return
                    count = f"[{number}/{len(self.notebooks)}]"
                    print(f"{count} {file.name} ({self.parameters.profile})", flush=True)
                    self._run(file, kernel, Path(scratch, file.name))
            finally:
                kernel.stop()

    def _run(self, file: Path, kernel: Kernel, executed: Path) -> None:
        given = self.parameters.model_dump(mode="json", exclude_unset=True)
        # One folder for all, though an override may reach only some of the notebooks.
        given["out"] = str(self.parameters.root)
        own = {name: value for name, value in given.items() if name in self.notebooks[file]}
        source = file.read_bytes()
        kept = self.build / file.name
        fault = ""
        try:
            kernel.run(file, executed, own, self._log)
        except papermill.PapermillExecutionError as error:
            if error.ename == "KeyboardInterrupt":
                raise KeyboardInterrupt from None
            fault = f"{error.evalue or error.ename} (see {kept})"
        except RuntimeError as error:  # the kernel died
            fault = f"{error}. It may have run out of memory."
        if executed.exists():
            save_output(kept, executed.read_bytes())
        if self.update and file.read_bytes() != source:
            fault = "it was edited while it ran, so its outputs were not stored."
        if fault:
            self.report["failed"].append(f"{file.name}: {fault}")
        elif self.update:
            _store(executed, file)
        # A user's notebook may change a library's state, and stored outputs must not depend on
        # the notebook before.
        if fault or self.update or not is_as_shipped(file):
            kernel.stop()

    def _log(self, kind: str, text: str) -> None:
        self.report[kind].append(text)
        if kind == "progress":
            print(f"    {text}", flush=True)
        elif kind not in ("kept", "asked"):
            print(f"    {kind} {text}", flush=True)


def is_as_shipped(notebook: Path) -> bool:
    shipped = shipped_dir() / "notebooks" / notebook.name
    return shipped.is_file() and filecmp.cmp(shipped, notebook, shallow=False)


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


def _store(executed: Path, target: Path) -> None:
    """Keep an executed notebook's outputs, and nothing about this particular execution."""
    notebook = nbformat.read(executed, 4)
    notebook.metadata = nbformat.read(target, 4).metadata
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.tags]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.tags else {}
        for output in cell.get("outputs", ()):  # with no kernel behind it, a widget is an error
            output.get("data", {}).pop(WIDGET, None)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(code, 1):
        for item in (cell, *cell.outputs):
            if "execution_count" in item:
                item.execution_count = number
    write_text(target, nbformat.writes(notebook) + "\n")
