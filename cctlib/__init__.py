"""A companion to the paper Concept-Centric Transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cctlib import moved

if TYPE_CHECKING:
    from cctlib.errors import CCTError
    from cctlib.explain.audit import agreement, audit, audit_head
    from cctlib.explain.decision import Explanation
    from cctlib.explain.reasons import GroundedExplanation
    from cctlib.models.evidence import Evidence
    from cctlib.models.head import ConceptHead
    from cctlib.models.losses import concept_loss
    from cctlib.models.output import HeadOutput
    from cctlib.models.registry import Sizes, register_head, register_loss
    from cctlib.own.naming import rename
    from cctlib.own.predicting import predict
    from cctlib.own.reading import read_folder
    from cctlib.own.repairing import repair
    from cctlib.own.workflow import train
    from cctlib.runs.frame import results
    from cctlib.runs.recipe import recipe
    from cctlib.runs.record import Record
    from cctlib.runs.runner import Runner
    from cctlib.runs.saved import load
    from cctlib.spec import Spec

__version__ = "0.1.0"
__all__ = [
    "CCTError",
    "ConceptHead",
    "Evidence",
    "Explanation",
    "GroundedExplanation",
    "HeadOutput",
    "Record",
    "Runner",
    "Sizes",
    "Spec",
    "agreement",
    "audit",
    "audit_head",
    "concept_loss",
    "load",
    "predict",
    "read_folder",
    "recipe",
    "register_head",
    "register_loss",
    "rename",
    "repair",
    "results",
    "train",
]

# Imported on first use, so that `import cctlib` and `cctlib --help` do not wait for torch.
_HOMES = {
    "CCTError": "errors",
    "ConceptHead": "models.head",
    "Evidence": "models.evidence",
    "Explanation": "explain.decision",
    "GroundedExplanation": "explain.reasons",
    "HeadOutput": "models.output",
    "Record": "runs.record",
    "Runner": "runs.runner",
    "Sizes": "models.registry",
    "Spec": "spec",
    "agreement": "explain.audit",
    "audit": "explain.audit",
    "audit_head": "explain.audit",
    "concept_loss": "models.losses",
    "load": "runs.saved",
    "predict": "own.predicting",
    "read_folder": "own.reading",
    "recipe": "runs.recipe",
    "register_head": "models.registry",
    "register_loss": "models.registry",
    "rename": "own.naming",
    "repair": "own.repairing",
    "results": "runs.frame",
    "train": "own.workflow",
}
moved.install()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cctlib' has no attribute {name!r}")
    return getattr(import_module(f"cctlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
