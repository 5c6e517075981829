"""Imports the modules that register models, data sets, recipes and commands."""

import sys
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec

import cctlib
from cctlib.files import PACKAGE, PACKED

if not PACKED.is_dir():  # a clone runs without being installed
    sys.path.append(str(PACKAGE.parent / "notebooks"))


@cache
def modules(group: str) -> list[str]:
    """List those of our own that are present, then the entry points of installed packages."""
    ours = [name for name in cctlib._PLUGINS[group] if find_spec(_package(name))]
    return ours + [entry.module for entry in entry_points(group=group)]


def load(group: str) -> None:
    for name in modules(group):
        import_module(name)


def provides(group: str, function: object) -> bool:
    """Tell whether a function or class comes from a plug-in, so that every process can find it."""
    if isinstance(function, partial):
        function = function.func
    home = _package(getattr(function, "__module__", ""))
    return home in {_package(name) for name in modules(group)}


def _package(module: str) -> str:
    return module.partition(".")[0]
