"""What a reader must know of the runs behind a table or a figure."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cctlib import Record
from cctlib.data import CLASS_LABELS
from cctlib.spec import BackboneSpec
from cctpaper.measures.latent import ALIVE, DUPLICATE

INTERVALS = "Our numbers are means over the seeds, with 95% intervals."
CROPPED = "Images are cropped to the true box, in training and in testing."
RETRIEVED = (
    "DINOv2's pretraining set was retrieved partly with CUB's and ImageNet's training images."
)
DEAD = f"A concept is dead if under {ALIVE:.0%} of the patches attend to it more than to any other."
HEALTH = (
    f"{DEAD} It is a duplicate if its attention correlates above {DUPLICATE} with that of another "
    "living concept."
)


def describe_backbone(spec: BackboneSpec) -> str:
    random = spec.weights == "untrained"
    training = {
        "none": "untrained and frozen" if random else "frozen",
        "all": "trained from scratch" if random else "fine-tuned",
    }
    details = [training.get(str(spec.finetune), f"last {spec.finetune} blocks trained")]
    if spec.size:
        details.append(f"{spec.size} px")
    if "num_heads" in spec.options:
        details.append(f"{spec.options['num_heads']} attention heads")
    if spec.bf16:
        details.append("bf16")
    name = "compact transformer" if spec.name == "compact" else spec.name
    return f"{name} ({', '.join(details)})"


def briefly(records: Sequence[Record]) -> str:
    """Return a caption's end: the backbone, the seeds, and each data set's main caveat."""
    backbones = _distinct((_backbone(run.spec.backbone) for run in records), "; ")
    notes = [f"Backbone: {backbones}; {_seeds(records)}."]
    notes += ["Smoke profile." for run in records if run.spec.profile == "smoke"]
    return _distinct([*notes, *map(_caveat, records), *_mishaps(records)], " ")


def configuration(run: Record) -> str:
    """Return the key that a run shares with its other seeds alone."""
    return run.spec.update({"seed": 0}).key


def _seeds(records: Sequence[Record]) -> str:
    """Say how many seeds a configuration has, as a range if some have fewer."""
    distinct = {run.spec.key: run for run in records}
    counts = Counter(map(configuration, distinct.values())).values() or [0]
    span = _distinct([min(counts), max(counts)], " to ")
    return f"{span} {'seeds' if max(counts) > 1 else 'seed'}"


def _backbone(spec: BackboneSpec) -> str:
    name = spec.name.rpartition("/")[2]
    return describe_backbone(spec.model_copy(update={"name": name, "size": None}))


def _caveat(run: Record) -> str:
    what, colon, _ = run.data.caveat.partition(":")
    if not colon or run.spec.data.name == "cifar100":  # the order of its rows moves no conclusion
        return ""
    if "optimistic" in run.data.caveat:
        return f"{what}, which the backbone may have seen."
    return f"{what}."


def provenance(records: Sequence[Record]) -> str:
    """Return all the conditions of these runs, for a table that mixes data sets."""
    seeds = _distinct(sorted(run.spec.seed for run in records), ", ")
    profiles = _distinct((run.spec.profile for run in records), ", ")
    notes = [f"Profile {profiles}; {_distinct(map(_source, records), '; ')}; seeds {seeds}."]
    for run in records:
        notes.append(run.data.caveat)
        if run.spec.data.crop_to_box:
            notes.append(CROPPED)
        if run.data.concept_labels == "class":
            notes.append(CLASS_LABELS)
        if "dinov2" in run.spec.backbone.name and run.spec.data.name in ("cub", "imagenet"):
            notes.append(RETRIEVED)
    return _distinct([*notes, *_mishaps(records)], " ")


def _mishaps(records: Sequence[Record]) -> list[str]:
    notes = []
    copies = {(run.spec.data.name, run.data.fingerprint) for run in records}
    if len(copies) > len(dict(copies)):
        notes.append("These runs used differing copies of the data.")
    on_gpus = [run for run in records if not run.device.startswith("cpu")]
    if on_gpus:
        cards = _distinct(sorted(run.device.partition(" ")[2] for run in on_gpus), " or ")
        precisions = _distinct((run.precision for run in on_gpus), ", ")
        notes.append(f"{len(on_gpus)} of {len(records)} runs were on {cards} ({precisions}).")
    diverged = sum(run.diverged for run in records)
    if diverged:
        notes.append(f"{diverged} of {len(records)} runs diverged, and count at an earlier epoch.")
    return notes


def _distinct(words: Iterable[object], joint: str) -> str:
    return joint.join(dict.fromkeys(str(word) for word in words if word != ""))


def _source(run: Record) -> str:
    side = run.spec.backbone.pool
    pooled = f", patches pooled to {side} × {side}" if side else ""
    return f"{run.spec.data.name} with {describe_backbone(run.spec.backbone)}{pooled}"
