"""What a reader must know of the runs behind a table or a figure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cctlib import Record
from cctlib.data import CLASS_LABELS
from cctlib.spec import BackboneSpec
from cctpaper.measures.latent import ALIVE, DUPLICATE
from cctpaper.rivals.catalog import RIVALS

INTERVALS = "Ours: mean ± 95% interval over seeds."
CROPPED = "Images are cropped to the true box, in training and in testing."
RETRIEVED = (
    "DINOv2's pretraining set was retrieved partly with CUB's and ImageNet's training images."
)
HEALTH = (
    f"A concept is dead if it comes first on under {ALIVE:.0%} of the patches. A living one is a "
    f"duplicate if its attention over all patches correlates above {DUPLICATE} with another "
    "living one's."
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
    """For a caption: the backbone, the seeds, and each data set's one caveat."""
    backbones = _distinct((_backbone(run.spec.backbone) for run in records), "; ")
    notes = [f"{backbones}; {_seeds(records)}."]
    notes += ["Smoke profile." for run in records if run.spec.profile == "smoke"]
    return _distinct(filter(None, [*notes, *map(_caveat, records), *_mishaps(records)]), " ")


def configuration(run: Record) -> str:
    """What a run shares with its other seeds alone."""
    return run.spec.update({"seed": 0}).key


def _seeds(records: Sequence[Record]) -> str:
    """How many a configuration has, as a range if some have fewer."""
    seeds = defaultdict(set)
    for run in records:
        seeds[configuration(run)].add(run.spec.seed)
    counts = [len(own) for own in seeds.values()] or [0]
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
    """All the conditions."""
    seeds = sorted({run.spec.seed for run in records})
    profiles = _distinct((run.spec.profile for run in records), ", ")
    which = f"{'seeds' if len(seeds) > 1 else 'seed'} {_distinct(seeds, ', ')}"
    notes = [f"Profile {profiles}; {'; '.join(_sources(records))}; {which}."]
    notes += [note for run in records for note in _about_data(run)]
    for run in records:
        if "dinov2" in run.spec.backbone.name and run.spec.data.name in ("cub", "imagenet"):
            notes.append(RETRIEVED)
    return _distinct(filter(None, [*notes, *_mishaps(records)]), " ")


def _mishaps(records: Sequence[Record]) -> list[str]:
    notes = []
    copies = {(run.spec.data.name, run.data.fingerprint) for run in records}
    if len(copies) > len(dict(copies)):
        notes.append("These runs used differing copies of the data.")
    for (device, precision), count in Counter((r.device, r.precision) for r in records).items():
        if not device.startswith("cpu"):
            name = device.partition(" ")[2]
            notes.append(f"{count} of {len(records)} runs were on {name} ({precision}).")
    diverged = sum(run.diverged for run in records)
    if diverged:
        notes.append(f"{diverged} of {len(records)} runs diverged, and count at an earlier epoch.")
    return notes


def _distinct(words: Iterable[object], joint: str) -> str:
    return joint.join(dict.fromkeys(map(str, words)))


def _reads_patches(run: Record) -> bool:
    head = run.spec.head
    if run.spec.model == "cct-grounded":
        return True
    if run.spec.model in RIVALS:
        return RIVALS[run.spec.model].needs_patches
    if run.spec.model == "linear":
        return head.global_tokens == "patches"
    slots_do = head.slots_read == "patches" and run.spec.model != "ct"
    return bool(run.data.spatial_concepts or slots_do or head.global_tokens == "patches")


def _sources(records: Sequence[Record]) -> Iterator[str]:
    """Each data set with each backbone, and how many of the runs that read patches pooled them."""
    pools: dict[str, Counter[int | None]] = defaultdict(Counter)
    for run in records:
        counts = pools[f"{run.spec.data.name} with {describe_backbone(run.spec.backbone)}"]
        if _reads_patches(run):
            counts[run.spec.backbone.pool] += 1
    for source, counts in pools.items():
        sides = sorted(side for side in counts if side)
        if len(counts) > 1:
            each = " and to ".join(f"{n} × {n} in {counts[n]}" for n in sides)
            yield f"{source}, patches pooled to {each} of the {counts.total()} runs that read them"
        elif sides:
            yield f"{source}, patches pooled to {sides[0]} × {sides[0]}"
        else:
            yield source


def _about_data(run: Record) -> Iterator[str]:
    yield run.data.caveat
    if run.spec.data.crop_to_box:
        yield CROPPED
    if run.data.concept_labels == "class":
        yield CLASS_LABELS
