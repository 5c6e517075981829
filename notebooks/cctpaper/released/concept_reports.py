"""Tables about spatial and latent concepts, and about backbones."""

from collections.abc import Mapping, Sequence

from cctlib.explain.style import MODELS
from cctlib.explain.text import Table
from cctlib.runs.record import Record
from cctlib.runs.scoring import latent
from cctpaper.released.reports import INTERVALS, cell
from cctpaper.released.results import (
    by_model,
    describe_backbone,
    estimate,
    grouped,
    provenance,
    values,
)

Groups = Mapping[str, Sequence[Record]]  # runs by the name of their setting
VIEWS = {"attention": "concept attention", "vectors": "concept vectors", "plain": "plain features"}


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
    rows = []
    for name, records in groups.items():
        for model, runs in by_model(records).items():
            if model == "linear" and not with_linear:
                continue
            row = {first: name, "Model": MODELS[model].label}
            for metric, title in columns.items():
                row[title] = cell(runs, metric, digits)
                if metric == each:
                    row["each seed"] = ", ".join(f"{x:.4g}" for x in values(runs, metric))
            rows.append(row)
    return Table(rows, _caption(caption, groups))


def _caption(text: str, groups: Groups) -> str:
    return f"{text} {INTERVALS} {provenance([run for runs in groups.values() for run in runs])}"


def by_backbone(records: Sequence[Record]) -> Table:
    groups = grouped(records, lambda run: describe_backbone(run.spec.backbone))
    columns = {"accuracy": "Accuracy", "uniform_attention_accuracy": "with uniform attention"}
    return by_setting(
        groups, "Backbone", columns, "Test accuracy (%).", "accuracy", with_linear=True
    )


def placement(groups: Groups) -> Table:
    columns = {
        "accuracy": "Accuracy",
        "pointing": "Pointing",
        "pointing_chance": "Chance",
        "spatial_average_precision": "Spatial mAP",
        "global_average_precision": "Global mAP",
    }
    caption = (
        "On the test set, in percent. Pointing: a concept that the image has, on a visible part, "
        "is most attended within one patch of that part; chance is a random patch. mAP: how well "
        "the attention ranks the images that have a concept above those that do not."
    )
    blind = {
        "pointing_fixed": "pointing, from the best fixed patch for each concept",
        "spatial_average_precision_chance": "spatial mAP",
        "global_average_precision_chance": "global mAP",
    }
    every = [run for runs in groups.values() for run in runs]
    found = {title: values(every, metric) for metric, title in blind.items()}
    if scores := [f"{xs[0]:.1f} {title}" for title, xs in found.items() if xs]:
        caption += f" Ignoring the image scores {'; '.join(scores)}."
    return by_setting(groups, "Loss", columns, caption, each="pointing")


def faithfulness(records: Sequence[Record]) -> Table:
    columns = {
        "accuracy": "Accuracy",
        "uniform_attention_accuracy": "with uniform attention",
        "swapped_attention_accuracy": "with another image's attention",
        "mean_value_accuracy": "with mean votes",
    }
    caption = (
        "Test accuracy (%). With mean votes, the image's own attention stays, and each concept's "
        "vote is its mean over the test set."
    )
    return by_setting({"": records}, "", columns, caption)


def health(groups: Groups) -> Table:
    columns = {
        "alive_distinct_concepts": "Alive and distinct",
        "dead_concepts": "Dead",
        "duplicate_concepts": "Duplicate",
        "accuracy": "Accuracy (%)",
        "uniform_attention_accuracy": "with uniform attention",
    }
    total = next(iter(groups.values()))[-1].data.spatial_concepts
    caption = (
        f"Of {total} latent concepts, on the test set. A concept is dead if it comes first on "
        f"under {latent.ALIVE:.0%} of the patches. A living one is a duplicate if its attention "
        f"over all patches correlates above {latent.DUPLICATE} with another living one's."
    )
    return by_setting(groups, "Loss", columns, caption, each="alive_distinct_concepts", digits=1)


def _at_k(runs: Sequence[Record], curve: str, ks: Sequence[int], name: str) -> dict[str, str]:
    curves = [run.curves[curve] for run in runs if curve in run.curves]
    points = {k: [each[k] for each in curves if k in each] for k in ks}
    return {f"{name} at {k}": estimate(xs).text(1) if xs else "" for k, xs in points.items()}


def retrieval(groups: Groups) -> Table:
    """Retrieval by query image, and clustering, from each way to describe an image."""
    rows: list[dict[str, str]] = []
    for view, title in VIEWS.items():
        for name, runs in groups.items():
            scores = _at_k(runs, f"precision_by_{view}", (1, 5, 9), "Precision")
            scores["NMI"] = cell(runs, f"nmi_by_{view}", 1)
            row = {"Images described by": title, "Loss": name, **scores}
            if view == "plain" and rows[-1] | {"Loss": name} == row:  # a frozen backbone
                rows[-1]["Loss"] = "either"
            else:
                rows.append(row)
    caption = (
        "On the test set, in percent. Precision at k: the share of an image's k nearest others, by "
        "cosine, that are of its class. NMI: between the classes and as many k-means clusters. "
        "Concept attention is what a reader sees, concept vectors are what the classifier gets, "
        "and plain features, the baseline, are the backbone's summary token."
    )
    return Table(rows, _caption(caption, groups))


def retrieval_by_concept(groups: Groups) -> Table:
    ks, some = (3, 5, 9), next(iter(groups.values()))[:1]
    rows = [
        {
            "Images": "a concept's top k",
            "Loss": name,
            **_at_k(runs, "purity_by_concept", ks, "Precision"),
        }
        for name, runs in groups.items()
    ]
    rows.append({"Images": "drawn at random", **_at_k(some, "purity_by_chance", ks, "Precision")})
    caption = (
        "Of the k test images that give a living concept most attention, the percentage that are "
        "of their commonest class. A concept that many classes share, such as water, rightly "
        "scores low."
    )
    return Table(rows, _caption(caption, groups))
