"""From files to features."""

import tempfile
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader

from cctlib.data import Transform, data_for
from cctlib.models import Classifier, Head
from cctlib.runs import Runner, recipe
from cctlib.spec import Profile, Spec
from cctlib.training import (
    FeatureCache,
    choose_device,
    gains_from_bf16,
    preprocessing_for,
)
from cctlib.training.pretrained import build_backbone
from cctpaper.benchmarks.measuring import alternate, empty_cache
from cctpaper.benchmarks.record import Row


def extraction(spec: Spec | None = None, count: int = 64, rounds: int = 5) -> list[Row]:
    """Time CUB's first images through a plain loop and through the cache, writing included."""
    spec = spec or recipe("cub").spec("ct")
    data, preprocessing = data_for(spec.data), preprocessing_for(spec.backbone)
    data = replace(data, labels=data.labels[:count])
    device = choose_device()
    backbone = build_backbone(spec.backbone).eval().to(device)
    transform = Transform(preprocessing)
    tokens = {}

    def loop() -> None:
        def batch(ids: list[int]) -> Tensor:
            return torch.stack([transform(data.image(n)) for n in ids])

        numbers: Any = range(count)
        with torch.no_grad():
            found = [backbone(x.to(device)) for x in DataLoader(numbers, 64, collate_fn=batch)]
        tokens["plain"] = torch.cat([each.patches for each in found])

    def fill(name: str, cache: FeatureCache) -> None:
        with empty_cache() as folder:
            cache = copy(cache)
            cache.folder, cache._files = Path(folder), {}
            cache.fill(torch.arange(count))
            tokens[name] = cache.read(torch.arange(count)).patches

    contestants: dict[str, Callable[[], None]] = {"plain": loop}
    ways = ["cctlib", *(["bf16"] if gains_from_bf16(device) else [])]
    for name in ways:
        model = Classifier(backbone, Head()).to(device)
        own = spec.backbone.model_copy(update={"bf16": name == "bf16"})
        cache = FeatureCache(model, own, preprocessing, data)
        contestants[name] = partial(fill, name, cache)
    times, exact = alternate(contestants, rounds), tokens["plain"].cpu()
    cosines = {
        name: round(F.cosine_similarity(found.cpu().float(), exact, dim=-1).mean().item(), 6)
        for name, found in tokens.items()
    }
    return [{"images": count, "size": preprocessing.size, "seconds": times, "cosine": cosines}]


def probes(profile: Profile = "laptop") -> list[Row]:
    """Train and test ImageNet's linear probe at each seed, on each kind of features."""
    kinds = {"cctlib": False} | ({"bf16": True} if gains_from_bf16(choose_device()) else {})
    specs = [spec for spec in recipe("imagenet").specs(profile) if spec.model == "linear"]

    def accuracy(spec: Spec, bf16: bool) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            changed = spec.update({"backbone": {"bf16": bf16}})
            return Runner(scratch, fresh=True).run(changed).metrics["accuracy"]

    return [{"probe": {name: [accuracy(s, bf16) for s in specs] for name, bf16 in kinds.items()}}]
