"""Where files live, and how they are written and identified."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def data_dir() -> Path:
    """The folder of data sets: `CCT_DATA`, or `~/cct-data`."""
    return Path(os.environ.get("CCT_DATA") or "~/cct-data").expanduser().absolute()


def cache_dir() -> Path:
    """The folder of features, checkpoints and weights: `CCT_CACHE`, or the user's cache."""
    folder = os.environ.get("CCT_CACHE") or platformdirs.user_cache_dir("cctlib")
    return Path(folder).expanduser().absolute()


def project_dir() -> Path:
    """The folder with the committed notebooks, records and figures: `CCT_HOME`, or the clone."""
    return Path(os.environ.get("CCT_HOME") or Path(__file__).parents[1]).expanduser().absolute()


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
