"""The paper's own recipes, against the plain way to write them."""

import os
from functools import partial
from typing import Any
from unittest.mock import patch

import timm
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

from cctlib import ConceptHead, Spec, concept_loss, recipe
from cctlib.data.warps import AREAS
from cctlib.spec import Profile
from cctlib.training import Job, build_head, choose_device, fit, shape_of, workers
from cctpaper.benchmarks import printed
from cctpaper.benchmarks.measuring import Work, alternate
from cctpaper.benchmarks.record import Row
from cctpaper.benchmarks.steps import MARKED

HEADS = (("cifar100", "cct-sa"), ("cifar100", "cct-boqsa"), ("cub", "cct-sa"), ("cub", "cct-boqsa"))


class _PlainImages(Dataset[tuple[Tensor, Tensor]]):
    """As torchvision's own data sets do it: one image at a time, through Pillow."""

    def __init__(self, job: Job) -> None:
        wanted = job.preprocessing
        self.data = job.data
        self.transform = transforms.Compose(
            [
                transforms.ToPILImage(),
                transforms.RandomResizedCrop(wanted.size, AREAS),
                transforms.ToTensor(),
                transforms.Normalize(wanted.mean, wanted.std),
            ]
        )

    def __len__(self) -> int:
        return self.data.train_count

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.transform(self.data.image(index)), self.data.labels[index]


def _plain_steps(job: Job, steps: int) -> Work:
    spec = job.spec
    shape: dict[str, Any] = {"num_classes": len(job.names.classes), **spec.backbone.options}
    network = timm.create_model(spec.backbone.name, img_size=job.preprocessing.size, **shape)
    optimiser = torch.optim.AdamW(network.to(job.device).parameters(), spec.train.lr)
    images = _PlainImages(job)
    endless = RandomSampler(images, replacement=True, num_samples=2**31)
    options = {"num_workers": workers(job.device), "pin_memory": job.device.type == "cuda"}
    batches = iter(DataLoader(images, spec.train.batch, sampler=endless, **options))  # type: ignore[arg-type]

    def work() -> None:
        for _ in range(steps):
            inputs, labels = (each.to(job.device) for each in next(batches))
            optimiser.zero_grad()
            F.cross_entropy(network(inputs), labels).backward()
            optimiser.step()

    return work


def _our_steps(spec: Spec, steps: int, graph: bool = False) -> Work:
    """Return a whole call of `fit`.

    That also builds its optimiser, records any CUDA graph, and validates on one image.
    """
    job = Job(spec.update({"train": {"epochs": 1, "epoch_steps": steps}}))
    job.splits = job.splits._replace(validation=job.splits.validation[:1])

    def work() -> None:
        with patch.dict(os.environ, CCT_GRAPH=str(graph)):
            fit(job)

    return work


def step(profile: Profile = "paper", setting: str = "", rounds: int = 5) -> list[Row]:
    """Time training steps on CIFAR-100, with their data, beside a plain fp32 loop on timm's ViT."""
    steps = 1 if choose_device().type == "cpu" else 200
    untrained = {"backbone": {"weights": "untrained"}}
    specs = {
        model: recipe("cifar100").spec(model, profile, setting=setting).update(untrained)
        for model in ("linear", "cct-sa")
    }
    job = Job(specs["linear"])
    contestants = {"plain": _plain_steps(job, steps)}
    contestants |= {model: _our_steps(spec, steps) for model, spec in specs.items()}
    if job.device.type == "cuda":
        for model, spec in specs.items():
            contestants[f"{model}-graph"] = _our_steps(spec, steps, graph=True)
    about = {
        "backbone": job.spec.backbone.name,
        "size": job.preprocessing.size,
        "images": steps * job.spec.train.batch,
        "precision": str(job.dtype).removeprefix("torch."),
    }
    return [about | {"seconds": alternate(contestants, rounds)}]


def head_passes(name: str, spec: Spec) -> dict[str, Work]:
    """Return a whole head's forward and backward pass, to tokens that need their gradient."""
    device = choose_device()
    shape = shape_of(spec.backbone)
    task = recipe(name).task
    size = spec.train.batch
    length = shape.rows * shape.columns
    undropped = spec.update({"head": {"dropout": 0}})  # the printed form has none
    head: ConceptHead = build_head(undropped, shape.dim, **task.counts(spec)).to(device)
    summary = torch.randn(size, shape.dim, device=device, requires_grad=True)
    patches = torch.randn(size, length, shape.dim, device=device, requires_grad=True)
    labels = torch.randint(task.classes, (size,), device=device)
    targets = {"global": torch.zeros(size, task.global_concepts, device=device)}
    targets["global"][:, 0] = 1
    if task.spatial_concepts:
        targets["spatial"] = torch.zeros(size, length, task.spatial_concepts, device=device)
        targets["spatial"][:, :MARKED, 0] = 1
    weights = spec.train.model_dump(include={"explanation", "sparsity"})

    def as_printed() -> Tensor:
        tokens = {"global": summary[:, None], "spatial": patches}
        return printed.loss(head, tokens, labels, targets, **weights)

    def as_trained() -> Tensor:
        return concept_loss(head(summary, patches), labels, targets, **weights).total

    def backward(loss: Work) -> None:
        head.zero_grad()
        summary.grad = patches.grad = None
        loss().backward()  # type: ignore[attr-defined]

    return {"printed": partial(backward, as_printed), "method": partial(backward, as_trained)}


def heads(profile: Profile = "paper", rounds: int = 9) -> list[Row]:
    return [
        {"data": name, "model": model}
        | {"seconds": alternate(head_passes(name, recipe(name).spec(model, profile)), rounds)}
        for name, model in HEADS
    ]
