"""The set-up tables, computed from the recipes, the models that they build, and the records."""

from collections.abc import Iterator

import torch

from cctlib.data import catalog
from cctlib.data.splits import split
from cctlib.explain.style import MODELS
from cctlib.explain.text import Table
from cctlib.rivals.constraint import NestedRival
from cctlib.rivals.names import RIVALS
from cctlib.runs.recipe import recipe
from cctlib.runs.runner import Runner
from cctlib.spec import Profile, Spec
from cctlib.training.build import build_head, shape_of
from cctpaper.released import published
from cctpaper.released.results import describe_backbone

RECIPES = ("mnist", "cifar100", "cub", "imagenet")
CONTROLS = ("shuffled", "untrained")  # they take the headline runs' settings
PER_CLASS = ("protopnet", "protopool", "deformable-protopnet", "protopformer")


def _specs(*profiles: Profile) -> Iterator[tuple[str, str, Spec]]:
    """The recipe, setting and first seed's spec of every run of these profiles."""
    for profile in profiles:
        for name in RECIPES:
            if plan := recipe(name).profiles.get(profile):
                for setting in ("", *(each for each in plan.settings if each not in CONTROLS)):
                    for spec in recipe(name).specs(profile, setting, plan.seeds[:1]):
                        yield name, setting, spec


def _count(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def data_sizes(runner: Runner) -> Table:
    columns = ("Classes", "Global concepts", "Spatial concepts", "Train", "Validation", "Test")
    rows = []

    def add(title: str, counts: list[int], source: str) -> None:
        cells = dict(zip(columns, (f"{count:,}" for count in counts), strict=False))
        rows.append({"Data": title} | dict.fromkeys(columns, "") | cells | {"Counted from": source})

    for name in RECIPES:
        specs = (
            spec for of, setting, spec in _specs("laptop", "paper") if (of, setting) == (name, "")
        )
        if record := next(filter(None, map(runner.find, specs)), None):
            facts = record.data
            task = [facts.classes, facts.global_concepts, facts.spatial_concepts]
            add(recipe(name).title, [*task, facts.train, facts.validation, facts.test], "a record")
        else:
            add(recipe(name).title, [n for _, n in recipe(name).task], "the recipe; no run yet")
    for name in ("mnist", "cifar100"):
        spec = recipe(name).specs("smoke")[0].data
        data = catalog.load(spec.name)
        names = (data.class_names, data.concept_names, data.parts.names if data.parts else ())
        add(f"{data.name} (built in)", [*map(len, (*names, *split(data, spec)))], "the data")
    return Table(rows, "Data sets and their splits. Validation images come from the training set.")


def backbones() -> Table:
    rows = {}
    for name, _, spec in _specs("paper", "laptop"):
        shape = shape_of(spec.backbone)
        rows[spec.profile, name, spec.backbone.name, shape.size] = {
            "Profile": spec.profile,
            "Data": recipe(name).title,
            "Backbone": describe_backbone(spec.backbone.model_copy(update={"size": None})),
            "Input (px)": str(shape.size),
            "Patch grid": f"{shape.rows} × {shape.columns}",
            "Width": str(shape.dim),
            "Parameters": f"{shape.parameters:,}",
        }
    return Table(list(rows.values()), "Backbones as each recipe builds them, with no classifier.")


def parameter_counts() -> Table:
    rows = {}
    for name, setting, spec in _specs("paper", "laptop"):
        if setting and spec.backbone.name == recipe(name).specs(spec.profile)[0].backbone.name:
            continue  # a variant of a run that is listed
        shape = shape_of(spec.backbone)
        with torch.device("meta"):
            head = _count(build_head(spec, shape.dim, **recipe(name).task.counts(spec)))
        stated = published.PARAMETERS.get((name, spec.model), "")
        rows[spec.profile, name, spec.backbone.name, spec.model] = {
            "Profile": spec.profile,
            "Data": recipe(name).title,
            "Backbone": spec.backbone.name,
            "Model": MODELS[spec.model].label,
            "Head": f"{head:,}",
            "Total, ours": f"{(head + shape.parameters) / 1e6:.2f}M",
            "Total, published": stated if spec.profile == "paper" else "",
        }
    return Table(list(rows.values()), "Parameters. Linear's head includes its concept probe.")


def _extras(spec: Spec) -> str:
    """The options that the paper's recipes do not have."""
    names = ("smoothing", "given", "concise", "location", "consistency", "distinctness", "balance")
    weights = {name: getattr(spec.train, name) for name in names} | {"whiten": spec.backbone.whiten}
    weights |= spec.head.model_dump(include={"feature_dropout", "top_k"})
    weights["vote_scale"] = spec.head.vote_scale * (spec.model == "cct-sealed")
    switches = {
        "SGD with step decay": spec.train.optimiser == "sgd",
        "all concepts global": spec.data.all_global,
        "relations": spec.head.relations,
        "last epoch tested": spec.train.keep == "last",
    }
    words = [f"{name} {weight:g}" for name, weight in weights.items() if weight]
    return ", ".join(words + [name for name, on in switches.items() if on])


def hyperparameters() -> Table:
    rows = []
    for name, setting, spec in _specs("paper", "laptop"):
        train, concepts = spec.train, spec.model != "linear"
        rows.append(
            {
                "Profile": spec.profile,
                "Data": recipe(name).title + (f", {setting}" if setting else ""),
                "Models": MODELS[spec.model].label,
                "Batch": str(train.batch),
                "Epochs (warm-up)": f"{train.epochs} ({train.warmup:g})"
                + (f" of {train.epoch_steps} steps" if train.epoch_steps else ""),
                "Rate": f"{train.lr:g}",
                "Weight decay": f"{train.weight_decay:g}",
                "Lambda, sparsity": f"{train.explanation:g}, {train.sparsity:g}" * concepts,
                "Width d": str(spec.head.width or "backbone's") * concepts,
                "Heads, dropout": f"{spec.head.heads}, {spec.head.dropout:g}" * concepts,
                "Augmentation": spec.data.augment,
                "Also": _extras(spec),
            }
        )
    alike: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for row in rows:
        alike.setdefault(tuple((row | {"Models": ""}).values()), []).append(row)
    merged = [
        same[0] | {"Models": ", ".join(row["Models"] for row in same)} for same in alike.values()
    ]
    return Table(merged, "Training settings: AdamW, linear warm-up, then cosine decay.")


def rival_settings() -> Table:
    rows = []
    profiles: tuple[Profile, ...] = ("paper", "laptop")
    for spec in (s for p in profiles for name in RECIPES for s in recipe(name).rivals(p, [0])):
        train, kind = spec.train, RIVALS[spec.model]
        weights = kind.WEIGHTS | spec.rival.weights
        also = {"smoothing": train.smoothing, "feature_dropout": spec.head.feature_dropout}
        rows.append(
            {
                "Profile": spec.profile,
                "Data": recipe(spec.data.name).title,
                "Model": MODELS[spec.model].label,
                "Backbone": spec.backbone.name,
                "Batch": str(train.batch),
                "Epochs": str(train.epochs),
                "Rate": f"{train.lr:g}",
                "Weight decay": f"{train.weight_decay:g}",
                "Width": "" if issubclass(kind, NestedRival) else str(spec.head.width or "full"),
                "A class": str(spec.rival.per_class) * (spec.model in PER_CLASS),
                "Units": str(spec.rival.units or ""),
                "Weights": ", ".join(f"{name} {x:g}" for name, x in (weights | also).items() if x),
            }
        )
    return Table(rows, "The rivals. A class: its prototypes, or its slots in ProtoPool's pool.")
