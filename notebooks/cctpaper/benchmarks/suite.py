"""The benchmarks by name, and how one is run and recorded."""

from collections.abc import Callable

import click
import torch

from cctlib.cli import HELP
from cctlib.files import output_dir
from cctlib.progress import say
from cctlib.runs import COMMIT, Runner, versions
from cctlib.training import choose_device, describe
from cctpaper.benchmarks import (
    by_image,
    debugging,
    folders,
    images,
    near_copies,
    own_speed,
    papers,
    pixels,
    steps,
    streams,
)
from cctpaper.benchmarks.record import Benchmark, Row

BENCHMARKS: dict[str, Callable[[Runner], list[Row]]] = {
    "streams": lambda _: streams.streams(),
    "extraction": lambda _: images.extraction() + images.probes(),
    "overhead": lambda _: steps.overhead(),
    "footprint": lambda _: steps.footprint(),
    "memory": lambda _: steps.memory(),
    "costs": steps.costs,
    "costs-paper": lambda runner: steps.costs(runner, "paper"),
    "costs-smoke": lambda runner: steps.costs(runner, "smoke", rounds=2),
    "by-image": by_image.by_image,
    "pixels": lambda _: pixels.pixels(),
    "photo-folders": lambda _: folders.folders(),
    "rules": lambda _: folders.rules(),
    "shortcuts": lambda _: debugging.shortcuts(),
    "near-copies": lambda _: near_copies.growth(),
    "own-scale": lambda _: own_speed.own_scale(),
    "own-speed": lambda _: own_speed.own_speed(),
    "step": lambda _: papers.step(),
    "step-smoke": lambda _: papers.step("smoke", "short", rounds=2),
    "heads": lambda _: papers.heads(),
}
# The same measurements under names of their own, so that a GPU's records stand beside a CPU's.
ON_A_GPU = {f"{name}-gpu": BENCHMARKS[name] for name in ("heads", "overhead", "step")}
BENCHMARKS |= ON_A_GPU


def measure(name: str, runner: Runner) -> Benchmark:
    """Run a benchmark, and write its record among the runner's results."""
    say(f"Measuring {name}. Leave the machine idle.")
    found = Benchmark(
        commit=COMMIT,
        device=describe(choose_device()),
        threads=torch.get_num_threads(),
        versions=versions(),
        rows=BENCHMARKS[name](runner),
    )
    file = runner.results / "benchmarks" / f"{name}.json"
    found.save(file)
    say(f"Wrote {file}")
    return found


@click.command("python -m cctpaper.benchmarks", context_settings=HELP)
@click.argument("names", nargs=-1, required=True, type=click.Choice([*BENCHMARKS]))
@click.option("--out", metavar="DIR", help="Write results/ under DIR.")
def command(names: list[str], out: str | None) -> None:
    """Measure, and write results/benchmarks/NAME.json. Use an idle machine."""
    for name in names:
        measure(name, Runner(output_dir(out), train=False))
