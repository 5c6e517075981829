"""What a notebook holds: it asks for runs as a frame, and saves what is made from them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from itertools import count
from pathlib import Path
from typing import Any, Self

import pandas as pd

import cctlib
from cctapp.saving import writable
from cctapp.tables import csv_text
from cctlib import Record, Runner, Spec, recipe
from cctlib.errors import InputError, MissingRecordError, MissingWeightsError
from cctlib.files import MARKER, cache_dir, project_dir
from cctlib.progress import say, warn
from cctlib.runs import COLUMNS
from cctlib.spec import Profile
from cctpaper import summary
from cctpaper.benchmarks.record import Benchmark, find_benchmark
from cctpaper.looks import labelled
from cctpaper.outputs import Outputs, Runs
from cctpaper.parameters import REDONE_VARIABLE, from_notebook
from cctpaper.shipping import ship

# The parameter that replaces the values of each sweep.
SWEPT = {
    "lambda": "lambdas",
    "rate": "rates",
    "concepts": "concept_counts",
    "classes": "class_counts",
}
HERE = Path(__file__).parent


class Lab(Outputs):
    """Validates a notebook's parameters, and serves runs under them."""

    def __init__(self, **parameters: Any) -> None:
        self.parameters = from_notebook(parameters)
        self.profile = self.parameters.profile
        super().__init__(self.parameters.root, self.profile)
        redone = Path(os.environ[REDONE_VARIABLE]) if os.environ.get(REDONE_VARIABLE) else None
        self.runner = Runner(
            self.root, fresh=self.parameters.fresh, train=not self.checking, redone=redone
        )
        own = project_dir() / "notebooks" / "cctpaper"
        if (project_dir() / MARKER).exists() and own.is_dir() and not own.samefile(HERE):
            warn(f"{own} is not the cctpaper in use. Start the notebook from {own.parent}.")
        if self.root != project_dir():
            say(f"Figures and results go to {self.root}.")

    @property
    def as_committed(self) -> bool:
        """Whether these are the runs that a notebook's text describes, and so can check."""
        return self.profile == "laptop" and not self.parameters.overrides_recipe

    def frame(
        self,
        name: str,
        setting: str = "",
        *,
        models: Sequence[str] = (),
        rivals: bool = False,
        sweep: str = "",
        train_sizes: bool = False,
        profile: Profile | None = None,
    ) -> pd.DataFrame:
        """Return `cctlib.results()` for some of a recipe's runs, with their labels in `method`.

        What has no record is trained, unless its setting is `on_request`, or it belongs to another
        profile: then the frame has only the runs that there are.

        Args:
            models: these alone, which may be your own.
            rivals: the rival methods too.
            sweep: every point of this ablation.
            train_sizes: each run at each of the recipe's numbers of training images.
            profile: in place of the notebook's.
        """
        chosen = recipe(name)
        profile = profile or self.profile
        plan = chosen.plan(profile)
        seeds = self.parameters.seeds
        swept: list[tuple[str, str]] = []
        if sweep:
            values = getattr(self.parameters, SWEPT.get(sweep, ""), None)
            specs = chosen.sweep(sweep, profile, seeds, values)
            swept = plan.sweeps[sweep].fields
            setting = plan.sweeps[sweep].setting
        elif setting and setting not in plan.settings:
            if not any(setting in each.settings for each in chosen.profiles.values()):
                raise InputError(f"{name} has no setting {setting!r}: {', '.join(plan.settings)}.")
            specs = []
        else:
            specs = chosen.specs(profile, setting, seeds, models)
            specs += chosen.rivals(profile, seeds) if rivals else []
        if sweep and models:
            specs = [spec for spec in specs if spec.model in models]
        if train_sizes:
            sizes = sorted(self.parameters.train_sizes or plan.train_sizes)
            specs = [spec.update({"data": {"train_size": n}}) for n in sizes for spec in specs]
            swept = [("data", "train_size")]
        specs = [self._overridden(spec, swept) for spec in specs]
        on_request = setting in plan.settings and plan.settings[setting].on_request
        if on_request or profile != self.profile:
            records = [*filter(None, map(self.runner.find, specs))]
        else:
            records = self.runner.run_all(specs)
        apart = [COLUMNS[".".join(field)] for field in swept]
        return self.frame_of(records, apart).assign(setting=setting)

    def tuning(self, name: str, setting: str = "", rivals: bool = False) -> pd.DataFrame:
        """Return a recipe's tuning runs, which no parameter but the profile changes."""
        chosen = recipe(name)
        specs = chosen.trials(self.profile, rivals, setting)
        if specs and setting and chosen.plan(self.profile).settings[setting].on_request:
            records = [*filter(None, map(self.runner.find, specs))]
        else:
            records = self.runner.run_all(specs)
        fields = [column for column in COLUMNS.values() if column != "dataset"]
        return self.frame_of(records, fields).assign(setting=setting)

    def frame_of(self, records: Sequence[Record], apart: Sequence[str] = ()) -> pd.DataFrame:
        """Return any records as such a frame. See `looks.labelled` for `apart`."""
        self._records.update({run.spec.key: run for run in records})
        return labelled(cctlib.results(records), apart)

    def history(self, runs: pd.DataFrame) -> pd.DataFrame:
        """List each epoch of these runs. `passes` counts those over the training images."""
        rows = [{"key": run.spec.key} | row for run in self.records(runs) for row in run.history]
        epochs = pd.DataFrame(rows or {"key": [], "epoch": [], "step": []}).set_index("key")
        epochs = epochs.join(runs.drop(columns=epochs.columns, errors="ignore"))
        length = epochs.epoch_steps * epochs.batch / epochs.train_images
        return epochs.assign(passes=epochs.epoch * length.fillna(1))

    def curves(self, runs: pd.DataFrame) -> pd.DataFrame:
        """List each point of these runs' curves, with its `curve`, `count` and `value`."""
        rows = [
            (run.spec.key, name, *point)
            for run in self.records(runs)
            for name, curve in run.curves.items()
            for point in curve.items()
        ]
        points = pd.DataFrame(rows, columns=["key", "curve", "count", "value"])
        return points.set_index("key").join(runs)

    def _overridden(self, spec: Spec, swept: Sequence[tuple[str, str]] = ()) -> Spec:
        epochs = self.parameters.epochs
        rate = self.parameters.lr
        own = spec.train
        train = {"lr": rate} if rate and ("train", "lr") not in swept else {}
        if epochs and own.epochs not in (0, epochs) and ("train", "epochs") not in swept:
            # The warm-up keeps its share of the run.
            train |= {"epochs": epochs, "warmup": round(own.warmup * epochs / own.epochs, 4)}
        return spec.update({"train": train})

    def afresh(self) -> Self:
        """Return a lab that trains all it is asked for, and keeps the records out of `results/`."""
        other = copy(self)
        other.runner = Runner(cache_dir() / "scratch", fresh=True)
        return other

    def benchmark(self, name: str, fresh: bool | None = None) -> Benchmark:
        """Return a benchmark's record. It is measured if there is none, or under `fresh`."""
        if fresh is None:
            fresh = self.parameters.fresh and self.profile != "smoke"
        found = None if fresh else find_benchmark(self.runner, name)
        if found:
            return found
        if self.checking:
            raise MissingRecordError(f"The benchmark {name} has no record. Run `make reproduce`.")
        from cctpaper.benchmarks.suite import measure  # it loads the demos, which few need

        return measure(name, self.runner)

    def costs(self) -> Benchmark:
        """Return the benchmark of time and memory for this profile's models and rivals."""
        name = "costs" if self.profile == "laptop" else f"costs-{self.profile}"
        return self.benchmark(name, self.parameters.fresh)

    def own_folder(self) -> Path:
        """Place a user's models beside the notebook, where JupyterLab can open their reports."""
        elsewhere = self.checking or self.parameters.out or self.profile == "smoke"
        return self.scratch("your_data") if elsewhere else Path("my_models").absolute()

    def new_model(self) -> Path:
        """Return a free name for a model there. Only an unedited example is written over."""
        folder = self.own_folder()
        if not self.parameters.folder:
            with suppress(InputError):
                return writable(folder / "example.safetensors")
        stem = "model"
        numbers = count(2)
        while any(folder.glob(f"{stem}.*")):
            stem = f"model-{next(numbers)}"
        return folder / f"{stem}.safetensors"

    def keep_heads(self, prefix: str, runs: Runs) -> None:
        """Copy each concept model's first seed to `results/heads`, as PREFIX-MODEL."""
        # Whole networks of the paper's size stay in the cache.
        if self.checking or self.profile != "laptop":
            return
        latest_first = sorted(self.records(runs), key=lambda run: -run.spec.seed)
        first = {run.spec.model: run for run in latest_first if run.spec.model != "linear"}
        for model, record in first.items():
            try:
                source = self.runner.model_file(record)
            except MissingWeightsError as error:
                warn(str(error))
                continue
            ship(source, self.runner.results / "heads" / f"{prefix}-{model}.safetensors")

    def finish(self) -> None:
        """Rewrite `summary.csv` and the headline table from all the records."""
        if self.checking:
            return
        smoke = self.profile == "smoke"
        known = [run for run in self.runner.records() if (run.spec.profile == "smoke") == smoke]
        streams = None if smoke else find_benchmark(self.runner, "streams")
        text = csv_text(summary.summary(known, streams))
        self._save(self.root / "results" / "summary", {".csv": text.encode()})
        self.table("headline", summary.headline(known, self.profile))
