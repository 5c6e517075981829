"""The papers' numbers, as printed. None of these is ours."""

from importlib.resources import files

import pandas as pd
import yaml

from cctpaper.legend import MODELS

_FILE = yaml.safe_load((files("cctpaper") / "published.yaml").read_bytes())
NOTES: dict[str, str] = _FILE["notes"]  # by data set: where its figures are from
PARAMETERS: dict[str, float] = _FILE["parameters"]  # of the CIFAR-100 networks, in millions


def numbers() -> pd.DataFrame:
    """Return a row a figure: dataset, model, method, title, metric, mean, spread and quoted.

    `model` is empty for a method that cctlib lacks. `quoted` marks other papers' figures.
    """
    rows = []
    for dataset, methods in _FILE["accuracy"].items():
        for title, entry in methods.items():
            model = entry.get("model", "")
            about = {
                "dataset": dataset,
                "model": model,
                "method": MODELS[model].label if model else title,
                "title": title,
                "quoted": entry.get("quoted", False),
            }
            for metric in ("accuracy", "concept_accuracy"):
                if metric in entry:
                    figures = dict(zip(("mean", "spread"), entry[metric], strict=False))
                    rows.append(about | {"metric": metric} | figures)
    return pd.DataFrame(rows)


def beside(dataset: str, metric: str = "accuracy") -> pd.DataFrame:
    """Return one data set's figures by method, to be joined to a table of ours."""
    rows = numbers().query("dataset == @dataset and metric == @metric")
    return rows.set_index("method")[["mean", "spread"]].add_prefix("Published_")
