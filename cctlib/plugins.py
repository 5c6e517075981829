"""Loads the modules that installed packages list under cctlib's entry points."""

import sys
import tomllib
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from types import ModuleType

from cctlib.files import PACKAGE, PACKED


@cache
def modules(group: str) -> tuple[str, ...]:
    """A clone reads its own from pyproject.toml, so that it runs without being installed."""
    names = [entry.module for entry in entry_points(group=group)]
    if not PACKED.is_dir():
        project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"]
        names += project["entry-points"][group].values()
        sys.path.append(str(PACKAGE.parent / "notebooks"))
    return tuple(dict.fromkeys(names))


def load(group: str) -> list[ModuleType]:
    return [import_module(name) for name in modules(group)]


def provides(group: str, function: object) -> bool:
    """Whether a function or class comes from a plug-in, so that every process can find it."""
    if isinstance(function, partial):
        function = function.func
    package = getattr(function, "__module__", "").partition(".")[0]
    return any(package == name.partition(".")[0] for name in modules(group))
