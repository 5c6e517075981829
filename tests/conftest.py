import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from cctlib.data import catalog
from cctlib.errors import CCTError
from cctlib.files import data_dir
from cctlib.runs.recipe import recipe
from cctlib.runs.record import Record, pack

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REAL_DATA = data_dir()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has an empty cache and data folder, and runs on the CPU."""
    monkeypatch.setenv("CCT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CCT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("CCT_DEVICE", "cpu")
    for name in ("CCT_CHECK", "CCT_HOME", "CCT_PROGRESS_LOG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def optional():
    """Calls something that needs real data or the model hub; skips without, unless CCT_TEST_ALL."""

    def call(function, *arguments):
        try:
            return function(*arguments)
        except CCTError as error:
            if os.environ.get("CCT_TEST_ALL"):
                raise
            pytest.skip(str(error))

    return call


@pytest.fixture
def real(monkeypatch, optional):
    """Opens a real data set from the user's data folder."""
    monkeypatch.setenv("CCT_DATA", str(REAL_DATA))
    return lambda name: optional(catalog.load, name)


@pytest.fixture
def scratch_spec():
    """A tiny network trained whole on the digits."""
    return recipe("mnist").spec("cct-sa", "smoke").update({"train": {"epochs": 3}})


@pytest.fixture
def frozen_spec():
    """A head with both streams on a tiny frozen ViT, on the scenes."""
    spec = recipe("cifar100").spec("cct-boqsa", "smoke")
    return spec.update({"head": {"streams": "both"}, "train": {"epochs": 2, "epoch_steps": 3}})


@pytest.fixture
def record():
    """Makes a record of MNIST's CT with a changed spec, and with invented metrics and answers."""
    template = Record.open(Path(__file__).parent / "fixtures" / "record-format-1.json")

    def make(changes, answers=None, **metrics):
        spec = recipe("mnist").spec("ct").update(changes)
        packed = {name: pack(np.array(values)) for name, values in (answers or {}).items()}
        return template.model_copy(update={"spec": spec, "metrics": metrics, "per_image": packed})

    return make
