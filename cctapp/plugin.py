"""Registers the application's recipe, and the name that its data sets have in specs."""

from pathlib import Path

from cctlib.errors import MissingDataError
from cctlib.registry import register_dataset, register_recipe
from cctlib.spec import DataSpec


def _folder(spec: DataSpec) -> None:
    raise MissingDataError(
        "This model was trained on a folder. Pass cctlib.read_folder(folder, concepts) as data."
    )


register_dataset("folder", _folder)
register_recipe("own", Path(__file__).with_name("own.yaml"))
