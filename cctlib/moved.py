"""Keeps every import path of a release working. An old path gives the module at its new one."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType

MOVED = {
    "cctlib.analysis.audit": "cctlib.runs.scoring.interventions",
    "cctlib.analysis.claims": "cctpaper.released.claims",
    "cctlib.analysis.evidence": "cctpaper.released.evidence",
    "cctlib.analysis.examples": "cctpaper.galleries.examples",
    "cctlib.analysis.latent": "cctlib.runs.scoring.latent",
    "cctlib.analysis.ledger": "cctpaper.released.ledger",
    "cctlib.analysis.published": "cctpaper.released.published",
    "cctlib.analysis.results": "cctpaper.released.results",
    "cctlib.analysis.scoring": "cctlib.runs.scoring.scores",
    "cctlib.analysis.spatial": "cctlib.runs.scoring.placement",
    "cctlib.analysis.votes": "cctlib.runs.scoring.votes",
    "cctlib.baselines.base": "cctlib.rivals.base",
    "cctlib.baselines.botcl": "cctlib.rivals.botcl",
    "cctlib.baselines.catalog": "cctlib.rivals.names",
    "cctlib.baselines.cbm": "cctlib.rivals.cbm",
    "cctlib.baselines.cem": "cctlib.rivals.cem",
    "cctlib.baselines.constraint": "cctlib.rivals.constraint",
    "cctlib.baselines.deformable": "cctlib.rivals.deformable",
    "cctlib.baselines.dl2": "cctlib.rivals.dl2",
    "cctlib.baselines.hierarchical": "cctlib.rivals.hierarchical",
    "cctlib.baselines.multiplexnet": "cctlib.rivals.multiplexnet",
    "cctlib.baselines.pipnet": "cctlib.rivals.pipnet",
    "cctlib.baselines.protopformer": "cctlib.rivals.protopformer",
    "cctlib.baselines.protopnet": "cctlib.rivals.protopnet",
    "cctlib.baselines.protopool": "cctlib.rivals.protopool",
    "cctlib.baselines.prototypes": "cctlib.rivals.prototypes",
    "cctlib.baselines.wide_resnet": "cctlib.models.wide_resnet",
    "cctlib.benchmarks.__main__": "cctpaper.benchmarks.__main__",
    "cctlib.benchmarks.catalog": "cctpaper.benchmarks.suite",
    "cctlib.benchmarks.commands": "cctpaper.benchmarks.startup",
    "cctlib.benchmarks.images": "cctpaper.benchmarks.images",
    "cctlib.benchmarks.measuring": "cctpaper.benchmarks.measuring",
    "cctlib.benchmarks.steps": "cctpaper.benchmarks.steps",
    "cctlib.benchmarks.streams": "cctpaper.benchmarks.streams",
    "cctlib.benchmarks.waiting": "cctpaper.benchmarks.waiting",
    "cctlib.commands": "cctlib.cli.commands",
    "cctlib.data.concept_table": "cctlib.own.concept_table",
    "cctlib.data.faults": "cctlib.own.faults",
    "cctlib.data.folder": "cctlib.own.folder",
    "cctlib.data.own": "cctlib.own.reading",
    "cctlib.notebook.lab": "cctpaper.released.lab",
    "cctlib.notebook.parameters": "cctlib.cli.parameters",
    "cctlib.notebook.pictures": "cctpaper.galleries.lookup",
    "cctlib.notebook.project": "cctlib.cli.project",
    "cctlib.notebook.reproduce": "cctlib.cli.reproduce",
    "cctlib.runs.auditing": "cctlib.explain.audit",
    "cctlib.runs.explanation": "cctlib.explain.decision",
    "cctlib.runs.own": "cctlib.own.workflow",
    "cctlib.teach.atlas": "cctpaper.demos.atlas",
    "cctlib.teach.decision": "cctpaper.demos.waterfall",
    "cctlib.teach.demo": "cctpaper.demos.demo",
    "cctlib.teach.mind": "cctpaper.demos.mind",
    "cctlib.teach.pictures": "cctpaper.demos.samples",
    "cctlib.teach.slots": "cctpaper.demos.compete",
    "cctlib.teach.tradeoff": "cctpaper.demos.tradeoff",
    "cctlib.viz.architecture": "cctpaper.galleries.architecture",
    "cctlib.viz.attention": "cctpaper.galleries.attention",
    "cctlib.viz.audit_plots": "cctpaper.released.audit_plots",
    "cctlib.viz.audit_reports": "cctpaper.released.audit_reports",
    "cctlib.viz.concept_reports": "cctpaper.released.concept_reports",
    "cctlib.viz.curves": "cctpaper.released.curves",
    "cctlib.viz.galleries": "cctpaper.galleries.retrieval",
    "cctlib.viz.ledger": "cctpaper.released.ledger_page",
    "cctlib.viz.one_bird": "cctpaper.galleries.one_bird",
    "cctlib.viz.own_report": "cctlib.own.report",
    "cctlib.viz.panels": "cctpaper.galleries.panels",
    "cctlib.viz.parts": "cctpaper.galleries.parts",
    "cctlib.viz.pointers": "cctlib.explain.picture",
    "cctlib.viz.reports": "cctpaper.released.reports",
    "cctlib.viz.rivals": "cctpaper.released.rivals",
    "cctlib.viz.setup": "cctpaper.released.setup",
    "cctlib.viz.sheet": "cctpaper.demos.sheet",
    "cctlib.viz.speed": "cctpaper.released.speed",
    "cctlib.viz.style": "cctlib.explain.style",
    "cctlib.viz.sweeps": "cctpaper.released.sweeps",
    "cctlib.viz.text": "cctlib.explain.text",
    "cctlib.viz.votes": "cctpaper.galleries.voting",
}
FOLDERS = ("analysis", "baselines", "benchmarks", "notebook", "teach", "viz")  # now empty


class _Moved:
    """A finder and loader, for `sys.meta_path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        folder = name.startswith("cctlib.") and name.removeprefix("cctlib.") in FOLDERS
        if name not in MOVED and not folder:
            return None
        return ModuleSpec(name, self, is_package=folder)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            sys.modules[module.__name__] = import_module(_home(module.__name__))

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        home = _home(name)
        return find_spec(home).loader.get_code(home)  # type: ignore[union-attr]


def _home(name: str) -> str:
    if not find_spec("cctpaper"):  # a checkout that is not installed
        sys.path.append(str(Path(__file__).parents[1] / "notebooks"))
    return MOVED[name]


def install() -> None:
    sys.meta_path.insert(0, _Moved())
