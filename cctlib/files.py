"""Where files live, and how they are written and identified."""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).absolute().parent
PACKED = PACKAGE / "shipped"  # in a wheel only
MARKER = ".cctlib-project"


def data_dir() -> Path:
    """The folder of data sets: `CCT_DATA`, or `~/cct-data`."""
    return Path(os.environ.get("CCT_DATA") or "~/cct-data").expanduser().absolute()


def cache_dir() -> Path:
    """The folder of features, checkpoints and weights: `CCT_CACHE`, or the user's cache."""
    usual = {"darwin": "~/Library/Caches/cctlib", "win32": "~/AppData/Local/cctlib/cctlib/Cache"}
    linux = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cctlib")
    folder = os.environ.get("CCT_CACHE") or usual.get(sys.platform, linux)
    return Path(folder).expanduser().absolute()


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


def output_dir() -> Path:
    """Where results go unless told otherwise: the project, but never an installed package."""
    return Path.cwd() / "cctlib-output" if (home := project_dir()) == PACKED else home


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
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
