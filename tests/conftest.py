import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from cctlib import registry
from cctlib.errors import CCTError
from cctlib.files import data_dir
from cctlib.runs.recipes import recipe
from cctlib.runs.record import Record, pack
from cctpaper.datasets import catalog

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REAL_DATA = data_dir()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has an empty cache and data folder, runs on the CPU, and registers for itself."""
    monkeypatch.setenv("CCT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CCT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("CCT_DEVICE", "cpu")
    for name in ("CCT_CHECK", "CCT_HOME", "CCT_PROGRESS_LOG", "CCT_GRAPH"):
        monkeypatch.delenv(name, raising=False)
    yield
    for name in [name for name, entry in registry.HEADS.items() if not entry.from_plugin]:
        del registry.HEADS[name]
    registry.LOSSES.clear()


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


@pytest.fixture(scope="session")
def chromium():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
    if not found:
        (pytest.fail if os.environ.get("CCT_TEST_ALL") else pytest.skip)("needs Chromium on PATH")
    return found


@pytest.fixture(scope="session")
def kernel():
    """One kernel for many notebooks, to import torch once. nbval starts a new one for each."""
    from jupyter_client import AsyncKernelManager
    from jupyter_core.utils import run_sync

    from cctpaper.kernel import transport

    with tempfile.TemporaryDirectory() as folder:
        manager = AsyncKernelManager(config=transport(folder))
        yield manager
        if manager.has_kernel:
            run_sync(manager.shutdown_kernel)(now=True)


@pytest.fixture
def run_all(kernel):
    """Runs a notebook through papermill in a folder, with this test's variables."""
    import nbformat
    import papermill

    def run(file, folder, **parameters):
        own = {name: value for name, value in os.environ.items() if name.startswith("CCT_")}
        start = [
            f"import os; os.chdir({str(folder)!r}); os.environ.pop('CCT_HOME', None)",
            f"os.environ.pop('CCT_CHECK', None); os.environ.update({own!r})",
            "%reset -f",
        ]
        copy = nbformat.read(file, 4)
        copy.cells.insert(0, nbformat.v4.new_code_cell("\n".join(start)))
        return papermill.execute_notebook(copy, None, parameters, km=kernel, progress_bar=False)

    return run
