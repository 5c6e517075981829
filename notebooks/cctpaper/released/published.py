"""`cctpaper.published`, as text."""

from typing import get_args

from cctlib.spec import ModelName
from cctpaper import published
from cctpaper.stats import Estimate

NOTES = published.NOTES
PARAMETERS = {("cifar100", model): f"{x}M" for model, x in published.PARAMETERS.items()}
RESULTS = {("imagenet", model, "accuracy"): "not available" for model in get_args(ModelName)}
QUOTED: dict[str, dict[str, dict[str, str]]] = {}
OURS: dict[str, str] = {}

for _row in published.numbers().itertuples():
    _text = Estimate(_row.mean, _row.spread).text(1)
    if not _row.quoted:
        RESULTS[_row.dataset, _row.model, _row.metric] = _text
        continue
    QUOTED.setdefault(_row.dataset, {}).setdefault(_row.title, {})[_row.metric] = _text
    if _row.model:
        OURS[_row.title] = _row.model

MULTI_STAGE, END_TO_END = (
    {
        title.removesuffix(kind): float(scores["accuracy"])
        for title, scores in QUOTED["cub"].items()
        if title.endswith(kind)
    }
    for kind in (", multi-stage", ", end-to-end")
)


def stated(data: str, model: str, metric: str) -> str:
    """The paper's own figure, or the one that it quotes; empty if there is neither."""
    for title, scores in QUOTED.get(data, {}).items():
        if OURS.get(title) == model and metric in scores:
            return f"{scores[metric]} (quoted)"
    return RESULTS.get((data, model, metric), "")
