"""`cctlib init`: a folder of one's own, with the notebooks, cctpaper, recipes and records."""

import filecmp
import json
import os
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from cctlib import __version__
from cctlib.errors import InputError
from cctlib.files import (
    MARKER,
    PACKAGE,
    PACKED,
    cache_dir,
    project_dir,
    shipped_dir,
    write_bytes,
    write_text,
)
from cctlib.registry import RECIPES

STAMP = f"Written by cctlib {__version__}."
COPIED = ["*.md", "*.cff", "LICENSE", "docs/*", "notebooks/*", "results/*", "results/*/*"]
COPIED += ["figures/*.png", "figures/*.txt"]
VIEWERS = {"markdown": "Markdown Preview"}
PAPER = ("cctpaper/**/*.py", "cctpaper/**/*.yaml", "cctpaper/demos/images/*/*")


def init(folder: str | Path) -> str:
    """Copy what is not there yet. A second call only fills gaps, unless cctlib was upgraded."""
    target = Path(folder).expanduser().absolute()
    source = shipped_dir()
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Name a new or an empty folder.")
    if target.resolve() == source.resolve() or target.resolve().is_relative_to(PACKAGE.resolve()):
        raise InputError(f"{target} is cctlib's own folder. Name another.")
    # `reproduce` would run a stranger's notebooks, and write over their figures and results.
    if any(target.glob("[!.]*")) and not (target / MARKER).exists():
        raise InputError(f"{target} holds other files. Name a new or an empty folder.")
    marker = target / MARKER
    upgrade = marker.exists() and STAMP not in marker.read_text("utf-8")
    files = {file.relative_to(source): file for each in COPIED for file in source.glob(each)}
    files |= {Path("recipes", file.name): file for file in RECIPES.loaded().values()}
    beside = PACKAGE.parent if PACKED.is_dir() else source / "notebooks"  # a wheel installs it
    paper = [file for each in PAPER for file in beside.glob(each)]
    paper = [file for file in paper if (file.parent.name, file.suffix) != ("recipes", ".yaml")]
    files |= {"notebooks" / file.relative_to(beside): file for file in paper}
    names = [name for name, file in files.items() if file.is_file() and name.name[0] != "."]
    aside = _set_aside(target, {name: files[name] for name in names}) if upgrade else ""
    new = [name for name in names if not (target / name).exists()]
    for name in new:
        write_bytes(target / name, files[name].read_bytes())
    write_text(marker, f"Here and below, cctlib uses this folder's recipes and records.\n{STAMP}\n")
    kept = f", and kept {len(names) - len(new)} that were there" if len(new) < len(names) else ""
    advice = "In it, run `cctlib lab` or `cctlib reproduce`."
    return f"Copied {len(new)} files to {target}{kept}.{aside} {advice}"


def open_lab(options: Sequence[str]) -> None:
    """Start JupyterLab on the first notebook, with links to the docs opening as rendered pages."""
    if project_dir().is_relative_to(PACKAGE):
        raise InputError("Run `cctlib init DIR`, and then `cctlib lab` in that folder.")
    settings = cache_dir() / "jupyterlab"
    viewers = {"@jupyterlab/docmanager-extension:plugin": {"defaultViewers": VIEWERS}}
    write_text(settings / "overrides.json", json.dumps(viewers))
    own = [f"--LabApp.app_settings_dir={settings}", f"--ServerApp.root_dir={project_dir()}"]
    own += ["--LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb"]
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *own, *options])


def _set_aside(target: Path, files: dict[Path, Path]) -> str:
    """Another release's notebooks and code would not run, so they make room. Nothing is deleted."""
    homes = (target / f"before-{__version__}{f'-{n}' * (n > 1)}" for n in count(1))
    home = next(each for each in homes if not each.exists())
    differing = [
        x for x in files if (target / x).is_file() and not filecmp.cmp(files[x], target / x)
    ]
    names = [name for name in differing if name.parts[0] != "results"]
    for name in dict.fromkeys([Path("notebooks/cctpaper"), *names]):
        if (target / name).exists():
            os.renames(target / name, home / name)
    return f" The earlier release's files, with any edits of yours, are in {home}."
