"""The notebooks' parameters. papermill hands many over as text, and lets mistyped names pass."""

import ast
import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cctapp.reading.options import Reading
from cctlib.errors import InputError
from cctlib.files import output_dir, project_dir
from cctlib.spec import Profile, Strict

MARKER = "# Parameters"  # opens our parameters cells, and the cell that papermill injects
# Under a fresh `cctlib reproduce`, the folder in which runs are noted once they are redone.
REDONE_VARIABLE = "CCT_REDONE"
LISTS = ("seeds", "train_sizes", "lambdas", "rates", "concept_counts", "class_counts")
CHECKED = "_cct_parameters_checked"  # set among the notebook's variables


class Parameters(Strict):
    """Every parameter that a notebook may have. None leaves the recipe's value."""

    profile: Profile = "laptop"
    fresh: bool = False
    out: Path | None = None
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    epochs: PositiveInt | None = None
    lr: PositiveFloat | None = None
    train_sizes: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    lambdas: Annotated[list[NonNegativeFloat], Field(min_length=1)] | None = None
    rates: Annotated[list[PositiveFloat], Field(min_length=1)] | None = None
    concept_counts: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    class_counts: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    folder: Path | None = None  # this and the rest are for the user's own data
    concepts: Path | list[Path] | None = None
    model: str | None = None
    skip_bad: bool = False
    image_column: str | None = None
    class_column: str | None = None
    group_column: str | None = None
    ignore: str | list[str] | None = None
    categorical: str | list[str] | None = None
    encoding: str | None = None

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _from_text(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        if isinstance(value, str) and value.strip() in ("", "None", "none", "null"):
            return None
        if info.field_name in ("out", "folder") and type(value) is int:  # a folder named 2026
            return str(value)
        bracketed = isinstance(value, str) and value.startswith("[") and value.endswith("]")
        if (info.field_name in LISTS and isinstance(value, str)) or (
            info.field_name in ("concepts", "ignore", "categorical") and bracketed
        ):
            try:
                value = json.loads(value)
            except json.JSONDecodeError:
                raise ValueError('write a list in brackets, as in [1,2] or ["a","b"]') from None
        items = value if isinstance(value, list | tuple) else [value]
        if info.field_name not in ("fresh", "skip_bad") and any(
            isinstance(item, bool) for item in items
        ):
            raise ValueError("true and false make no sense here")
        if any(items.count(item) > 1 for item in items):
            raise ValueError("list each value once")
        return value

    @pydantic.model_validator(mode="after")
    def _smoke_stays_out(self) -> Self:
        if self.profile == "smoke" and self.root.resolve() == project_dir().resolve():
            raise ValueError("smoke never writes to the project's results; give another out")
        return self

    @property
    def reading(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Reading.model_fields}

    @property
    def overrides_recipe(self) -> bool:
        return any(getattr(self, name) for name in ("epochs", "lr", *LISTS))

    @property
    def root(self) -> Path:
        """Where `figures/` and `results/` go. The project's own hold the recipes as written."""
        if self.out:
            return self.out.expanduser().absolute()
        if self.profile == "smoke":
            return output_dir() / "build" / "smoke"
        return output_dir() / "build" / "custom" if self.overrides_recipe else output_dir()


def assigned_names(cell: str) -> list[str]:
    return [
        node.id
        for node in ast.walk(ast.parse(cell))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]


def check_names(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(dict.fromkeys(known))
    for name in given:
        if name not in known and not name.startswith("PAPERMILL_"):
            close = difflib.get_close_matches(name, known, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(
                f"There is no parameter named {name!r}.{hint} Choose from: {', '.join(known)}."
            )


def from_notebook(values: dict[str, Any]) -> Parameters:
    """Validate a running notebook's parameters, and look for one that was mistyped.

    papermill sets whatever it is given as a variable. Until the first call, a notebook has no
    other plain variables, so one that resembles a parameter, and is not passed here, is a slip.
    """
    from IPython import get_ipython

    shell = get_ipython()
    if shell and CHECKED not in shell.user_ns:
        plain = (str, int, float, list, type(None))
        names = [name for name, value in shell.user_ns.items() if isinstance(value, plain)]
        known = Parameters.model_fields
        check_names([x for x in names if difflib.get_close_matches(x, known, 1, 0.75)], values)
        shell.user_ns[CHECKED] = True
    return Parameters.parse(values, "these parameters")
