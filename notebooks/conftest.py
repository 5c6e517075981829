"""Makes `pytest --nbval-lax notebooks` a pure check: nothing is written, no missing run trains."""

import os

import pytest


def pytest_configure(config: pytest.Config) -> None:
    os.environ["CCT_CHECK"] = "1"
    config.option.nbval_current_env = True  # whatever kernels this machine has registered


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A notebook's cells share a kernel, so xdist must give them all to one worker."""
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
