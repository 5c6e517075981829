"""Registers the paper's recipes. In a `cctlib init` folder they lie in its own recipes/."""

from pathlib import Path

from cctlib.registry import register_recipe

HERE = Path(__file__).parent

for _file in [*HERE.glob("*.yaml")] or HERE.parents[2].glob("recipes/*.yaml"):
    register_recipe(_file.stem, _file)
