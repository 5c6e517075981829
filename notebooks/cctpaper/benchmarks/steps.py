"""The time and memory of whole training steps. The inputs are random, so no data is needed."""

import copy

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

from cctlib.models import Classifier, Tokens
from cctlib.runs import Runner, Task, recipe
from cctlib.spec import Profile, Spec
from cctlib.training import (
    Batch,
    Names,
    build_model,
    choose_device,
    choose_dtype,
    shape_of,
    steps_per_epoch,
)
from cctlib.training.device import autocast, quick_attention
from cctlib.training.optimising import build_optimiser, training_loss
from cctpaper.benchmarks.measuring import Work, alternate, peak_megabytes
from cctpaper.benchmarks.record import Row

COMPARED = ("cifar100", "cub", "imagenet")
MARKED = 12  # patches of an image that have a spatial concept
FROZEN = {"backbone": {"finetune": "none"}}


def _untrained(spec: Spec, task: Task) -> Classifier:
    names = Names(**{name: ("",) * count for name, count in task})
    return build_model(spec.update({"backbone": {"weights": "untrained"}}), names).train()


def training_step(
    spec: Spec, task: Task, labelled: bool = True, model: Classifier | None = None
) -> Work:
    """Return one step on a random batch. A frozen backbone's tokens are taken as cached."""
    model = model or _untrained(spec, task).to(choose_device())
    shape = shape_of(spec.backbone)
    size = spec.train.batch
    pool = spec.backbone.pool
    grid = (pool, pool) if pool else (shape.rows, shape.columns)
    inputs: torch.Tensor | Tokens = torch.randn(size, 3, shape.size, shape.size)
    if spec.backbone.finetune == "none":
        read = grid if model.head.needs_patches else (0, 0)
        inputs = Tokens(torch.randn(size, shape.dim), torch.randn(size, *read, shape.dim))
    targets = {}
    if labelled and task.global_concepts:
        concepts = torch.randint(task.global_concepts, (size,))
        targets["global"] = F.one_hot(concepts, task.global_concepts).float()
    if labelled and model.head.needs_patches and task.spatial_concepts:
        targets["spatial"] = torch.zeros(size, grid[0] * grid[1], task.spatial_concepts)
        targets["spatial"][:, :MARKED, 0] = 1
    on_cpu = Batch(inputs, torch.randint(task.classes, (size,)), targets)
    device = model.centre.device
    dtype = choose_dtype(spec.train.precision, device)
    optimiser = build_optimiser(model, spec.train)

    def step() -> None:
        batch = on_cpu.to(device)
        optimiser.zero_grad()
        with quick_attention(dtype, device):
            with autocast(dtype, device):
                output = model(batch.inputs)
            loss = training_loss(model, spec, output, batch)
            del output  # as in `fit`, only the loss's graph outlives the forward pass
            loss.backward()
        optimiser.step()
        model.hooks.after_step()

    return step


def _peak(step: Work) -> float:
    return peak_megabytes(lambda: (step(), step()))  # the second has the optimiser's state


def costs(runner: Runner, profile: Profile = "laptop", rounds: int = 7) -> list[Row]:
    """Measure every model and rival that has a record, each with its own recipe."""
    rows = []
    for name in COMPARED:
        specs = recipe(name).specs(profile, seeds=[0]) + recipe(name).rivals(profile, [0])
        steps = {}
        counts = {}
        for run in filter(None, map(runner.find, specs)):
            spec = run.spec
            task = Task(**run.data.model_dump(include={*Task.model_fields}))
            steps[str(spec.model)] = training_step(spec, task, not spec.head.latent_concepts)
            counts[str(spec.model)] = spec.train.epochs * steps_per_epoch(
                run.data.train, spec.train
            )
        megabytes = {model: _peak(step) for model, step in steps.items()}
        times = alternate(steps, rounds)
        rows.append({"data": name, "steps": counts, "megabytes": megabytes, "seconds": times})
    return rows


def memory(sizes: tuple[int, ...] = (100, 200, 400, 700, 1000), batch: int = 80) -> list[Row]:
    """Measure the heads of ImageNet's `paper` recipes, at one batch size, as the classes grow."""
    imagenet = recipe("imagenet")
    models = ["ct", "cct-boqsa", *imagenet.plan("paper").rivals]
    rows = []
    for classes in sizes:
        megabytes = {}
        for model in models:
            spec = imagenet.spec(model, "paper").update(FROZEN | {"train": {"batch": batch}})
            task = imagenet.task.model_copy(update={"classes": classes})
            megabytes[model] = _peak(training_step(spec, task, labelled=False))
        rows.append({"classes": classes, "batch": batch, "megabytes": megabytes})
    return rows


def overhead(profile: Profile = "paper", batch: int = 16, rounds: int = 15) -> list[Row]:
    """Time CT and CCT on CIFAR-100, with the backbone trained too."""
    cifar = recipe("cifar100")
    whole = {"backbone": {"finetune": "all"}, "train": {"batch": batch}}
    models = ["ct", "cct-sa", "cct-boqsa"]
    steps = {
        str(model): training_step(cifar.spec(model, profile).update(whole), cifar.task)
        for model in models
    }
    backbone = cifar.spec("ct", profile).backbone.name
    return [{"backbone": backbone, "batch": batch, "seconds": alternate(steps, rounds)}]


def footprint(
    settings: tuple[str, ...] = ("", "transformer", "convolutional"), profile: Profile = "paper"
) -> list[Row]:
    """Count the memory of CUB's large recipes, on tensors that have shapes and no values."""
    cub = recipe("cub")
    rows = []
    kinds = {"fp32": ("fp32", False), "bf16": ("bf16", False), "recomputed": ("bf16", True)}
    for setting in settings:
        spec = cub.spec("cct-boqsa", profile, setting=setting)
        megabytes = {}
        real = _untrained(spec, cub.task)
        shape_of(spec.backbone)  # worked out now, as it cannot be on fake tensors
        for name, (precision, recompute) in kinds.items():
            mode = FakeTensorMode()
            fakes = {id(x): mode.from_tensor(x) for x in (*real.parameters(), *real.buffers())}
            model = copy.deepcopy(real, fakes)
            if recompute:
                model.backbone.recompute_blocks()
            with mode:
                changed = spec.update({"train": {"precision": precision}})
                megabytes[name] = _peak(training_step(changed, cub.task, False, model))
        rows.append(
            {"backbone": spec.backbone.name, "batch": spec.train.batch, "megabytes": megabytes}
        )
    return rows
