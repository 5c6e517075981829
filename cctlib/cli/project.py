"""`cctlib init`: a folder of one's own, with the notebooks, cctpaper, recipes and records."""

from pathlib import Path

from cctlib.errors import InputError
from cctlib.files import MARKER, PACKAGE, PACKED, shipped_dir, write_bytes, write_text

COPIED = ("README.md", "docs/*", "notebooks/*", "figures/*.png", "results/*", "results/*/*")
PAPER = ("cctpaper/**/*.py", "cctpaper/**/*.yaml", "cctpaper/demos/images/*/*")


def init(folder: str | Path) -> str:
    """Copy what is not there yet. No file is replaced, so a second call only fills gaps."""
    target = Path(folder).expanduser().absolute()
    source = shipped_dir()
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Name a new or an empty folder.")
    if target.resolve() == source.resolve() or target.resolve().is_relative_to(PACKAGE.resolve()):
        raise InputError(f"{target} is cctlib's own folder. Name another.")
    # `reproduce` would run a stranger's notebooks, and write over their figures and results.
    if any(target.glob("[!.]*")) and not (target / MARKER).exists():
        raise InputError(f"{target} holds other files. Name a new or an empty folder.")
    write_text(target / MARKER, "Here and below, cctlib uses this folder's recipes and records.\n")
    files = {file.relative_to(source): file for each in COPIED for file in source.glob(each)}
    files |= {file.relative_to(PACKAGE): file for file in PACKAGE.glob("recipes/*.yaml")}
    beside = PACKAGE.parent if PACKED.is_dir() else source / "notebooks"  # a wheel installs it
    paper = [file for each in PAPER for file in beside.glob(each)]
    files |= {"notebooks" / file.relative_to(beside): file for file in paper}
    names = [name for name, file in files.items() if file.is_file() and name.name[0] != "."]
    new = [name for name in names if not (target / name).exists()]
    for name in new:
        write_bytes(target / name, files[name].read_bytes())
    kept = f", and kept {len(names) - len(new)} that were there" if len(new) < len(names) else ""
    advice = "In it, run `jupyter lab` or `cctlib reproduce`."
    return f"Copied {len(new)} files to {target}{kept}. {advice}"
