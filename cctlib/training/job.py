"""Everything that one run needs, gathered from its spec: data, splits, model and batches."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from cctlib.data import catalog
from cctlib.data.base import ImageSet, split
from cctlib.errors import InputError
from cctlib.spec import Spec
from cctlib.training.batches import Batch, Batches, steps_per_epoch
from cctlib.training.build import build_model, names_for
from cctlib.training.device import choose_device, choose_dtype
from cctlib.training.features import CHUNK, FeatureCache
from cctlib.training.pretrained import preprocessing_for

SCALE_SAMPLE = 4096  # training images behind the features' mean and deviation


class Job:
    """Cheap to make: no features are extracted before `prepare`."""

    def __init__(self, spec: Spec, data: ImageSet | None = None) -> None:
        self.spec = spec
        self.data = catalog.load(spec.data.name) if data is None else data
        if spec.data.crop_to_box:
            raise InputError(f"{self.data.name} has no bounding boxes. Set crop_to_box to false.")
        self.splits = split(self.data, spec.data, spec.seed)
        self.names = names_for(spec, self.data)
        self.device = choose_device()
        self.dtype = choose_dtype(spec.train.precision, self.device)
        self.model = build_model(spec, self.names).to(self.device)
        self.frozen = spec.backbone.finetune == "none"
        self.preprocessing = preprocessing_for(spec.backbone)

        self.cache = FeatureCache(self.model.backbone, spec.backbone, self.preprocessing, self.data)
        self.cached = self.frozen and spec.data.augment == "none"
        labelled = {
            "global": bool(self.names.global_concepts),
            "spatial": bool(self.names.spatial_concepts)
            and spec.model != "linear"
            and not spec.head.latent_concepts,
        }
        supervised = tuple(name for name, has_labels in labelled.items() if has_labels)
        self.batches = Batches(
            self.data,
            self.preprocessing,
            self.cache.grid,
            supervised,
            self.model.head.needs_patches,
        )

    @property
    def training_batches(self) -> Batches:
        return replace(self.batches, augment=self.spec.data.augment)

    def in_order(self, ids: Tensor) -> Iterator[Batch]:
        """Unaugmented batches on the device."""
        part = math.ceil(self.spec.train.batch / self.spec.train.accumulate)
        return self.batches.in_order(ids, 128 if self.cached else 2 * part, self.device)

    @torch.no_grad()
    def prepare(self) -> None:
        """For a frozen backbone: fill the cache, and centre and scale on the training images."""
        if self.cached:
            self.batches = replace(self.batches, features=self.cache.open())
        if not self.frozen:
            return
        train, model = self.splits.train, self.model.eval()
        sums = torch.zeros(2, 3, model.backbone.dim, dtype=torch.float64)  # of 1, x and x squared
        for batch in self.in_order(train[:: math.ceil(len(train) / SCALE_SAMPLE)]):
            for row, tokens in enumerate(model.tokens(batch.inputs)):
                flat = tokens.flatten(0, -2).cpu().double()
                sums[row] += torch.stack([(flat**power).sum(0) for power in range(3)])
        for row in range(2 if model.head.needs_patches else 1):
            mean, square = sums[row, 1:] / sums[row, 0]
            model.centre[row] = mean.float()
            model.scale[row] = (square - mean**2).clamp(min=1e-8).sqrt().float()

    def estimate(self) -> float:
        """Seconds for the whole run, roughly, from timing a few images."""
        train, model = self.spec.train, self.model.eval()
        ids = self.splits.train[: train.batch]
        count = 2
        while True:  # grow the sample while that is cheap: tiny batches overstate the cost
            batch = next(self.batches.in_order(ids[:count], count, self.device))
            started = time.perf_counter()
            tokens = model.tokens(batch.inputs)
            tokens.summary.sum().item()  # waits for a GPU
            encoded = time.perf_counter()
            total = model(tokens).logits.sum()
            total.backward()
            total.item()
            finished = time.perf_counter()
            model.zero_grad()
            if finished - started > 0.3 or count >= len(ids):
                break
            count *= 4
        encode = (encoded - started) / len(batch.labels)
        learn = (finished - encoded) / len(batch.labels)
        trained = train.epochs * steps_per_epoch(len(self.splits.train), train) * train.batch
        scored = train.epochs * len(self.splits.validation) + len(self.splits.test)
        if self.cached:
            return len(self.cache.missing()) * CHUNK * encode + (trained + scored / 2) * learn
        return trained * (encode + learn) + scored * encode
