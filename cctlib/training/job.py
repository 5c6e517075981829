"""Everything that one run needs, gathered from its spec: data, splits, model and batches."""

import math
import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cctlib.data.base import ImageSet, data_for
from cctlib.data.splits import Splits, donors, oversample, split, unlabelled
from cctlib.models.backbones import Backbone, Tokens
from cctlib.models.base import Examples
from cctlib.models.classifier import Classifier
from cctlib.progress import warn
from cctlib.registry import HEADS, LOSSES
from cctlib.spec import Spec
from cctlib.training.batches import Batch, Batches, epoch_indices, steps_per_epoch
from cctlib.training.build import build_model, names_for
from cctlib.training.device import autocast, choose_device, choose_dtype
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
        if model is None:  # a mistyped name should fail before any features are extracted
            for name in spec.train.losses:
                LOSSES.named(name)
        self.data = data_for(spec.data, data)
        independent = HEADS.named(spec.model).concepts == "independent"
        if independent and not spec.head.latent_concepts:
            self.data = self.data.independent
        self.splits = splits or split(self.data, spec.data, spec.seed)
        self.names = names_for(spec, self.data)
        self.device = choose_device()
        self.model = (model or build_model(spec, self.names, backbone)).to(self.device)
        self.frozen = spec.backbone.finetune == "none"
        wide_backbone = not self.frozen and self.model.backbone.dim >= WIDE_ENOUGH
        self.dtype = choose_dtype(spec.train.precision, self.device, wide_backbone)
        self.preprocessing = preprocessing_for(spec.backbone)

        self.cache = FeatureCache(self.model, spec.backbone, self.preprocessing, self.data)
        constant = self.frozen and self.model.hooks.encoding is not None
        self.cached = constant and spec.data.augment == "none"
        if spec.backbone.bf16 and not gains_from_bf16(self.device):
            warn("This device may have to emulate bfloat16, which is slow. Unset backbone.bf16.")
        supervised = ["global"] if self.names.global_concepts else []
        has_places = self.data.located if independent else self.names.spatial_concepts
        needs_patches = self.model.head.needs_patches
        learns_places = needs_patches and spec.model != "linear" and not spec.head.latent_concepts
        if has_places and learns_places:
            supervised.append("spatial")
        self.batches = Batches(
            self.data, self.preprocessing, self.cache.grid, tuple(supervised), needs_patches
        )

    def with_splits(self, splits: Splits) -> "Job":
        """Return the same run on other splits, with a new head. A frozen backbone is shared."""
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
        spec = self.spec
        return replace(
            self.batches,
            augment=spec.data.augment,
            unlabelled=unlabelled(self.data, self.splits.train, spec.data, spec.seed),
            donors=donors(self.data, self.splits.train, spec.data, spec.seed),
        )

    @property
    def steps_per_epoch(self) -> int:
        return steps_per_epoch(len(self.splits.train), self.spec.train)

    def epoch_batches(self, number: int, first_step: int = 0) -> Iterator[tuple[Batch, bool]]:
        """Yield this process's part of each training batch, and whether that is only a filler."""
        ids = self.splits.train
        if self.spec.train.balanced:
            ids = oversample(ids, self.data.labels)
        whole = epoch_indices(ids, self.spec.train, self.spec.seed, number)
        remaining = whole[first_step : self.steps_per_epoch]
        shards = [indices.shard(*self.ranks) for indices in remaining]
        batches = self.training_batches.serve(shards, self.device)
        for batch, indices in zip(batches, shards, strict=True):
            yield batch, indices.is_filler

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the weights that training changes, on the CPU."""
        return self.model.learned_state(with_backbone=not self.frozen)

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
        chunks = ids.to(self.device).split(self.evaluation_batch_size)
        for chunk, batch in zip(chunks, self.in_order(ids), strict=False):
            yield chunk, self.model.scaled(batch.inputs), batch.labels

    @property
    def evaluation_batch_size(self) -> int:
        if not self.batches.features:
            return 2 * self.spec.train.micro_batch_size
        # Patches in small batches stay in the processor's cache.
        return 32 if self.model.head.needs_patches else 128

    def in_order(self, ids: Tensor) -> Iterator[Batch]:
        """Yield unaugmented batches on the device."""
        return self.batches.in_order(ids, self.evaluation_batch_size, self.device)

    @torch.no_grad()
    def outputs(self, ids: Tensor) -> Iterator[Any]:
        """Yield the model's outputs in evaluation mode, batch by batch."""
        for batch in self.in_order(ids):
            yield self.model.eval()(batch.inputs)

    def batches_of_rank(self, ids: Tensor) -> Iterator[Batch]:
        """Yield this process's part of the images. No image is in two processes' parts."""
        return self.in_order(ids[self.ranks.rank :: self.ranks.world_size])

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
        self.model.eval()
        self.model.hooks.prepare(self.examples)

    def estimate(self) -> float:
        """Estimate the whole run's seconds, roughly, by timing a few images."""
        train = self.spec.train
        model = self.model.eval()
        image = self.cache.transform(self.data.image(0))[None].to(self.device)
        tokens = self.cache.sample.map(lambda part: part.float().to(self.device))

        def through_head(count: int) -> Tensor:
            return model(tokens.map(lambda part: part.expand(count, *part.shape[1:]))).logits

        def through_backbone(count: int) -> Tensor:
            return model.tokens(image.expand(count, -1, -1, -1)).summary

        trained = train.epochs * self.steps_per_epoch * train.batch
        scored = train.epochs * len(self.splits.validation) + len(self.evaluated)
        head_passes = trained + scored / 3  # scoring has no backward pass
        backbone_passes = head_passes
        if self.cached:
            backbone_passes = sum(not self.cache.file(n).exists() for n in self.used.tolist())
        with autocast(self.dtype, self.device):
            seconds = head_passes * _seconds(through_head, train.micro_batch_size)
            if backbone_passes >= 1:
                largest = min(train.micro_batch_size, int(backbone_passes))
                seconds += backbone_passes * _seconds(through_backbone, largest)
        model.zero_grad()
        return seconds


def _seconds(work: Callable[[int], Tensor], batch: int) -> float:
    """Time an image forward and back. Tiny batches overstate it, so they grow while cheap."""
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
