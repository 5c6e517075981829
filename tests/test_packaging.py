import subprocess
import sys
import tomllib

import yaml

import cctlib
from cctlib.files import project_dir


def test_environment_and_pyproject_ask_for_the_same():
    config = tomllib.loads((project_dir() / "pyproject.toml").read_text())
    project = config["project"]
    pip = [
        *project["dependencies"],
        *(x for y in project["optional-dependencies"].values() for x in y),
    ]
    conda = yaml.safe_load((project_dir() / "environment.yml").read_text())["dependencies"]
    through_pip = conda.pop()["pip"]
    conda += [x.split(",<")[0] for x in through_pip]
    renamed = {x.replace("pytorch", "torch").replace("-base", "") for x in conda}
    only_conda = {"python=3.12", "pip", "editables>=0.5"}
    only_conda |= {"playwright=1.58", "playwright-python=1.58"}
    assert renamed - only_conda == set(pip) - {"playwright>=1.58", "cctlib[onnx]"}


def test_importing_does_not_wait_for_torch():
    code = "import sys, cctlib.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_name_resolves():
    assert [getattr(cctlib, name).__name__ for name in cctlib.__all__] == cctlib.__all__
