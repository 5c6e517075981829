"""Makes `pytest --nbval-lax notebooks` a pure check: nothing is written, no missing run trains."""

import os
import tempfile
from functools import partial

import nbval.kernel
import pytest
from jupyter_client import BlockingKernelClient

from cctpaper.kernel import transport


def pytest_configure(config: pytest.Config) -> None:
    os.environ["CCT_CHECK"] = "1"
    config.option.nbval_current_env = True  # whatever kernels this machine has registered
    # Over TCP, kernels that start side by side now and then take each other's ports.
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    nbval.kernel.KernelManager = partial(nbval.kernel.KernelManager, config=transport(folder.name))
    # JupyterLab stores each cell's history, and nbval would not.
    execute = BlockingKernelClient.execute
    BlockingKernelClient.execute = lambda *given, **options: execute(
        *given, **options | {"store_history": True}
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A notebook's cells share a kernel, so xdist must give them all to one worker."""
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
