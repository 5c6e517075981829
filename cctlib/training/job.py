"""Everything that one run needs, gathered from its spec: data, splits, model and batches."""

import math
import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from cctlib.data.base import ImageSet, data_for
from cctlib.data.splits import Splits, donors, split, unlabelled
from cctlib.models.backbones import Backbone, Tokens
from cctlib.models.base import Examples
from cctlib.models.classifier import Classifier
from cctlib.progress import warn
from cctlib.registry import HEADS, LOSSES
from cctlib.spec import Spec
from cctlib.training.batches import Batch, Batches, steps_per_epoch
from cctlib.training.build import build_model, names_for
from cctlib.training.device import choose_device, choose_dtype
from cctlib.training.distributed import Ranks
from cctlib.training.features import FeatureCache
from cctlib.training.inference import gains_from_bf16
from cctlib.training.pretrained import preprocessing_for
from cctlib.training.scaling import standardise

SCALE_SAMPLE = 4096  # training images behind the features' mean and deviation
WIDE_ENOUGH = 128  # for bf16 on a CPU; in a narrower network the casts cost what it saves


class Job:
    """Cheap to make: no features are extracted before `prepare`.

    `data`, `model`, `splits` and `backbone` stand in for those that the spec describes. The `ranks`
    train it together.
    """

    def __init__(
        self,
        spec: Spec,
        data: ImageSet | None = None,
        model: Classifier | None = None,
        ranks: Ranks | None = None,
        splits: Splits | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        self.spec = spec
        self.ranks = ranks or Ranks()
        for name in spec.train.losses if model is None else ():
            LOSSES.named(name)  # so that a mistyped name fails before any features are extracted
        self.data = data_for(spec.data, data)
        independent = HEADS.named(spec.model).concepts == "independent"
        if independent and not spec.head.latent_concepts:
            self.data = self.data.independent
        self.splits = splits or split(self.data, spec.data, spec.seed)
        self.names = names_for(spec, self.data)
        self.device = choose_device()
        self.model = (model or build_model(spec, self.names, backbone)).to(self.device)
        self.frozen = spec.backbone.finetune == "none"
        heavy = not self.frozen and self.model.backbone.dim >= WIDE_ENOUGH
        self.dtype = choose_dtype(spec.train.precision, self.device, heavy)
        self.preprocessing = preprocessing_for(spec.backbone)

        self.cache = FeatureCache(self.model, spec.backbone, self.preprocessing, self.data)
        constant = self.frozen and self.model.hooks.encoding is not None
        self.cached = constant and spec.data.augment == "none"
        if spec.backbone.bf16 and not gains_from_bf16(self.device):
            warn("This device may have to emulate bfloat16, which is slow. Unset backbone.bf16.")
        located = self.data.located if independent else self.names.spatial_concepts
        labelled = {"global": self.names.global_concepts}
        if spec.model != "linear" and not spec.head.latent_concepts:
            labelled["spatial"] = located  # type: ignore[assignment]
        supervised = tuple(name for name, concepts in labelled.items() if concepts)
        needs_patches = self.model.head.needs_patches
        self.batches = Batches(
            self.data, self.preprocessing, self.cache.grid, supervised, needs_patches
        )

    def on(self, splits: Splits) -> "Job":
        """The same run on other splits, with a new head. A frozen backbone is shared."""
        other = copy(self)
        vars(other).pop("training_batches", None)
        other.splits = splits
        backbone = self.model.backbone if self.frozen else None
        other.model = build_model(self.spec, self.names, backbone).to(self.device)
        return other

    @property
    def evaluated(self) -> Tensor:
        return getattr(self.splits, self.spec.evaluate)

    @property
    def used(self) -> Tensor:
        return torch.cat([self.splits.train, self.splits.validation, self.evaluated])

    @cached_property  # so that its workers last
    def training_batches(self) -> Batches:
        drawn = self.data, self.splits.train, self.spec.data, self.spec.seed
        return replace(
            self.batches,
            augment=self.spec.data.augment,
            unlabelled=unlabelled(*drawn),
            donors=donors(*drawn),
        )

    @property
    def examples(self) -> Examples:
        ids = self.splits.train
        return Examples(
            ids,
            self.data.labels[ids],
            self.training_batches.concepts(ids),
            self.names.global_concepts,
            self.data.class_of_concept,
            self.spec.seed,
            self._scaled,
        )

    def _scaled(self, ids: Tensor) -> Iterator[tuple[Tensor, Tokens, Tensor]]:
        waiting = ids.to(self.device)
        for batch in self.in_order(ids):
            own, waiting = waiting.tensor_split([len(batch.labels)])
            yield own, self.model.scaled(batch.inputs), batch.labels

    def in_order(self, ids: Tensor) -> Iterator[Batch]:
        """Unaugmented batches on the device."""
        # Patches in small batches stay in the processor's cache.
        from_cache = 32 if self.model.head.needs_patches else 128
        size = from_cache if self.batches.features else 2 * self.spec.train.part
        return self.batches.in_order(ids, size, self.device)

    @torch.no_grad()
    def outputs(self, ids: Tensor) -> Iterator[Any]:
        """The model's, in evaluation, batch by batch."""
        for batch in self.in_order(ids):
            yield self.model.eval()(batch.inputs)

    def own_share(self, ids: Tensor) -> Iterator[Batch]:
        """This process's part of those batches. No image is in two processes' parts."""
        return self.in_order(ids[self.ranks.own :: self.ranks.size])

    def extract(self, ids: Tensor) -> None:
        """Serve these images from the feature cache, if the run has one, after filling it."""
        if self.cached:
            self.cache.fill(ids)
            self.batches = replace(self.batches, features=self.cache)
            vars(self).pop("training_batches", None)

    @torch.no_grad()
    def prepare(self) -> None:
        """Fill the cache, centre and scale a frozen backbone's tokens, and let the head start."""
        train = self.splits.train
        self.extract(self.used)
        if self.frozen:
            sample = self.in_order(train[:: math.ceil(len(train) / SCALE_SAMPLE)])
            standardise(self.model, sample, self.spec.backbone.whiten)
        self.model.eval().hooks.prepare(self.examples)

    def estimate(self) -> float:
        """Seconds for the whole run, roughly, from timing a few images."""
        train = self.spec.train
        model = self.model.eval()
        image = self.cache.transform(self.data.image(0))[None].to(self.device)
        tokens = self.cache.sample.map(lambda part: part.float().to(self.device))

        def repeated(count: int, part: Tensor) -> Tensor:
            return part.expand(count, *part.shape[1:])

        trained = train.epochs * steps_per_epoch(len(self.splits.train), train) * train.batch
        scored = train.epochs * len(self.splits.validation) + len(self.evaluated)
        passes = encoded = trained + scored / 3  # scoring has no backward pass
        if self.cached:
            encoded = sum(not self.cache.file(index).exists() for index in self.used.tolist())
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            head = _seconds(lambda n: model(tokens.map(partial(repeated, n))).logits, train.part)
            most = min(train.part, int(encoded))
            backbone = most and _seconds(lambda n: model.tokens(repeated(n, image)).summary, most)
        model.zero_grad()
        return encoded * backbone + passes * head


def _seconds(work: Callable[[int], Tensor], batch: int) -> float:
    """For an image, forward and backward. Tiny batches overstate it, so they grow while cheap."""
    count = 1
    while True:
        for _ in range(2):  # the first pass at a size allocates, and picks its kernels
            started = time.perf_counter()
            total = work(count).sum()
            if total.requires_grad:
                total.backward()
            total.item()  # waits for a GPU
            seconds = time.perf_counter() - started
        if seconds > 0.15 or count == batch:
            return seconds / count
        count = min(4 * count, batch)
