"""The set-up tables."""

import pandas as pd

from cctlib import Runner
from cctlib.explain.text import Table
from cctpaper import inventory, published
from cctpaper.looks import TITLES

RECIPES = inventory.RECIPES
CONTROLS = inventory.CONTROLS
PER_CLASS = inventory.PER_CLASS
WHERE = {"profile": "Profile", "dataset": "Data"}
SCHEDULE = {"batch": "Batch", "epochs": "Epochs", "lr": "Rate", "weight_decay": "Weight decay"}


def _table(rows: pd.DataFrame, titles: dict[str, str], caption: str) -> Table:
    return Table(rows[[*titles]].drop_duplicates(), caption, titles, "g")


def data_sizes(runner: Runner) -> Table:
    titles = {name: name.replace("_", " ").capitalize() for name in inventory.COUNTS}
    titles = {"dataset": "Data"} | titles | {"source": "Counted from"}
    caption = "Data sets and their splits. Validation images come from the training set."
    return _table(inventory.data_sizes(runner), titles, caption)


def backbones() -> Table:
    titles = WHERE | {"description": "Backbone", "size": "Input (px)", "grid": "Patch grid"}
    titles |= {"backbone_width": "Width", "backbone_parameters": "Parameters"}
    caption = "Backbones as each recipe builds them, with no classifier."
    return _table(inventory.models(), titles, caption)


def parameter_counts() -> Table:
    names = [*WHERE, "backbone", "method"]
    rows = inventory.models().drop_duplicates(names)
    head = rows.spec.map(inventory.head_parameters)
    stated = rows.query("profile == 'paper' and dataset == 'CIFAR-100'").model
    table = rows[names].assign(
        Head=head,
        ours=((head + rows.backbone_parameters) / 1e6).map("{:.2f}M".format),
        stated=stated.map({model: f"{x}M" for model, x in published.PARAMETERS.items()}),
    )
    titles = TITLES | WHERE | {"ours": "Total, ours", "stated": "Total, published"}
    return Table(table, "Parameters. Linear's head includes its concept probe.", titles)


def hyperparameters() -> Table:
    titles = SCHEDULE | {"warmup": "Warm-up", "epoch_steps": "Steps an epoch"}
    titles |= {"explanation": "Lambda", "sparsity": "Sparsity", "width": "Width d"}
    titles |= {"heads": "Heads", "dropout": "Dropout", "augment": "Augmentation", "options": "Also"}
    alike = inventory.models().groupby([*WHERE, "setting", *titles], sort=False, dropna=False)
    rows = alike.method.agg(", ".join).reset_index()
    titles = WHERE | {"setting": "Setting", "method": "Models"} | titles
    return _table(rows, titles, "Training settings: AdamW, linear warm-up, then cosine decay.")


def rival_settings() -> Table:
    titles = WHERE | {"setting": "Setting", "method": "Model", "backbone": "Backbone"} | SCHEDULE
    titles |= {"width": "Width", "per_class": "A class", "units": "Units"}
    titles |= {"terms": "Weights", "options": "Also"}
    caption = "The rivals. A class: its prototypes, or its slots in ProtoPool's pool."
    return _table(inventory.rivals(), titles, caption)
