"""How a claim of the paper meets our records, and the rule that gives its verdict."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, cast

from cctlib.data.cifar import REORDERED
from cctlib.errors import InputError
from cctlib.runs.benchmark import Benchmark
from cctlib.runs.recipe import recipe
from cctlib.runs.record import Record
from cctlib.spec import ModelName, Profile, Spec
from cctpaper.released.results import Estimate

HOLDS, FAILS, INCONCLUSIVE = "holds", "does not hold", "inconclusive"
SMALL, UNTESTED = "not tested at the paper's scale", "not tested"
VERDICTS = (HOLDS, FAILS, INCONCLUSIVE, SMALL, UNTESTED)
RULES = {
    HOLDS: "Our 95% interval lies wholly on the claim's side. A published accuracy holds only in "
    "runs at the paper's scale, if our mean lies in its range or above it.",
    FAILS: "The interval lies wholly on the other side, and either the runs are at the paper's "
    "scale, or the claim is about the design, so that any model can refute it.",
    INCONCLUSIVE: "The interval takes in both sides, or there is no interval.",
    SMALL: "Smaller runs point against the claim, or the claim is an accuracy of a network that we "
    "have not trained. A laptop's result does not refute a GPU's.",
    UNTESTED: "There are no records yet. The row fills in when there are.",
}
Find = Callable[[Spec], Record | None]
FindBenchmark = Callable[[str], Benchmark | None]


class NoRecords(Exception):
    """A claim needs runs that are not at hand."""


class Finding(NamedTuple):
    text: str
    margin: Estimate  # above 0 is what the claim predicts
    records: Sequence[Record] = ()
    protocol: str = ""  # if it does not follow from the records


class Shelf(NamedTuple):
    """One profile's records, asked for by recipe. Nothing here trains."""

    find: Find
    profile: Profile
    find_benchmark: FindBenchmark

    def benchmark(self, name: str) -> Benchmark:
        if not (found := self.find_benchmark(name)):
            raise NoRecords
        return found

    def runs(self, name: str, model: str, setting: str = "", **data: int) -> list[Record]:
        """Every seed of a model, with changes to its data if any."""
        if model == "wide-resnet":
            model, setting = "linear", model
        seeds, chosen = recipe(name).plan(self.profile).seeds, cast(ModelName, model)
        try:
            specs = [recipe(name).spec(chosen, self.profile, seed, setting) for seed in seeds]
        except InputError:  # a model or setting that the recipe does not have
            raise NoRecords from None
        return self._all([spec.update({"data": data}) for spec in specs])

    def sweep(self, name: str, sweep: str, model: str) -> list[Record]:
        specs = recipe(name).sweep(sweep, self.profile)
        return self._all([spec for spec in specs if spec.model == model])

    def _all(self, specs: list[Spec]) -> list[Record]:
        found = [record for record in map(self.find, specs) if record]
        if not found or len(found) < len(specs):  # some of the seeds could be the lucky ones
            raise NoRecords
        return found


class Claim(NamedTuple):
    statement: str
    published: str
    measure: Callable[[Shelf], Finding]
    evidence: str = ""  # a file, from the project's root
    kind: Literal["comparison", "accuracy", "design"] = "comparison"


class Entry(NamedTuple):
    claim: Claim
    finding: Finding | None
    verdict: str


def at_scale(records: Sequence[Record]) -> bool:
    """The paper's recipe, on the whole data set."""
    return all(r.spec.profile == "paper" and r.data.caveat in ("", REORDERED) for r in records)


def side(margin: Estimate) -> int:
    """1 if the whole interval is for the claim, -1 if it is against it, and otherwise 0."""
    if math.isnan(margin.ci95) or abs(margin.mean) <= margin.ci95:
        return 0
    return 1 if margin.mean > 0 else -1


def verdict(claim: Claim, finding: Finding) -> str:
    decisive = claim.kind == "design" or at_scale(finding.records)
    lean = side(finding.margin)
    if claim.kind == "accuracy":
        if not decisive:
            return SMALL
        lean = 1 if finding.margin.mean >= 0 else lean
    if lean < 0:
        return FAILS if decisive else SMALL
    return HOLDS if lean else INCONCLUSIVE


def judge(
    claim: Claim, find: Find, profile: Profile = "laptop", benchmark: FindBenchmark = lambda _: None
) -> Entry:
    """By the `paper` profile's records if they are all there, and else by those of `profile`."""
    profiles: list[Profile] = ["smoke"] if profile == "smoke" else ["paper", profile]
    for each in profiles:
        try:
            finding = claim.measure(Shelf(find, each, benchmark))
        except NoRecords:
            continue
        return Entry(claim, finding, verdict(claim, finding))
    return Entry(claim, None, UNTESTED)
