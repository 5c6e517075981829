"""A few steps of every `paper` recipe, on untrained backbones and the built-in images."""

import re

import pytest
import torch

from cctlib.runs.recipes import recipe
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctpaper.datasets import catalog

MAIN = ("ablation", "finetuned", "shuffled", "untrained")  # the main runs, under other names
RUNS = [
    pytest.param(spec, id=f"{name}-{setting or 'main'}-{spec.model}")
    for name in ("mnist", "cifar100", "cub", "imagenet")
    for setting in ("", *recipe(name).plan("paper").settings)
    if setting not in MAIN
    for spec in recipe(name).specs("paper", setting, seeds=[0])
]
RUNS += [
    pytest.param(spec, id=f"{name}-rival-{spec.model}")
    for name, models in {"cifar100": slice(None), "cub": slice(-1, None)}.items()
    for spec in recipe(name).rivals("paper", [0])[models]
]
# The large backbones keep their widths and grids, with one block a stage. The others are whole.
SHALLOW = {
    "vit_large": {"depth": 1},
    "wide-resnet": {"depth": 10, "widen": 2},
    "swin": {"depths": (1, 1, 1, 1)},
    "convnext": {"depths": (1, 1, 1, 1)},
}


@pytest.mark.parametrize("spec", RUNS)
def test_a_few_steps(spec):
    options = next((x for name, x in SHALLOW.items() if spec.backbone.name.startswith(name)), {})
    small = {"validation": 1, "validation_per_class": None, "classes": None}
    # A push reads them all, and needs some of every class.
    small |= {"train_size": 30 if spec.model == "protopnet" else 8}
    spec = spec.update(
        {
            "data": small,
            "backbone": {"weights": "untrained", "options": options},
            "train": {"epochs": 1, "warmup": 0.5, "epoch_steps": 2, "batch": 2},
        }
    )
    job = Job(spec, catalog.load("digits" if spec.data.name == "mnist" else "scenes"))
    first = next(job.model.backbone.parameters())
    before = first.detach().clone()
    result = fit(job)
    assert not result.diverged
    assert result.history[0]["step"] == 2
    assert not torch.equal(before, first)


def test_cub_has_all_nine_pairs():
    specs = [run.values[0] for run in RUNS if re.match(r"cub.*cct-(sa|isa|boqsa)", run.id)]
    assert len({(spec.backbone.name, spec.model) for spec in specs}) == 9


@pytest.mark.parametrize(
    ("name", "model", "setting", "published"),  # batch, epochs, warm-up, rate, lambda, sparsity
    [
        ("mnist", "ct", "", (32, 10, 1, 4e-4, 2, 0)),
        ("mnist", "ct", "few-images", (32, 150, 20, 4e-4, 2, 0)),
        ("mnist", "cct-sa", "few-images", (32, 150, 20, 1e-3, 2, 0)),
        ("cifar100", "cct-sa", "", (64, 20, 10, 5e-5, 1, 0.5)),
        ("cub", "ct", "", (16, 50, 10, 5e-5, 1, 0.5)),
        ("cub", "cct-isa", "", (16, 50, 10, 1e-5, 1, 0.5)),
        ("cub", "cct-sa", "transformer", (16, 50, 10, 2e-5, 1, 0.5)),
        ("cub", "cct-boqsa", "convolutional", (16, 50, 10, 5e-5, 1, 0.5)),
        ("imagenet", "ct", "", (256, 10, 10, 5e-5, 0, 0)),
        ("imagenet", "cct-boqsa", "", (256, 10, 10, 1e-4, 0, 0)),
    ],
)
def test_the_settings_are_the_published_ones(name, model, setting, published):
    t = recipe(name).spec(model, "paper", setting=setting).train
    assert (t.batch, t.epochs, t.warmup, t.lr, t.explanation, t.sparsity) == published
