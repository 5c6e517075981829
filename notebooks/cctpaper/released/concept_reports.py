"""Tables about spatial and latent concepts, and about backbones."""

from collections.abc import Sequence

import pandas as pd

from cctlib import Record
from cctlib.explain.text import Table
from cctlib.runs.frame import curves
from cctpaper.captions import HEALTH
from cctpaper.looks import TITLES
from cctpaper.released import shapes
from cctpaper.released.results import describe_backbone, grouped, values
from cctpaper.released.shapes import Groups

VIEWS = {"attention": "concept attention", "vectors": "concept vectors", "plain": "plain features"}


def _all(groups: Groups) -> list[Record]:
    return [run for runs in groups.values() for run in runs]


def _titled(*metrics: str) -> dict[str, str]:
    return {metric: TITLES[metric] for metric in metrics}


def by_setting(
    groups: Groups,
    first: str,
    columns: dict[str, str],
    caption: str,
    each: str = "",
    digits: int = 2,
    with_linear: bool = False,
) -> Table:
    """A row for each setting and model. The metric `each` has every seed beside its mean."""
    runs = shapes.stacked(groups)
    runs = runs if with_linear else runs[runs.model != "linear"]
    frame = shapes.means(runs, ["group", "method"], [*columns])
    if each in columns and each in runs:
        seeds = runs.dropna(subset=each).groupby(["group", "method"])[each]
        listed = seeds.agg(lambda found: ", ".join(f"{x:.4g}" for x in found))
        frame.insert(2 * [*columns].index(each) + 2, "each seed", listed)
    return shapes.table(frame, columns | {"group": first}, caption, _all(groups), digits)


def by_backbone(records: Sequence[Record]) -> Table:
    groups = grouped(records, lambda run: describe_backbone(run.spec.backbone))
    columns = _titled("accuracy", "uniform_attention_accuracy")
    return by_setting(groups, "Backbone", columns, "Test accuracy (%).", "accuracy", 2, True)


def placement(groups: Groups) -> Table:
    precisions = ["spatial_average_precision", "global_average_precision"]
    columns = _titled("accuracy", "pointing", "pointing_chance", *precisions)
    caption = (
        "On the test set, in percent. Pointing: a concept that the image has, on a visible part, "
        "is most attended within one patch of that part; chance is a random patch. mAP: how well "
        "the attention ranks the images that have a concept above those that do not."
    )
    blind = {"pointing_fixed": "pointing, from the best fixed patch for each concept"}
    blind |= {f"{metric}_chance": TITLES[metric] for metric in precisions}
    found = {title: values(_all(groups), metric) for metric, title in blind.items()}
    scores = [f"{xs[0]:.1f} {title}" for title, xs in found.items() if xs]
    if scores:
        caption += f" Ignoring the image scores {'; '.join(scores)}."
    return by_setting(groups, "Loss", columns, caption, each="pointing")


def faithfulness(records: Sequence[Record]) -> Table:
    changes = ("uniform_attention", "swapped_attention", "mean_value")
    columns = _titled("accuracy", *(f"{change}_accuracy" for change in changes))
    caption = (
        "Test accuracy (%). With mean votes, the image's own attention stays, and each concept's "
        "vote is its mean over the test set."
    )
    return by_setting({"": records}, "", columns, caption)


def health(groups: Groups) -> Table:
    counts = ["alive_distinct_concepts", "dead_concepts", "duplicate_concepts"]
    columns = _titled(*counts, "accuracy", "uniform_attention_accuracy")
    columns["accuracy"] = "Accuracy (%)"
    total = _all(groups)[-1].data.spatial_concepts
    caption = f"Of {total} latent concepts, on the test set. {HEALTH}"
    return by_setting(groups, "Loss", columns, caption, each=counts[0], digits=1)


def _at_k(groups: Groups, curve: str, ks: Sequence[int]) -> pd.DataFrame:
    """The runs, with a column for each of those points of a curve."""
    points = curves(_all(groups)).reset_index().drop_duplicates()
    wide = points[points.curve == curve].pivot(index="key", columns="count", values="value")
    return shapes.stacked(groups).join(wide.reindex(columns=ks).add_prefix("Precision at "))


def retrieval(groups: Groups) -> Table:
    """Retrieval by query image, and clustering, from each way to describe an image."""
    scores = ["Precision at 1", "Precision at 5", "Precision at 9", "NMI"]
    views = {}
    for view, title in VIEWS.items():
        runs = _at_k(groups, f"precision_by_{view}", [1, 5, 9])
        views[title] = shapes.means(runs.assign(NMI=runs.get(f"nmi_by_{view}")), ["group"], scores)
    caption = (
        "On the test set, in percent. Precision at k: the share of an image's k nearest others, by "
        "cosine, that are of its class. NMI: between the classes and as many k-means clusters."
    )
    frame = pd.concat(views, names=["Images described by"])
    return shapes.table(frame, {"group": "Loss"}, caption, _all(groups), 1)


def retrieval_by_concept(groups: Groups) -> Table:
    top = _at_k(groups, "purity_by_concept", [3, 5, 9]).assign(Images="a concept's top k")
    drawn = _at_k({"": _all(groups)[:1]}, "purity_by_chance", [3, 5, 9])
    runs = pd.concat([top, drawn.assign(Images="drawn at random")])
    frame = shapes.means(runs, ["Images", "group"], [*runs.filter(like="Precision at ")])
    caption = (
        "Of the k test images that give a living concept most attention, the percentage that are "
        "of their commonest class."
    )
    return shapes.table(frame, {"group": "Loss"}, caption, _all(groups), 1)
