"""`cctlib init`: a folder of one's own, with the notebooks, cctpaper, recipes and records."""

import os
import re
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
    checksum,
    is_ours,
    project_dir,
    remove,
    save,
    shipped_dir,
    write_bytes,
    write_text,
)
from cctlib.registry import RECIPES

HERE = Path(__file__).parent
HEADER = "Here and below, cctlib uses this folder's recipes and records."
COPIED = ["*.md", "*.cff", "LICENSE", "docs/*", "notebooks/*", "results/*", "results/*/*"]
COPIED += ["figures/*.png", "figures/*.txt"]
PAPER = ("**/*.py", "**/*.yaml", "**/*.json", "*.txt", "demos/images/*/*")
RECORDS = ("results/runs/", "results/benchmarks/", "results/heads/")  # costly to make again
REDRAWN = ("results/", "figures/", "build/")
LARGEST_UPLOAD = 200 * 2**20  # bytes; by default, the server drops a photo of over 10 MiB
Checksums = dict[str, str]  # by a file's path in the project


def init(folder: str | Path) -> str:
    """Copy what is not there yet, and bring another release's copy up to date."""
    target = Path(folder).expanduser().absolute()
    marker = target / MARKER
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Name a new or an empty folder.")
    resolved = target.resolve()
    if resolved == shipped_dir().resolve() or resolved.is_relative_to(PACKAGE.resolve()):
        raise InputError(f"{target} is cctlib's own folder. Name another.")
    # `reproduce` would run a stranger's notebooks.
    if any(target.glob("[!.]*")) and not marker.exists():
        raise InputError(f"{target} holds other files. Name a new or an empty folder.")

    sources = _shipped_files()
    new = {name: checksum(file) for name, file in sources.items()}
    old = _copied_before(marker) if marker.exists() else new
    moved = _make_room(target, old, new) if old != new else ""
    missing = [name for name in sources if not (target / name).exists()]
    for name in missing:
        write_bytes(target / name, sources[name].read_bytes())
    listing = [f"{new[name]} {name}" for name in sorted(new)]
    write_text(marker, "\n".join([HEADER, f"Written by cctlib {__version__}.", *listing, ""]))

    kept = len(sources) - len(missing)
    also = f", and kept {kept} that were there" if kept else ""
    advice = "In it, run `cctlib lab` or `cctlib reproduce`."
    return f"Copied {len(missing)} files to {target}{also}. {advice}{moved}"


def _shipped_files() -> dict[str, Path]:
    """Return each file that a project starts with, by its path there."""
    source = shipped_dir()
    files = {file.relative_to(source): file for each in COPIED for file in source.glob(each)}
    # A wheel installs cctpaper as a package of its own.
    paper = PACKAGE.parent / "cctpaper" if PACKED.is_dir() else source / "notebooks" / "cctpaper"
    for pattern in PAPER:
        for file in paper.glob(pattern):
            if not file.match("recipes/*.yaml"):
                files["notebooks" / file.relative_to(paper.parent)] = file
    for file in RECIPES.loaded().values():
        files[Path("recipes", file.name)] = file
    return {
        name.as_posix(): file
        for name, file in files.items()
        if file.is_file() and not file.name.startswith(".")
    }


def _copied_before(marker: Path) -> Checksums:
    """Read what an earlier `init` copied. 0.2.0 kept no list, so we ship the one it lacks."""
    text = marker.read_text("utf-8")
    if text.rstrip().endswith("cctlib 0.2.0."):
        text = (HERE / "copied-by-0.2.0.txt").read_text("utf-8")
    return {name: value for value, name in re.findall(r"^([0-9a-f]{16}) (.+)$", text, re.MULTILINE)}


def _make_room(target: Path, old: Checksums, new: Checksums) -> str:
    """Delete the old release's unchanged files, and move aside edited ones that are in the way.

    Files that neither release has are the user's, and stay. Return a notice of what was moved.
    """
    names = {*old, *new}
    for path in map(Path, old):  # and what the old release's `reproduce` made of them
        if path.match("figures/*.png"):
            names.add(f"figures/{path.stem}.pdf")
        if path.match("notebooks/*.ipynb"):
            names.add(f"build/{path.name}")

    stale = []
    edited = []
    for name in sorted(names):
        file = target / name
        if not file.is_file() or checksum(file) == new.get(name):
            continue
        unchanged = checksum(file) == old.get(name)
        if name.startswith(RECORDS):
            if unchanged and name in new:
                stale.append(file)
        elif unchanged or (name.startswith(REDRAWN) and is_ours(file)):
            stale.append(file)
        elif name.startswith(REDRAWN) or old.get(name) != new.get(name):
            edited.append(name)
    remove(stale, target)

    aside = target / f"before-{__version__}"
    numbers = count(2)
    while aside.exists():
        aside = target / f"before-{__version__}-{next(numbers)}"
    for name in edited:
        os.renames(target / name, aside / name)
    if not edited:
        return ""
    heading = f"\nThese had been changed here, and are now in {aside}:"
    return "\n  ".join([heading, *edited])


def is_clones_output(path: Path) -> bool:
    """Tell whether a path is among a clone's generated files, whose history git keeps."""
    home = project_dir()
    generated = any(path.is_relative_to(home / folder) for folder in (*REDRAWN, "docs"))
    return generated and not (home / MARKER).exists()


def save_output(path: Path, content: bytes) -> None:
    """Save what a notebook makes. Outside a clone, that replaces nothing of the user's."""
    if is_clones_output(path):
        write_bytes(path, content)
    else:
        save(path, content)


def open_lab(options: Sequence[str]) -> None:
    """Start JupyterLab on the first notebook, with links to the docs opening as rendered pages."""
    if project_dir().is_relative_to(PACKAGE):
        raise InputError("Run `cctlib init DIR`, and then `cctlib lab` in that folder.")
    limits = {"websocket_max_message_size": LARGEST_UPLOAD}
    settings = [
        f"--LabApp.app_settings_dir={HERE / 'jupyterlab'}",
        f"--ServerApp.root_dir={project_dir()}",
        "--LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb",
        f"--ServerApp.tornado_settings={limits}",
    ]
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *settings, *options])
