"""What serves this paper alone, and is too long for a notebook's cell. It is yours to change.

cctlib loads the data sets, recipes and rivals from here, so the names that draw come on first use.
"""

from importlib import import_module
from typing import Any

_HOMES = {"Lab": "cctpaper.lab", "Text": "cctapp.tables", "look": "cctpaper.looks"}
_HOMES |= dict.fromkeys(["ci95", "gaps", "paired"], "cctpaper.stats")
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cctpaper' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
