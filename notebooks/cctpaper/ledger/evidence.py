"""The measurements behind the ledger's claims. Each takes a `Shelf` and gives a `Finding`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score

from cctlib.models.head import ConceptHead
from cctlib.runs.benchmark import ratios
from cctlib.runs.recipe import recipe
from cctlib.runs.record import Record
from cctlib.spec import ModelName, Spec
from cctlib.training.build import build_head, shape_of
from cctpaper.ledger.rules import Finding, NoRecords, Shelf
from cctpaper.released.results import Estimate, difference, estimate, grouped, values

Score = str | Callable[[Record], float]  # a metric's name, or a function of a record
AUDITED = [
    ("MNIST, end to end", "mnist", "cct-sa", ""),
    ("CIFAR-100, fine-tuned (BO-QSA)", "cifar100", "cct-boqsa", "finetuned"),
    ("CIFAR-100", "cifar100", "cct-sa", ""),
    ("CUB", "cub", "cct-sa", ""),
]
APPRECIABLE = 10  # percent more than CT


def _scores(runs: Sequence[Record], score: Score) -> list[float]:
    found = values(runs, score) if isinstance(score, str) else [*map(score, runs)]
    if len(found) < len(runs):
        raise NoRecords
    return found


def accuracy(shelf: Shelf, name: str, model: str, metric: str, published: str) -> Finding:
    runs = shelf.runs(name, model)
    ours, (mean, _, spread) = estimate(_scores(runs, metric)), published.partition("±")
    least = float(mean) - float(spread or 0)
    return Finding(ours.text(), Estimate(ours.mean - least, ours.ci95), runs)


def _total(model: ModelName) -> int:
    spec = recipe("cifar100").spec(model, "paper")
    shape = shape_of(spec.backbone)
    with torch.device("meta"):
        head = build_head(spec, shape.dim, **recipe("cifar100").task.counts(spec))
    return shape.parameters + sum(weight.numel() for weight in head.parameters())


def parameters(shelf: Shelf, model: ModelName, published: str) -> Finding:
    millions = _total(model) / 1e6
    off = abs(millions - float(published.removesuffix("M")))
    return Finding(f"{millions:.2f}M", Estimate(0.05 - off, 0))


def extra_parameters(shelf: Shelf) -> Finding:
    cct, ct = _total("cct-sa"), _total("ct")
    more = 100 * (cct / ct - 1)
    text = f"{more:.1f}% more on CIFAR-100, where {APPRECIABLE}% counts as appreciable"
    return Finding(text, Estimate(APPRECIABLE - more, 0))


def ahead(
    shelf: Shelf, name: str, model: str, rivals: Sequence[str], score: Score, setting: str = ""
) -> Finding:
    """A model against the best of those rivals that have records."""
    ours, theirs = shelf.runs(name, model, setting), []
    for rival in rivals:
        with suppress(NoRecords):
            theirs.append(shelf.runs(name, rival, setting))
    if not theirs:
        raise NoRecords
    best = max(theirs, key=lambda runs: np.mean(_scores(runs, score)))
    missing = f"; {len(rivals) - len(theirs)} not run" if len(theirs) < len(rivals) else ""
    which = f" ({best[0].spec.model}, the best of {len(theirs)}{missing})"
    return _gap(_scores(ours, score), _scores(best, score), ours + best, which * (len(rivals) > 1))


def _gap(ours: list[float], theirs: list[float], runs: list[Record], rival: str = "") -> Finding:
    gap, means = difference(ours, theirs), (np.mean(ours), np.mean(theirs))
    digits = 3 if max(means) < 1 else 2
    text = f"{means[0]:.{digits}f} against {means[1]:.{digits}f}{rival}: {gap.signed(digits)}"
    return Finding(text, gap, runs)


def _over(runs: list[Record], score: Score, bar: float, unit: str) -> Finding:
    found = estimate(_scores(runs, score))
    text = f"{found.text(1)}{unit}, where the claim needs over {bar:.3g}"
    return Finding(text, Estimate(found.mean - bar, found.ci95), runs)


def extra_time(shelf: Shelf) -> Finding:
    """A step of the paper's whole network. Heads alone are another matter, and are named too."""
    whole = shelf.benchmark("overhead")
    (row,) = whole.rows
    more = estimate([100 * (x - 1) for x in ratios(row, "cct-sa", "ct")])
    text = f"{more.signed(1)}% a training step, where {APPRECIABLE}% counts as appreciable"
    if heads := shelf.benchmark("costs").row(data="cifar100"):
        text += f"; on frozen features, {np.mean(ratios(heads, 'cct-sa', 'ct')):.0f} times CT's"
    protocol = f"the paper's CIFAR-100 network at batch {row['batch']}, on {whole.hardware}"
    return Finding(text, Estimate(APPRECIABLE - more.mean, more.ci95), protocol=protocol)


def memory_growth(shelf: Shelf) -> Finding:
    first, *_, last = shelf.benchmark("memory").rows
    growth = {name: last["megabytes"][name] / x for name, x in first["megabytes"].items()}
    each = ", ".join(f"{name} {times:.1f}" for name, times in growth.items())
    text = f"From {first['classes']} to {last['classes']:,} classes, the factor is: {each}"
    margin = min(growth["protopnet"] - 2, 2 - growth["cct-boqsa"])
    protocol = (
        f"our heads at the authors' ImageNet sizes, batch {first['batch']}; they keep only each "
        "prototype's best patch, so code that keeps whole maps grows faster"
    )
    return Finding(text, Estimate(margin, 0), protocol=protocol)


@torch.no_grad()
def proposition(shelf: Shelf, images: int = 200, concepts: int = 10) -> Finding:
    """Halve each concept's attention in a random CCT, and watch the class that it favours."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        head = ConceptHead(16, 5, concepts, heads=1).double().eval()
        before = head(torch.randn(images, 16, dtype=torch.float64))
    favoured, rises = before.streams["global"].beta[:, 0].argmax(-1), 0
    for concept in range(concepts):
        after = before.intervene(concept, scale=0.5, renormalise=False)
        change = after.logits.softmax(1) - before.logits.softmax(1)
        rises += int((change.gather(1, favoured[:, [concept]]) > 1e-12).sum())
    text = f"{rises} exceptions in {images * concepts:,} trials on a random head"
    return Finding(text, Estimate(0.5 - rises, 0))


def carried(shelf: Shelf) -> Finding:
    """The share of CCT's lead over chance that uniform attention takes, at its highest."""

    def lost(run: Record) -> float:
        own, uniform = run.metrics["accuracy"], run.metrics["uniform_attention_accuracy"]
        return 100 * (own - uniform) / max(own - 100 / run.data.classes, 1e-9)

    groups = {title: shelf.runs(*which) for title, *which in AUDITED}
    found = {title: estimate(_scores(runs, lost)) for title, runs in groups.items()}
    each, most = "; ".join(f"{t} {x.text(1)}" for t, x in found.items()), max(found.values())
    text = (
        f"Percent of its lead over chance that uniform attention takes (over 50 is needed): {each}"
    )
    records = [run for runs in groups.values() for run in runs]
    return Finding(text, Estimate(most.mean - 50, most.ci95), records)


def fewer_images(shelf: Shelf) -> Finding:
    sizes, means, runs = recipe("mnist").plan(shelf.profile).train_sizes, [], []
    for model in ("cct-sa", "ct"):
        groups = [shelf.runs("mnist", model, "few-images", train_size=size) for size in sizes]
        means.append(np.mean([_scores(group, "accuracy") for group in groups], 0).tolist())
        runs += [run for group in groups for run in group]
    return _gap(means[0], means[1], runs)


def early_accuracy(run: Record) -> float:
    rows = run.history[: math.ceil(len(run.history) / 3)]
    return float(np.mean([row["validation_accuracy"] for row in rows]))


def two_stages(shelf: Shelf) -> Finding:
    def still_to_fall(run: Record) -> float:
        right, loss = (
            np.array([row[f"validation_{name}"] for row in run.history])
            for name in ("accuracy", "explanation_loss")
        )
        chance, uniform = 100 / run.data.classes, 1 - 1 / run.data.global_concepts
        learned = np.argmax(right - chance >= 0.9 * (right.max() - chance))
        return float(100 * (loss[learned] - loss.min()) / (uniform - loss.min()))

    unit = "% of the explanation loss's fall is still to come once accuracy has 90% of its rise"
    return _over(shelf.runs("cifar100", "cct-sa"), still_to_fall, 50, unit)


def ablation(
    shelf: Shelf,
    sweep: str,
    claimed: Callable[[Spec], bool],
    rival: Callable[[Spec], bool],
    model: str = "cct-boqsa",
) -> Finding:
    """The best of some of CUB's points against the best of others, with the base's spread."""
    runs = shelf.sweep("cub", sweep, model)
    points = grouped(runs, lambda run: run.spec.update({"seed": 0}).key).values()
    groups = [
        max((values(p, "accuracy") for p in points if take(p[0].spec)), key=np.mean, default=[])
        for take in (claimed, rival)
    ]
    if not all(groups):
        raise NoRecords
    base = _scores(shelf.runs("cub", "cct-boqsa", "ablation"), "accuracy")
    error = estimate(base).ci95 * math.sqrt(len(base) * sum(1 / len(group) for group in groups))
    first, second = map(float, map(np.mean, groups))
    gap = Estimate(first - second, error)
    return Finding(f"{first:.2f} against {second:.2f}: {gap.signed()}", gap, runs)


def latent_purity(shelf: Shelf) -> Finding:
    runs = shelf.runs("cub", "cct-boqsa", "latent")
    ours, chance = ([r.curves[f"purity_by_{by}"][5] for r in runs] for by in ("concept", "chance"))
    return _gap(ours, chance, runs)


def latent_retrieval(shelf: Shelf) -> Finding:
    runs = shelf.runs("cub", "cct-boqsa", "latent")
    unit = f"% (plain features: {runs[0].curves['precision_by_plain'][5]:.1f})"
    chance = 100 / runs[0].data.classes
    return _over(runs, lambda run: run.curves["precision_by_attention"][5], chance, unit)


def latent_clusters(shelf: Shelf) -> Finding:
    runs = shelf.runs("cub", "cct-boqsa", "latent")
    labels = np.arange(runs[0].data.test) % runs[0].data.classes
    chance = normalized_mutual_info_score(labels, np.random.RandomState(0).permutation(labels))
    unit = f"% (plain features: {runs[0].metrics['nmi_by_plain']:.1f})"
    return _over(runs, "nmi_by_attention", 100 * chance, unit)


def below_800_classes(shelf: Shelf) -> Finding:
    cct, plain = (
        [run for run in shelf.sweep("imagenet", "classes", model) if run.data.classes < 800]
        for model in ("cct-boqsa", "linear")
    )
    gaps = np.subtract(_scores(cct, "accuracy"), _scores(plain, "accuracy"))
    gap = estimate(gaps.tolist())
    text = f"ahead at {(gaps > 0).sum()} of {len(gaps)} sizes; over them, {gap.signed()}"
    return Finding(text, gap, cct + plain)


def at_1000_classes(shelf: Shelf) -> Finding:
    wide = shelf.sweep("imagenet", "concepts", "cct-boqsa")
    cct = [run for run in wide if (run.data.classes, run.data.spatial_concepts) == (1000, 150)]
    plain = [
        run for run in shelf.sweep("imagenet", "classes", "linear") if run.data.classes == 1000
    ]
    if not cct or not plain:
        raise NoRecords
    return _gap(_scores(cct, "accuracy"), _scores(plain, "accuracy"), cct + plain)
