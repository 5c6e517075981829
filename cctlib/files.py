"""Where files live, how they are written, and which of them cctlib may remove or replace.

There is one rule, in `is_ours`: only what cctlib wrote, and nobody has changed since.
"""

import glob
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cctlib.errors import InputError

PACKAGE = Path(__file__).absolute().parent
PACKED = PACKAGE / "shipped"  # in a wheel only
MARKER = ".cctlib-project"  # it lists the checksums of what `cctlib init` copied
WRITTEN = ".cctlib-written"  # the checksums of what cctlib has saved in a folder
WRITTEN_ANYWHERE = "cctlib-written"  # the same for all folders, in the cache

# Every name in the cache holds a digest, so no file of a user's has such a name.
DIGEST = "[0-9a-f]{16}"
RUN_KEY = r"[^/]+-s\d+-[0-9a-f]{10}"
CACHE_ENTRIES = {
    "features/*/*": rf"features/[^/]+-{DIGEST}/({DIGEST}|tokens|\d+)\.(f16|lock|crc)",
    "checkpoints/*": rf"checkpoints/{RUN_KEY}-{DIGEST}\.pt",
    "models/*": rf"models/{RUN_KEY}-{DIGEST}\.safetensors",
    "locks/*": rf"locks/{RUN_KEY}\.lock",
    "tables/*": rf"tables/[^/]+-\d+x\d+-{DIGEST}\.safetensors",
    "scratch/results/runs/*": rf"scratch/results/runs/{RUN_KEY}\.json",
    WRITTEN_ANYWHERE: WRITTEN_ANYWHERE,
}
CACHE_ENTRY = re.compile("|".join(CACHE_ENTRIES.values()))
PARTIAL = re.compile(r"\.([^/]+)\.[0-9a-f]{8}\.partial$")  # what a kill leaves of `atomic`


def data_dir() -> Path:
    """Return the folder of data sets: `CCT_DATA`, or `~/cct-data`."""
    return Path(os.environ.get("CCT_DATA") or "~/cct-data").expanduser().absolute()


def cache_dir() -> Path:
    """Return the folder of features, checkpoints and weights: `CCT_CACHE`, or the user's cache."""
    named = os.environ.get("CCT_CACHE")
    if named:
        return Path(named).expanduser().absolute()
    import platformdirs  # with CCT_CACHE, a bare checkout runs without it

    return platformdirs.user_cache_path("cctlib")


def cache_limit() -> float:
    """Return the bytes that cached features may take: `CCT_CACHE_GB`, or 30 gigabytes."""
    given = os.environ.get("CCT_CACHE_GB") or "30"
    if not given.replace(".", "", 1).isdecimal():
        raise InputError(f"CCT_CACHE_GB must be a number of gigabytes, not {given!r}.")
    return 1e9 * float(given)


def shipped_dir() -> Path:
    """Return the folder of the notebooks, records and figures that came with the package."""
    return PACKED if PACKED.is_dir() else PACKAGE.parent


def project_dir() -> Path:
    """Return `CCT_HOME`; else the folder from `cctlib init` that we are in; else the shipped."""
    named = os.environ.get("CCT_HOME")
    if named:
        return Path(named).expanduser().absolute()
    for folder in (Path.cwd(), *Path.cwd().parents):
        if folder == PACKAGE.parent:  # a clone is a project of its own
            break
        if os.path.isfile(folder / MARKER):
            return folder
    return shipped_dir()


def output_dir(out: str | Path | None = None, profile: str = "laptop") -> Path:
    """Return where results go: `out`, or else the project, but never an installed package.

    The project's own results are of real data, so those of the smoke profile go below it.
    """
    home = Path.cwd() / "cctlib-output" if project_dir() == PACKED else project_dir()
    root = Path(out).expanduser().absolute() if out else home
    if profile != "smoke" or root.resolve() != home.resolve():
        return root
    if out:
        raise InputError("smoke never writes to the project's results; give another out.")
    return home / "build" / "smoke"


def is_ours(path: Path) -> bool:
    """Tell whether cctlib may remove or replace whatever is at `path`.

    A file is known by its checksum, so it may have been renamed or copied, but not edited.
    """
    if not path.exists():
        return True
    if not path.is_file():
        return False
    if not path.stat().st_size or _is_cache_entry(path, cache_dir()):
        return True
    wanted = checksum(path).encode()
    lists = [*_checksum_lists(path), project_dir() / MARKER]
    return any(wanted in each.read_bytes() for each in lists if os.access(each, os.R_OK))


def check_replaceable(*paths: Path) -> None:
    """Refuse paths that cannot be written without a loss. Call it before any long work."""
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write in {folder}. Choose another place.")
    taken = [str(path) for path in paths if not is_ours(path)]
    if taken:
        raise InputError(
            f"{', '.join(taken)}: not cctlib's to replace. Such a file has been edited, or this "
            "cctlib did not write it. Move or delete it, or choose another name."
        )


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """Yield a scratch path that then becomes `path`, a file that a user may open and edit."""
    check_replaceable(path)
    with atomic(path) as scratch:
        yield scratch
        check_replaceable(path)  # it may have been edited meanwhile
        _note_written(path, checksum(scratch))


def save(path: Path, content: bytes) -> None:
    """Write a file as `saving` does. One that already holds this content loses nothing."""
    if path.is_file() and path.read_bytes() == content:
        if not is_ours(path):
            _note_written(path, checksum(path))
        return
    with saving(path) as scratch:
        scratch.write_bytes(content)


def _note_written(path: Path, its_checksum: str) -> None:
    for each in _checksum_lists(path):
        with suppress(OSError):  # at worst, we later refuse to replace the file
            each.parent.mkdir(parents=True, exist_ok=True)
            with each.open("a") as stream:
                stream.write(its_checksum + "\n")


def _checksum_lists(path: Path) -> list[Path]:
    """Return a list that moves with the file's folder, and one that knows a file moved alone."""
    return [path.parent / WRITTEN, cache_dir() / WRITTEN_ANYWHERE]


def cache_entries(kind: str = "") -> list[Path]:
    """List cctlib's own files in the cache, or only those of one `kind`, such as "features"."""
    cache = cache_dir()
    patterns = [pattern for pattern in CACHE_ENTRIES if pattern.startswith(kind)]
    files = [file for pattern in patterns for file in cache.glob(pattern)]
    return [file for file in files if _is_cache_entry(file, cache) and file.is_file()]


def _is_cache_entry(file: Path, cache: Path) -> bool:
    name = file.as_posix().removeprefix(cache.as_posix() + "/")
    return file.is_absolute() and bool(CACHE_ENTRY.fullmatch(PARTIAL.sub(r"\1", name)))


def remove(files: Iterable[Path], top: Path) -> None:
    """Delete these files, and the folders below `top` that this leaves empty."""
    folders = set()
    for file in files:
        file.unlink(missing_ok=True)
        folders.add(file.parent)
    for folder in folders:
        with suppress(OSError):  # it holds something else
            while top in folder.parents:
                folder.rmdir()
                folder = folder.parent


def remove_partials(path: Path) -> None:
    """Delete what a killed process left while it was writing `path`."""
    for file in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        file.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block finishes.

    The file keeps its permissions, and a link still leads to it. This checks nothing: for a name
    that a user chose, use `saving`.
    """
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        if path.is_file():
            scratch.touch(0o600)  # private before it holds anything
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def digest(value: object) -> str:
    """Compute a short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def checksum(path: Path) -> str:
    return file_digest(path)[:16]
