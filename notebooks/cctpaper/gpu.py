"""`make gpu`: the benchmarks, then the paper's recipes, cheapest first. Run it again to go on."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import click
import torch

import cctlib
from cctlib.cli import HELP, main
from cctlib.errors import CCTError, InputError, MissingDataError
from cctlib.files import output_dir
from cctlib.progress import say
from cctlib.spec import Profile
from cctlib.training import choose_device
from cctpaper.benchmarks.record import find_benchmark
from cctpaper.benchmarks.suite import ON_A_GPU, measure
from cctpaper.datasets import catalog

PUBLISHED = ("linear", "ct", "cct-sa")


class Stage(NamedTuple):
    recipe: str
    setting: str = ""
    models: tuple[str, ...] = ()  # all that the setting has, if none is named


# First what has a published figure, then the rest; each by rising cost.
STAGES = (
    Stage("mnist", models=("ct", "cct-sa")),
    Stage("cifar100", models=PUBLISHED),
    Stage("cifar100", "12-heads"),
    Stage("cub", models=("ct", "cct-sa")),
    Stage("cifar100", "controls"),
    Stage("mnist"),
    Stage("mnist", "few-images"),
    Stage("mnist", "swapped-rates"),
    Stage("cifar100"),
    Stage("imagenet"),
    Stage("imagenet", "12-heads"),
    Stage("cub"),
    Stage("cub", "transformer"),
    Stage("cub", "convolutional"),
)


class TimeIsUp(KeyboardInterrupt):
    """Stops the work wherever it is, as Ctrl-C would."""


def specs_of(stage: Stage, profile: Profile) -> Iterator[cctlib.Spec]:
    """Seed by seed, so that a stop leaves models that can be compared."""
    recipe = cctlib.recipe(stage.recipe)
    plan = recipe.plan(profile)
    if stage.setting and stage.setting not in plan.settings:
        return
    specs = recipe.specs(profile, stage.setting, models=stage.models)
    for spec in sorted(specs, key=lambda spec: spec.seed):
        if stage.setting == "few-images":
            yield from (spec.update({"data": {"train_size": n}}) for n in plan.train_sizes)
        else:
            yield spec


def work(runner: cctlib.Runner, profile: Profile) -> list[str]:
    """Do all the work, and list what failed and why. One failure does not stop the rest."""
    failures = []
    for name in ON_A_GPU if profile == "paper" else ("step-smoke",):
        try:
            if not find_benchmark(runner, name):
                measure(name, runner)
        except CCTError as error:
            failures.append(str(error))
    for stage in STAGES:
        waiting = [spec for spec in specs_of(stage, profile) if not runner.find(spec)]
        try:
            if waiting:
                catalog.load(waiting[0].data.name)
            failures += _trained(runner, waiting)
        except MissingDataError as error:
            say(f"Passing over {stage.recipe} {stage.setting}".strip() + f": {error}")
        except CCTError as error:
            failures.append(str(error))
    return failures


def _trained(runner: cctlib.Runner, specs: list[cctlib.Spec]) -> list[str]:
    """Train the runs. One that is out of memory is tried again with its blocks recomputed."""
    with suppress(torch.OutOfMemoryError):
        runner.run_all(specs)
        return []
    failures = []
    for spec in specs:
        for recompute in "0", "1":
            gc.collect()
            torch.cuda.empty_cache()
            os.environ["CCT_RECOMPUTE"] = recompute
            with suppress(torch.OutOfMemoryError):
                runner.run(spec)
                break
        else:
            failures.append(
                f"{spec.key} does not fit in this GPU's memory. Raise train.accumulate."
            )
    del os.environ["CCT_RECOMPUTE"]
    return failures


def _stop(*_: object) -> None:
    raise TimeIsUp


@click.command("python -m cctpaper.gpu", help=__doc__, context_settings=HELP)
@click.option("--hours", type=click.FloatRange(0, 1e6, min_open=True), help="Stop after so long.")
@click.option("--profile", type=click.Choice(["paper", "smoke"]), default="paper")
@click.option("--out", metavar="DIR", help="Write results/ under DIR.")
def command(hours: float | None, profile: Profile, out: str | None) -> int:
    runner = cctlib.Runner(output_dir(out, profile))
    if profile == "paper" and choose_device().type == "cpu":
        raise InputError("PyTorch finds no GPU. PROFILE=smoke tries this command on a CPU.")
    signal.signal(signal.SIGALRM, _stop)
    signal.setitimer(signal.ITIMER_REAL, 3600 * (hours or 0))
    try:
        failures = work(runner, profile)
    except TimeIsUp:
        print("Stopped. The same command goes on from the last checkpoint.")
        return 0
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    for failure in dict.fromkeys(failures):
        print(f"cctlib: {failure}", file=sys.stderr)
    print(f"The records are in {runner.results}. `make notebooks` puts them in the tables.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(command=command))
