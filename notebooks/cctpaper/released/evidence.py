"""A function for each measurement. Each takes a `Shelf` and gives a `Finding`."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from cctlib import Record, Spec
from cctpaper.ledger import design, measures
from cctpaper.ledger.book import Check, book
from cctpaper.ledger.claims import measure
from cctpaper.ledger.scoring import early_accuracy
from cctpaper.ledger.shelf import framed
from cctpaper.released.ledger import Finding, NoRecords, Shelf

__all__ = ["early_accuracy"]
Score = str | Callable[[Record], float]  # a metric's name, or a function of a record
GAP = Check.model_validate({"statement": "", "measure": "gap", "theirs": ["ct"]})


def _checks(**fields: str) -> list[Check]:
    every = (check for section in book().sections.values() for check in section.claims)
    return [check for check in every if all(getattr(check, f) == x for f, x in fields.items())]


def _written(shelf: Shelf, **fields: str) -> Finding:
    """The last claim in `claims.yaml` with these fields."""
    return measure(_checks(**fields)[-1], shelf)


def _given(shelf: Shelf, **fields: Any) -> Finding:
    return measure(Check.model_validate({"statement": ""} | fields), shelf)


def _scored(shelf: Shelf, records: Sequence[Record], score: Score) -> pd.DataFrame:
    if not records:
        raise NoRecords
    runs = framed(records)
    value = shelf.column(runs, score) if isinstance(score, str) else runs.record.map(score)
    return runs.assign(value=value, score=str(score), planned=runs.seed.nunique())


def accuracy(shelf: Shelf, name: str, model: str, metric: str, published: str) -> Finding:
    mean, _, spread = published.partition("±")
    ours = {"model": "linear", "setting": model} if model == "wide-resnet" else model
    bar = float(mean) - float(spread or 0)
    return _given(
        shelf, measure="level", kind="accuracy", recipe=name, ours=ours, score=metric, bar=bar
    )


def parameters(shelf: Shelf, model: str, published: str) -> Finding:
    bar = float(published.removesuffix("M"))
    return _given(shelf, measure="parameters", recipe="cifar100", ours=model, bar=bar)


def ahead(
    shelf: Shelf, name: str, model: str, rivals: Sequence[str], score: Score, setting: str = ""
) -> Finding:
    ours = _scored(shelf, shelf.runs(name, model, setting), score)
    theirs = []
    missing = []
    for rival in rivals:
        try:
            theirs.append(_scored(shelf, shelf.runs(name, rival, setting), score))
        except NoRecords:
            missing.append(measures.label(rival))
    return measures.compared(GAP, ours, theirs, missing)


def ablation(
    shelf: Shelf,
    sweep: str,
    claimed: Callable[[Spec], bool],
    rival: Callable[[Spec], bool],
    model: str = "cct-boqsa",
) -> Finding:
    runs = shelf.sweep("cub", sweep, model)
    ours = _scored(shelf, [run for run in runs if claimed(run.spec)], "accuracy")
    theirs = _scored(shelf, [run for run in runs if rival(run.spec)], "accuracy")
    base = _scored(shelf, shelf.runs("cub", "cct-boqsa", "ablation"), "accuracy")
    return measures.compared(GAP, ours, [theirs], base=base)


def carried(shelf: Shelf) -> Finding:
    findings = [measure(check, shelf) for check in _checks(score="lead_lost")]
    records = [run for finding in findings for run in finding.records]
    return max(findings, key=lambda finding: finding.margin)._replace(records=records)


def proposition(shelf: Shelf, images: int = 200, concepts: int = 10) -> Finding:
    return design.proposition(_checks(measure="proposition")[-1], shelf, images, concepts)


def extra_parameters(shelf: Shelf) -> Finding:
    return _written(shelf, measure="extra_parameters")


def extra_time(shelf: Shelf) -> Finding:
    return _written(shelf, measure="extra_time")


def memory_growth(shelf: Shelf) -> Finding:
    return _written(shelf, measure="memory_growth")


def fewer_images(shelf: Shelf) -> Finding:
    return _written(shelf, measure="mean_gap")


def two_stages(shelf: Shelf) -> Finding:
    return _written(shelf, score="still_to_fall")


def latent_purity(shelf: Shelf) -> Finding:
    return _written(shelf, score="purity_by_concept_at_5")


def latent_retrieval(shelf: Shelf) -> Finding:
    return _written(shelf, score="precision_by_attention_at_5")


def latent_clusters(shelf: Shelf) -> Finding:
    return _written(shelf, score="nmi_by_attention")


def below_800_classes(shelf: Shelf) -> Finding:
    return _written(shelf, measure="gap_by_classes")


def at_1000_classes(shelf: Shelf) -> Finding:
    return _written(shelf, measure="gap", recipe="imagenet")
