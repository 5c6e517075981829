"""The papers' numbers, as printed. None of these is ours."""

from importlib.resources import files

import pandas as pd
import yaml

from cctpaper.legend import MODELS

_FILE = yaml.safe_load((files("cctpaper") / "published.yaml").read_bytes())
NOTES: dict[str, str] = _FILE["notes"]  # by data set: where its figures are from
PARAMETERS: dict[str, float] = _FILE["parameters"]  # of the CIFAR-100 networks, in millions


def numbers() -> pd.DataFrame:
    """A row a figure: dataset, model, method, title, metric, mean, spread and quoted.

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


def beside(dataset: str) -> pd.DataFrame:
    """One data set's figures by method, laid out to be joined to `.agg(["mean", ci95])`."""
    rows = numbers().query("dataset == @dataset")
    wide = rows.assign(metric="published_" + rows.metric).pivot(
        index="method", columns="metric", values=["mean", "spread"]
    )
    return wide.swaplevel(axis=1).sort_index(axis=1).loc[rows.method.unique()]
