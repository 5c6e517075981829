"""Prepares the heads that ship with the package, and checks how sure they are of their answers.

`python -m cctpaper.shipping` writes that check to results/calibration.csv.
"""

import sys
from pathlib import Path
from typing import Any

import click
import pandas as pd

from cctlib.cli import HELP, main
from cctlib.data.splits import sample
from cctlib.errors import InputError
from cctlib.files import project_dir, write_bytes, write_text
from cctlib.progress import say
from cctlib.runs import load, percent
from cctlib.runs.calibration import calibrated, logits_of
from cctlib.runs.model_file import read_card, read_whole, write
from cctlib.training import Job

PHOTOS = 6000  # test photos on which a head is checked, which is enough for all of CUB's
# By how a head's name starts. The features of these take longest to extract.
FEWER_PHOTOS = {"cifar100": 1000, "cub-isolated": 1000, "wbcatt": 400}


def ship(source: Path, target: Path) -> None:
    """Copy a saved model to where it ships from, and see that it is calibrated."""
    if source != target:
        if target.exists():
            read_card(target)  # refuses a file that is no model
        write_bytes(target, source.read_bytes())
    calibrate(target)


def calibrate(file: Path) -> None:
    """Fit a temperature for a saved model whose header has none. Its tensors stay as they are."""
    card, state = read_whole(file)
    if card.temperature:
        return
    model = load(file)
    job = Job(model.spec, model=model.network)
    job.extract(job.splits.validation)
    write(file, card.model_copy(update={"temperature": calibrated(model, job).temperature}), state)


def check(file: Path) -> dict[str, Any]:
    """Measure a head's accuracy on test photos, and the mean probability of its answers."""
    model = load(file)
    job = Job(model.spec, model=model.network)
    fewer = [count for start, count in FEWER_PHOTOS.items() if file.stem.startswith(start)]
    ids = sample(job.splits.test, min([PHOTOS, *fewer]))
    job.extract(ids)
    logits = logits_of(job, ids)
    return {
        "head": file.stem,
        "weights": read_card(file).weights,
        "temperature": model.temperature,
        "validation_photos": len(job.splits.validation),
        "test_photos": len(ids),
        "accuracy": percent(logits.argmax(1) == job.data.labels[ids]),
        "mean_probability": percent(model.probabilities(logits).amax(1)),
        "uncalibrated": percent(logits.softmax(1).amax(1)),
    }


@click.command("python -m cctpaper.shipping", context_settings=HELP)
@click.argument("heads", nargs=-1)
def command(heads: list[str]) -> None:
    """Check some shipped HEADS, or all of them, and update results/calibration.csv."""
    results = project_dir() / "results"
    files = {file.stem: file for file in sorted(results.glob("heads/*.safetensors"))}
    for name in heads:
        if name not in files:
            raise InputError(f"There is no head {name!r} in {results / 'heads'}.")
    record = results / "calibration.csv"
    earlier = pd.read_csv(record, dtype={"weights": str}) if record.exists() else pd.DataFrame()
    rows = {row["head"]: row for row in earlier.to_dict("records")}
    for name in heads or files:
        calibrate(files[name])
        row = check(files[name])
        say(f"{name}: {row['mean_probability']:.1f}% sure, and {row['accuracy']:.1f}% right")
        rows[name] = row
        table = pd.DataFrame([rows[head] for head in files if head in rows])
        write_text(record, table.to_csv(index=False, float_format="%.4g", lineterminator="\n"))


if __name__ == "__main__":
    sys.exit(main(command=command))
