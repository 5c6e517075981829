"""A companion to the paper Concept-Centric Transformers.

This is the index of the public names. Each is imported on first use, so that `import cctlib` does
not wait for torch. It is the only place where the library names the packages that build on it.
"""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_MODULES = {
    "cctlib.errors": ["CCTError"],
    "cctlib.spec": ["Spec"],
    "cctlib.registry": [
        "Sizes",
        "register_dataset",
        "register_head",
        "register_loss",
        "register_recipe",
    ],
    "cctlib.models": ["ConceptHead", "Evidence", "Head", "HeadOutput", "concept_loss"],
    "cctlib.data": ["ImageSet"],
    "cctlib.runs": ["Record", "Runner", "load", "recipe", "results"],
    "cctlib.explain": ["Explanation", "agreement", "audit", "audit_functions", "audit_head"],
    "cctlib.explain.measured": ["MeasuredVotes", "measured_votes"],
    "cctapp.estimator": ["ConceptClassifier"],
    "cctapp.export": ["export"],
    "cctapp.grounded.explanation": ["GroundedExplanation"],
    "cctapp.images.pixels": ["read_photo"],
    "cctapp.predict": ["predict"],
    "cctapp.reading.folder": ["read_folder"],
    "cctapp.rename": ["rename"],
    "cctapp.repair": ["repair"],
    "cctapp.rules": ["rules"],
    "cctapp.train": ["train"],
}
# The modules that register things, by the group of entry points that other packages may add to.
_PLUGINS = {
    "cctlib.models": [
        "cctlib.models.catalog",
        "cctapp.grounded.head",
        "cctapp.grounded.scores",
        "cctpaper.wide_resnet",
        "cctpaper.rivals.catalog",
        "cctpaper.measures",
        "cctpaper.no_slots",
    ],
    "cctlib.datasets": ["cctapp.plugin", "cctpaper.datasets.catalog"],
    "cctlib.recipes": ["cctapp.plugin", "cctpaper.recipes"],
    "cctlib.commands": ["cctapp.commands", "cctpaper.commands"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cctlib' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
