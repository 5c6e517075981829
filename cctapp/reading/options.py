"""What a user says about a folder and its tables. It overrules whatever the reader would guess."""

import os
from typing import Any

import pydantic

from cctlib.spec import Strict


class Reading(Strict):
    """The options of `cctlib.read_folder` and `cctlib.train`."""

    concepts: tuple[str, ...] = ()  # CSV files or workbooks
    skip_bad: bool = False  # leave out unusable images, and copies that cross classes or splits
    image_column: str | None = None
    class_column: str | None = None  # "folder" says that the folders are the classes
    group_column: str | None = None  # of subjects; "none" says to group only exact copies
    ignore: tuple[str, ...] = ()  # columns to pass over
    categorical: tuple[str, ...] = ()  # columns that give a concept for each of their values
    encoding: str | None = None  # of a CSV file, such as "cp1250"

    @property
    def guesses_groups(self) -> bool:
        return self.group_column != "none"

    @pydantic.field_validator("concepts", "ignore", "categorical", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> list[str]:
        return [str(given)] if isinstance(given, str | os.PathLike) else [*map(str, given or ())]
