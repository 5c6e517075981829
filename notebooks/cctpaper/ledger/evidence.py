"""Finds the runs that a claim names, and decides which seeds count. Nothing here trains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import pandas as pd

import cctlib
from cctlib import Record, Spec, recipe
from cctlib.errors import InputError
from cctlib.spec import Profile
from cctpaper.benchmarks.record import Benchmark
from cctpaper.captions import configuration
from cctpaper.ledger import scoring
from cctpaper.ledger.book import FILE, Side

Find = Callable[[Spec], Record | None]
FindBenchmark = Callable[[str], Benchmark | None]


class NoRecords(Exception):
    """A claim needs runs that are not at hand."""


class Evidence(NamedTuple):
    """The records of one profile, and of one of its settings if that is given."""

    find: Find
    profile: Profile
    find_benchmark: FindBenchmark
    setting: str = ""
    strict: bool = True  # a run that no recipe makes is an error; else it has no records

    def benchmark(self, name: str) -> Benchmark:
        found = self.find_benchmark(name)
        if not found:
            raise NoRecords
        return found

    def frame(self, name: str, side: Side, score: str) -> pd.DataFrame:
        """The side's runs as `framed` gives them, with the score in `value`."""
        specs = self.specs(name, side)
        settings = recipe(name).plan(self.profile).settings
        own = settings.get(self._setting(side))
        arriving = self.profile == "paper" or bool(own and own.on_request)
        runs = framed(self.records(specs, arriving))
        runs = runs.assign(planned=len({spec.seed for spec in specs}), score=side.score or score)
        return runs.assign(value=self.column(runs, side.score or score))

    def column(self, runs: pd.DataFrame, score: str) -> pd.Series:
        try:
            return scoring.column(runs, score)
        except KeyError:
            self.lacks(f"the score {score!r}, which the record {runs.index[0]} lacks")

    def specs(self, name: str, side: Side) -> list[Spec]:
        """The side's runs, among those that the recipe plans."""
        chosen = recipe(name)
        plan = chosen.plan(self.profile)
        setting = self._setting(side)
        if setting in plan.settings:
            models = plan.settings[setting].models or plan.models
        else:
            models = {} if setting else plan.all_models
        specs = []
        if side.sweep in plan.sweeps and not setting:
            specs = chosen.sweep(side.sweep, self.profile)
        elif side.model in models and not side.sweep:
            specs = chosen.specs(self.profile, setting, models=[side.model])
        if side.train_sizes:
            sizes = [{"data": {"train_size": size}} for size in plan.train_sizes]
            specs = [spec.update(size) for size in sizes for spec in specs]
        specs = [spec for spec in specs if side.takes(spec)]
        if not specs:
            wanted = side.model_copy(update={"setting": setting}).model_dump(exclude_defaults=True)
            self.lacks(f"the runs {wanted}, which the recipe {name} ({self.profile}) lacks")
        return specs

    def records(self, specs: Sequence[Spec], arriving: bool = False) -> list[Record]:
        """Every seed, or while they are `arriving` the first N. Others could be lucky."""
        found: list[Record] = []
        for seed in dict.fromkeys(spec.seed for spec in specs):
            wanted = [spec for spec in specs if spec.seed == seed]
            runs = [*filter(None, map(self.find, wanted))]
            if len(runs) < len(wanted):
                if arriving:
                    break
                raise NoRecords
            if found and copies(runs) != copies(found):  # so it differs in more than the seed
                break
            found += runs
        if not found:
            raise NoRecords
        return found

    def lacks(self, what: str) -> NoReturn:
        if self.strict and self.profile != "smoke":  # whose recipes are cut down
            raise InputError(f"A claim needs {what}. Correct the recipe, or the claim in {FILE}.")
        raise NoRecords

    def _setting(self, side: Side) -> str:
        """A side's `12-heads` is `short-12-heads` on the evidence of `short`."""
        return "-".join(filter(None, [self.setting, side.setting]))


def framed(records: Sequence[Record]) -> pd.DataFrame:
    """`cctlib.results()` with each `record`, and a `point` that only a run's other seeds share."""
    runs = cctlib.results(records)
    by_key = {run.spec.key: run for run in records}
    runs = runs.assign(record=pd.Series(by_key))
    return runs.assign(point=[configuration(run) for run in runs.record])


def copies(records: Sequence[Record]) -> set[str]:
    """Of the data, that these runs used."""
    return {run.data.fingerprint for run in records}
