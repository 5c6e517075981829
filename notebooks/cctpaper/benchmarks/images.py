"""From files to features, and from files to augmented batches."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader

from cctlib.data import catalog
from cctlib.data.base import ImageSet
from cctlib.data.photos import ImageFiles
from cctlib.data.transforms import Transform
from cctlib.runs.benchmark import Row
from cctlib.runs.recipe import recipe
from cctlib.runs.runner import train_job
from cctlib.spec import Profile, Spec
from cctlib.training.batches import Batches, Order
from cctlib.training.build import shape_of
from cctlib.training.device import choose_device
from cctlib.training.features import FeatureCache
from cctlib.training.inference import gains_from_bf16
from cctlib.training.job import Job
from cctlib.training.pretrained import build_backbone, preprocessing_for
from cctpaper.benchmarks.measuring import alternate, empty_cache


def extraction(spec: Spec | None = None, count: int = 64, rounds: int = 5) -> list[Row]:
    """CUB's first images, as a plain loop does it and as the cache does, writing included."""
    spec = spec or recipe("cub").spec("ct")
    data, preprocessing = catalog.for_spec(spec.data), preprocessing_for(spec.backbone)
    data = replace(data, labels=data.labels[:count])
    backbone = build_backbone(spec.backbone).eval().to(device := choose_device())
    transform, tokens = Transform(preprocessing), {}

    def loop() -> None:
        def batch(ids: list[int]) -> Tensor:
            return torch.stack([transform(data.image(n)) for n in ids])

        numbers: Any = range(count)
        with torch.no_grad():
            found = [backbone(x.to(device)) for x in DataLoader(numbers, 64, collate_fn=batch)]
        tokens["plain"] = torch.cat([torch.cat([s[:, None], p.flatten(1, 2)], 1) for s, p in found])

    def fill(name: str, cache: FeatureCache) -> None:
        with empty_cache():
            tokens[name] = torch.tensor(cache.open())

    contestants: dict[str, Callable[[], None]] = {"plain": loop}
    halved = {"bf16": backbone} if gains_from_bf16(device) else {}
    for name, network in {"cctlib": backbone, **halved, **_quantised(backbone)}.items():
        cache = FeatureCache(backbone, spec.backbone, preprocessing, data)
        cache.backbone, cache.bf16 = network, name == "bf16"
        contestants[name] = partial(fill, name, cache)
    times, exact = alternate(contestants, rounds), tokens["plain"].cpu()
    cosines = {
        name: round(F.cosine_similarity(found.cpu().float(), exact, dim=-1).mean().item(), 6)
        for name, found in tokens.items()
    }
    return [{"images": count, "size": preprocessing.size, "seconds": times, "cosine": cosines}]


def probes(profile: Profile = "laptop") -> list[Row]:
    """ImageNet's linear probe at each seed, trained and tested on each kind of features."""
    kinds = {"cctlib": False} | ({"bf16": True} if gains_from_bf16(choose_device()) else {})
    specs = [spec for spec in recipe("imagenet").specs(profile) if spec.model == "linear"]

    def accuracy(spec: Spec, bf16: bool) -> float:
        return train_job(Job(spec.update({"backbone": {"bf16": bf16}})))[1].metrics["accuracy"]

    return [{"probe": {name: [accuracy(s, bf16) for s in specs] for name, bf16 in kinds.items()}}]


def _quantised(backbone: Any) -> dict[str, Any]:
    """With 8-bit linear layers, if this PyTorch and processor still have them."""
    with suppress(ImportError, RuntimeError), warnings.catch_warnings(action="ignore"):
        from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

        if choose_device().type == "cpu":
            return {"int8": quantize_dynamic(backbone, {nn.Linear: per_channel_dynamic_qconfig})}
    return {}


def loader(data: ImageSet | None = None, count: int = 256, rounds: int = 9) -> list[Row]:
    """CUB's `paper` batches, with their patch targets, against Pillow's decoding and resizing."""
    spec = recipe("cub").spec("ct", "paper")
    data, shape = catalog.for_spec(spec.data, data), shape_of(spec.backbone)
    files, preprocessing = data.images, preprocessing_for(spec.backbone)
    assert isinstance(files, ImageFiles)
    grid, ids = (shape.rows, shape.columns), torch.arange(len(data))[:: len(data) // count][:count]
    batches = Batches(data, preprocessing, grid, ("global", "spatial"), True, spec.data.augment)

    def bare() -> None:
        for index in ids.tolist():
            with Image.open(files.file(index)) as image:
                image.convert("RGB").resize((shape.size, shape.size), Image.Resampling.BICUBIC)

    def ours() -> None:
        for part in ids.split(spec.train.batch):
            batches[Order(part)]

    times = alternate({"bare": bare, "cctlib": ours}, rounds)
    return [{"images": count, "caveat": data.caveat, "seconds": times}]
