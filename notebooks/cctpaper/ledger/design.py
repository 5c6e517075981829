"""The measurements that need no runs: of the equations, the networks' sizes and the benchmarks."""

from typing import cast

import numpy as np
import torch

from cctlib import ConceptHead, recipe
from cctlib.training import build_head, shape_of
from cctpaper.benchmarks.record import ratios
from cctpaper.ledger.book import Check, Side, say
from cctpaper.ledger.evidence import Evidence, NoRecords
from cctpaper.ledger.judging import Finding
from cctpaper.ledger.measures import label
from cctpaper.stats import Estimate, estimate

ROUNDING = 0.05  # of a published count, in millions


@torch.no_grad()
def proposition(check: Check, evidence: Evidence, images: int = 200, concepts: int = 10) -> Finding:
    """Halve each concept's attention in a random CCT, and watch the class that it favours."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        head = ConceptHead(16, 5, concepts, heads=1).double().eval()
        before = head(torch.randn(images, 16, dtype=torch.float64))
    favoured = before.streams["global"].beta[:, 0].argmax(-1)
    rises = 0
    for concept in range(concepts):
        after = before.intervene(concept, scale=0.5, renormalise=False)
        change = after.logits.softmax(1) - before.logits.softmax(1)
        rises += int((change.gather(1, favoured[:, [concept]]) > 1e-12).sum())
    text = check.say(count=rises, trials=f"{images * concepts:,}")
    return Finding(text, Estimate(0.5 - rises, 0), ours=rises, against=0.5)


def _millions(name: str, side: Side) -> float:
    """Of parameters, in the paper's network."""
    spec = recipe(name).spec(side.model, "paper")
    shape = shape_of(spec.backbone)
    with torch.device("meta"):
        head = build_head(spec, shape.dim, **recipe(name).task.counts(spec))
    return (shape.parameters + sum(weight.numel() for weight in head.parameters())) / 1e6


def parameters(check: Check, evidence: Evidence) -> Finding:
    """Whether our count rounds to the bar."""
    ours = _millions(check.recipe, check.ours)
    bar = cast(float, check.bar)
    margin = Estimate(ROUNDING - abs(ours - bar), 0)
    return Finding(check.say(ours=f"{ours:.2f}"), margin, ours=ours, against=bar)


def extra_parameters(check: Check, evidence: Evidence) -> Finding:
    ratio = _millions(check.recipe, check.ours) / _millions(check.recipe, check.theirs[0])
    more = 100 * (ratio - 1)
    bar = cast(float, check.bar)
    text = check.say(ours=f"{more:.1f}", bar=f"{bar:g}")
    return Finding(text, Estimate(bar - more, 0), ours=more, against=bar)


def extra_time(check: Check, evidence: Evidence) -> Finding:
    """A step of the paper's whole network. Heads alone are another matter, and are named too."""
    models = (check.ours.model, check.theirs[0].model)
    whole = evidence.benchmark(check.benchmark)
    (row,) = whole.rows
    more = estimate([100 * (x - 1) for x in ratios(row, *models)])
    heads = evidence.benchmark("costs").row(data=check.recipe)
    frozen = say("frozen", times=f"{np.mean(ratios(heads, *models)):.0f}") if heads else ""
    bar = cast(float, check.bar)
    return Finding(
        check.say(ours=more.signed(1), bar=f"{bar:g}", frozen=frozen),
        Estimate(bar - more.mean, more.ci95),
        protocol=say("timed", batch=row["batch"], hardware=whole.hardware),
        ours=more.mean,
        against=bar,
        over="rounds",
    )


def memory_growth(check: Check, evidence: Evidence) -> Finding:
    """Whether the rival's memory grows by more than the bar, and ours by less."""
    first, *_, last = evidence.benchmark("memory").rows
    growth = {name: last["megabytes"][name] / x for name, x in first["megabytes"].items()}
    if not {check.ours.model, check.theirs[0].model} <= growth.keys():
        raise NoRecords
    ours = growth[check.ours.model]
    theirs = growth[check.theirs[0].model]
    bar = cast(float, check.bar)
    factors = ", ".join(f"{label(name)} {times:.1f}" for name, times in growth.items())
    return Finding(
        check.say(fewest=f"{first['classes']:,}", most=f"{last['classes']:,}", factors=factors),
        Estimate(min(theirs - bar, bar - ours), 0),
        protocol=say("weighed", batch=first["batch"]),
        ours=ours,
        against=theirs,
    )
