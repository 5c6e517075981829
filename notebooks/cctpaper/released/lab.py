"""The `Lab` that is bound to one recipe, and serves lists of records."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from cctlib import Record, Spec, recipe
from cctpaper import lab
from cctpaper.outputs import CHECK_VARIABLE
from cctpaper.released.results import Swept

__all__ = ["CHECK_VARIABLE", "Lab"]


class Lab(lab.Lab):
    def __init__(self, name: str | None = None, /, **parameters: Any) -> None:
        super().__init__(**parameters)
        self.name = name or ""

    def specs(self, setting: str = "") -> list[Spec]:
        specs = recipe(self.name).specs(self.profile, setting, self.parameters.seeds)
        return [*map(self._overridden, specs)]

    def runs(self, setting: str = "") -> list[Record]:
        return self.runner.run_all(self.specs(setting))

    def rivals(self) -> list[Record]:
        specs = recipe(self.name).rivals(self.profile, self.parameters.seeds)
        return self.runner.run_all(map(self._overridden, specs))

    def has(self, setting: str) -> bool:
        return setting in recipe(self.name).plan(self.profile).settings

    def on(self, name: str) -> "Lab":
        other = copy(self)
        other.name = name
        return other

    def runs_by_train_size(self, setting: str) -> list[Record]:
        runs = self.frame(self.name, setting, train_sizes=True)
        return self.records(runs.sort_values("train_size", kind="stable"))

    def sweep(self, name: str) -> Swept:
        records = self.records(self.frame(self.name, sweep=name))
        return Swept(recipe(self.name).plan(self.profile).sweeps[name].fields, records)

    def trials(self, rivals: bool = False) -> list[Record]:
        return self.runner.run_all(recipe(self.name).trials(self.profile, rivals))

    def train_now(self) -> list[Record]:
        self.runner = self.afresh().runner
        return self.runs()

    def ship(self, records: Sequence[Record], setting: str = "") -> None:
        self.keep_heads("-".join(filter(None, [self.name, setting])), records)

    def finish(self, records: Sequence[Record] = ()) -> None:
        self.ship(records)
        super().finish()
