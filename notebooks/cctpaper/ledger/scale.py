"""How some runs differ from the paper's, worked out from their specs."""

from collections.abc import Sequence

from cctlib import Record, Spec, recipe
from cctlib.runs import differences
from cctlib.training import preprocessing_for, shape_of
from cctpaper.captions import describe_backbone
from cctpaper.datasets.cifar import REORDERED
from cctpaper.ledger.book import book, say


def whole_data(records: Sequence[Record]) -> bool:
    return all(run.data.caveat in ("", REORDERED) for run in records)


def at_scale(records: Sequence[Record]) -> bool:
    """The paper's recipe, on the whole data set."""
    return whole_data(records) and all(run.spec.profile == "paper" for run in records)


def _papers(run: Record) -> Spec | None:
    """The same model under the paper's recipe."""
    name = run.spec.data.name
    if name in book().tasks and run.spec.model in recipe(name).plan("paper").all_models:
        return recipe(name).spec(run.spec.model, "paper")
    return None


def same_network(records: Sequence[Record]) -> bool:
    """Whether the first run has the paper's network, data and loss, on whatever schedule."""
    run = records[0]
    papers = _papers(run)
    if not papers or not whole_data(records):
        return False
    free = {"profile", "backbone.size", "train.epochs", "train.warmup", "train.lr"}
    return differences(run.spec, papers).keys() <= free


def _passes(spec: Spec, images: int) -> str:
    """Over the training images, as an epoch may be a fixed number of steps."""
    steps = spec.train.epoch_steps
    return f"{spec.train.epochs * (steps * spec.train.batch / images if steps else 1):.3g}"


def schedule(run: Record) -> str:
    """How the run's epochs, image size and rate differ from the paper's."""
    papers = _papers(run)
    if not papers:
        return ""
    both = (run.spec, papers)
    pairs = {
        "epochs": [_passes(spec, run.data.train) for spec in both],
        "size": [str(preprocessing_for(spec.backbone).size) for spec in both],
        "rate": [f"{spec.train.lr:.3g}" for spec in both],
    }
    words = [say(name, ours=a, theirs=b) for name, (a, b) in pairs.items() if a != b]
    return ", ".join(words) or say("same_recipe")


def seeds(count: int, planned: int) -> str:
    if count < planned:
        return f"{count} of {planned} seeds"
    return "1 seed" if count == 1 else f"{count} seeds"


def protocol(records: Sequence[Record], counted: str, quoted: bool) -> str:
    """What the runs were, beside the paper's network. A `quoted` figure had another."""
    if at_scale(records):
        return say("at_scale", seeds=counted)
    spec = records[0].spec
    backbone = describe_backbone(spec.backbone).rpartition("/")[2]
    if spec.backbone.name == "compact":
        shape = shape_of(spec.backbone)
        backbone += f", {shape.rows * shape.columns} tokens"
    sizes = [run.data.train for run in records]
    images = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    words = say("smaller", backbone=backbone, images=images, seeds=counted)
    task = book().tasks.get(spec.data.name)
    return f"{words}; {say('papers', network=task.network)}" if task and not quoted else words
