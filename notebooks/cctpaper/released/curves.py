"""Metrics against epochs, and against the size of the training set."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from cctlib import Record
from cctlib.runs.frame import history
from cctpaper.released.results import framed
from cctpaper.released.shapes import lines

Series = dict[float, list[float]]
LOSS = {"validation_explanation_loss": "validation explanation loss"}


def learning_curves(records: Sequence[Record], target: str, concept: str) -> Figure:
    """`target` and `concept` say what the classes and the concepts are."""
    runs = framed(records)
    length = (runs.epoch_steps * runs.batch / runs.train_images).fillna(1)
    epochs = runs[["method"]].assign(length=length).join(history(records))
    panels = {
        "validation_accuracy": f"validation {target} accuracy (%)",
        "validation_concept_accuracy": f"validation {concept} accuracy (%)",
    }
    return lines(epochs.assign(passes=epochs.epoch * epochs.length), "passes", panels | LOSS)


def against_train_size(records: Sequence[Record], target: str, concept: str) -> Figure:
    panels = {
        "accuracy": f"test {target} accuracy (%)",
        "concept_accuracy": f"test {concept} accuracy (%)",
    }
    figure = lines(framed(records, ["train_size"]), "train_images", panels | LOSS)
    for axes in figure.axes:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
    return figure
