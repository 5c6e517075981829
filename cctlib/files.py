"""Where files live, and how they are written and identified."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cctlib.errors import InputError

PACKAGE = Path(__file__).absolute().parent
PACKED = PACKAGE / "shipped"  # in a wheel only
MARKER = ".cctlib-project"


def data_dir() -> Path:
    """The folder of data sets: `CCT_DATA`, or `~/cct-data`."""
    return Path(os.environ.get("CCT_DATA") or "~/cct-data").expanduser().absolute()


def cache_dir() -> Path:
    """The folder of features, checkpoints and weights: `CCT_CACHE`, or the user's cache."""
    if named := os.environ.get("CCT_CACHE"):
        return Path(named).expanduser().absolute()
    import platformdirs  # with CCT_CACHE, a bare checkout runs without it

    return platformdirs.user_cache_path("cctlib")


def cache_limit() -> float:
    """The bytes that cached features may take: `CCT_CACHE_GB`, or 30 gigabytes."""
    given = os.environ.get("CCT_CACHE_GB") or "30"
    if not given.replace(".", "", 1).isdecimal():
        raise InputError(f"CCT_CACHE_GB must be a number of gigabytes, not {given!r}.")
    return 1e9 * float(given)


def shipped_dir() -> Path:
    """The notebooks, records and figures that came with the package: in it, or in its clone."""
    return PACKED if PACKED.is_dir() else PACKAGE.parent


def project_dir() -> Path:
    """`CCT_HOME`; else the folder from `cctlib init` that we are in; else what was shipped."""
    if named := os.environ.get("CCT_HOME"):
        return Path(named).expanduser().absolute()
    for folder in (Path.cwd(), *Path.cwd().parents):
        if folder == PACKAGE.parent:  # a clone is a project of its own
            break
        if os.path.isfile(folder / MARKER):
            return folder
    return shipped_dir()


def output_dir(out: str | Path | None = None, profile: str = "laptop") -> Path:
    """Where results go: `out`, or else the project, but never an installed package.

    The project's own results are of real data, so those of the smoke profile go below it.
    """
    home = Path.cwd() / "cctlib-output" if project_dir() == PACKED else project_dir()
    root = Path(out).expanduser().absolute() if out else home
    if profile != "smoke" or root.resolve() != home.resolve():
        return root
    if out:
        raise InputError("smoke never writes to the project's results; give another out.")
    return home / "build" / "smoke"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block finishes.

    The file keeps its permissions, and a link still leads to it.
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
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
