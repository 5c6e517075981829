"""Nothing loads a plotting library, or the paper's package, until something is drawn."""

import subprocess
import sys
from dataclasses import replace

import cctlib
from cctpaper.datasets import catalog

SCRIPT = """
import sys
from pathlib import Path

import cctlib
from cctapp import train
from cctpaper.datasets.scenes import write_example


def loaded():
    return {"matplotlib", "seaborn", "pandas.io.formats.style", "cctpaper.lab"} & set(sys.modules)


def page(result, *rest, draw=train.page):
    shown = result.model.explain(result.data.image(0))
    print(result, shown, shown.to_dict(), cctlib.audit(result.model, result.data))
    assert not loaded(), loaded()
    return draw(result, *rest)


train.page = page
images, table = write_example(Path("birds"), 36)
cctlib.train(images, table, out="m", profile="smoke", changes={"train": {"epochs": 1}})
assert not loaded(), loaded()
"""


def test_training_and_explaining_in_words_load_no_plotting_library(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert b"Linear probe" in done.stdout


def test_a_model_of_ones_own_is_drawn_under_its_name():
    shown = cctlib.load("scenes").explain(catalog.load("scenes").image(0))
    assert replace(shown, model="mine").figure().get_suptitle() == f"mine: {shown.prediction}"
