"""Makes `pytest --nbval-lax notebooks` a pure check: nothing is written, no missing run trains."""

import os

import pytest


def pytest_configure(config: pytest.Config) -> None:
    os.environ["CCT_CHECK"] = "1"
    config.option.nbval_current_env = True  # whatever kernels this machine has registered
