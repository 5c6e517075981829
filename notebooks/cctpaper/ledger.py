"""Finds the runs behind a claim, and measures them. Notebook 13 has the claims and the verdicts."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cctlib import Record, Runner, Spec, recipe
from cctlib.spec import Profile
from cctpaper.captions import configuration, describe_backbone
from cctpaper.datasets.cifar import REORDERED
from cctpaper.stats import Estimate, ci95, difference

Score = str | Callable[[Record], float]  # a metric's name, or a function of a run

ENOUGH_SEEDS = 3  # with fewer, Student's interval is too wide to say anything
# For the scores that are a share of the test images: which images count.
PER_IMAGE: dict[Score, Callable[[Record], np.ndarray]] = {
    "accuracy": lambda run: run.answers("class_right"),
    "concept_accuracy": lambda run: run.answers("concept_right"),
    "right_class_wrong_concept": lambda run: (
        run.answers("class_right") & ~run.answers("concept_right")
    ),
}
STAND_INS = {
    "facebook/dinov2-small": "frozen DINOv2-S",
    "vit_large_patch16_224.augreg_in21k_ft_in1k": "frozen ViT-Large",
    "compact": "a smaller network",
}


class Measurement(NamedTuple):
    """A number of ours, and what it rests on."""

    mean: float
    ci95: float  # half the width of the interval; NaN if there is none
    seeds: int = 0  # of the side that has fewest; 0 if nothing was trained
    stand_in: str = ""  # empty at the paper's scale

    def __str__(self) -> str:
        return Estimate(self.mean, self.ci95).text(1)


class Evidence:
    """The records of what the recipes plan. Nothing here trains."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def runs(self, name: str, model: str, profile: Profile, setting: str = "") -> list[Record]:
        """Return a model's seeds that have records."""
        return self._found(recipe(name).specs(profile, setting, models=[model]))

    def sweep(self, name: str, model: str, profile: Profile, sweep: str) -> list[Record]:
        """Return a model's runs at every point of an ablation, or none if one is missing."""
        specs = [spec for spec in recipe(name).sweep(sweep, profile) if spec.model == model]
        runs = self._found(specs)
        return runs if len(runs) == len(specs) else []

    def by_size(self, profile: Profile) -> tuple[list[Record], list[Record]]:
        """Return CCT's and CT's runs on small MNIST sets, at the same sizes and seeds.

        The sizes are those that both have run at the first seed. A seed counts once it has all.
        """
        mnist = recipe("mnist")
        plan = mnist.plan(profile)

        def pair(size: int, seed: int) -> list[Record]:
            specs = mnist.specs(profile, "few-images", [seed], ["cct-sa", "ct"])
            return self._found([spec.update({"data": {"train_size": size}}) for spec in specs])

        sizes = [size for size in plan.train_sizes if len(pair(size, plan.seeds[0])) == 2]
        pairs = []
        for seed in plan.seeds:
            found = [pair(size, seed) for size in sizes]
            if all(len(both) == 2 for both in found):
                pairs += found
        return [cct for cct, _ in pairs], [ct for _, ct in pairs]

    def _found(self, specs: Sequence[Spec]) -> list[Record]:
        """Return the records. One from another copy of the data is no seed of the first."""
        runs = [run for run in map(self.runner.find, specs) if run]
        return [run for run in runs if run.data.fingerprint == runs[0].data.fingerprint]


def value(run: Record, score: Score = "accuracy") -> float:
    """Return a run's score, at the last epoch if the record has that."""
    if callable(score):
        return score(run)
    return run.metrics.get(f"last_epoch_{score}", run.all_metrics[score])


def level(runs: Sequence[Record], score: Score = "accuracy") -> Measurement | None:
    """Measure the runs' mean score. Return None if there are no runs."""
    if not runs:
        return None
    means = seed_means(runs, score)
    if len(means) >= ENOUGH_SEEDS:
        half = ci95(means)
    elif score in PER_IMAGE:
        half = ci95(_image_means(runs, score))
    else:
        half = math.nan
    return Measurement(float(np.mean(means)), half, len(means), _stand_in(runs[0]))


def lead(
    first: Sequence[Record], second: Sequence[Record], score: Score = "accuracy"
) -> Measurement | None:
    """Measure the first runs' mean score minus the second's. Return None if a side has no runs."""
    if not first or not second:
        return None
    ours = seed_means(first, score)
    theirs = seed_means(second, score)
    gap = difference(ours, theirs)
    seeds = min(len(ours), len(theirs))
    if first[0].data.fingerprint != second[0].data.fingerprint:
        half = math.nan  # the two sides differ in their data too
    elif seeds >= ENOUGH_SEEDS:
        half = gap.ci95
    elif score in PER_IMAGE:
        half = ci95(_image_means(first, score) - _image_means(second, score))
    else:
        half = math.nan
    return Measurement(gap.mean, half, seeds, _stand_in(first[0]))


def best(runs: Sequence[Record]) -> list[Record]:
    """Return the seeds of the configuration that is most accurate on validation data."""
    groups = defaultdict(list)
    for run in runs:
        groups[configuration(run)].append(run)
    return max(groups.values(), key=_validation_accuracy, default=[])


def _validation_accuracy(runs: Sequence[Record]) -> float:
    scores = [0 if run.diverged else run.history[-1]["validation_accuracy"] for run in runs]
    return float(np.mean(scores))


def seed_means(runs: Sequence[Record], score: Score = "accuracy") -> list[float]:
    """Return each seed's mean score, in the order in which the seeds first appear."""
    values = defaultdict(list)
    for run in runs:
        values[run.spec.seed].append(value(run, score))
    return [float(np.mean(own)) for own in values.values()]


def _image_means(runs: Sequence[Record], score: Score) -> np.ndarray:
    return 100 * np.mean([PER_IMAGE[score](run) for run in runs], axis=0)


def _stand_in(run: Record) -> str:
    """Name what took the place of the paper's network or data, if anything did."""
    if run.spec.profile != "paper":
        return STAND_INS.get(run.spec.backbone.name, describe_backbone(run.spec.backbone))
    return "" if run.data.caveat in ("", REORDERED) else "reduced data"
