"""Everything that one run needs, gathered from its spec: data, splits, model and batches."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from cctlib.data import catalog
from cctlib.data.base import OWN, ImageSet
from cctlib.data.photos import ImageFiles
from cctlib.data.splits import donors, split, unlabelled
from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier
from cctlib.models.registry import loss_named
from cctlib.progress import warn
from cctlib.rivals.constraint import NestedRival
from cctlib.spec import Spec
from cctlib.training.batches import Batch, Batches, steps_per_epoch
from cctlib.training.build import build_model, names_for
from cctlib.training.by_image import ImageCache
from cctlib.training.device import choose_device, choose_dtype
from cctlib.training.features import FeatureCache
from cctlib.training.grounding import (
    CLUSTERED_IMAGES,
    IsolatedCache,
    find_regions,
    find_typical_parts,
)
from cctlib.training.inference import gains_from_bf16
from cctlib.training.pretrained import preprocessing_for
from cctlib.training.ranks import Ranks
from cctlib.training.scaling import standardise

SCALE_SAMPLE = 4096  # training images behind the features' mean and deviation
WIDE_ENOUGH = 128  # for bf16 on a CPU; in a narrower network the casts cost what it saves


class Job:
    """Cheap to make: no features are extracted before `prepare`.

    `data` stands in for the set that the spec names, and `model` for a new one. The `ranks` train
    it together.
    """

    def __init__(
        self,
        spec: Spec,
        data: ImageSet | None = None,
        model: Classifier | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.spec = spec
        self.ranks = ranks or Ranks()
        for name in spec.train.losses if model is None else ():
            loss_named(name)  # so that a mistyped name fails before any features are extracted
        self.data = catalog.for_spec(spec.data, data)
        self.grounded = spec.model == "cct-grounded"
        if self.grounded and not spec.head.latent_concepts:
            self.data = self.data.as_decisions
        self.splits = split(self.data, spec.data, spec.seed)
        self.evaluated: Tensor = getattr(self.splits, spec.evaluate)
        self.examples = self.splits.train  # those that may stand for their classes
        self.regions: dict[str, Tensor] = {}  # a grounded head's start, in place of new clusters
        self._used = torch.cat([self.splits.train, self.splits.validation, self.evaluated])
        self.names = names_for(spec, self.data)
        self.device = choose_device()
        self.model = (model or build_model(spec, self.names)).to(self.device)
        heavy = spec.backbone.finetune != "none" and self.model.backbone.dim >= WIDE_ENOUGH
        self.dtype = choose_dtype(spec.train.precision, self.device, heavy)
        if model is None and isinstance(self.model.head, NestedRival):
            self.model.head.nest(self.data.class_of_concept)
        self.frozen = spec.backbone.finetune == "none"
        self.preprocessing = preprocessing_for(spec.backbone)

        own = isinstance(self.data.images, ImageFiles) and self.data.name == OWN
        kind = ImageCache if own and not self.data.crop else FeatureCache
        self.cache = kind(self.model.backbone, spec.backbone, self.preprocessing, self.data)
        self.cached = self.frozen and spec.data.augment == "none"
        if spec.backbone.bf16 and not gains_from_bf16(self.device):
            warn("This device may have to emulate bfloat16, which is slow. Unset backbone.bf16.")
        labelled = {
            "global": bool(self.names.global_concepts),
            "spatial": bool(self.names.spatial_concepts)
            and spec.model != "linear"
            and not spec.head.latent_concepts,
        }
        if self.grounded:
            labelled["spatial"] = labelled["global"] and self.data.located is not None
        supervised = tuple(name for name, has_labels in labelled.items() if has_labels)
        self.batches = Batches(
            self.data,
            self.preprocessing,
            self.cache.grid,
            supervised,
            self.model.head.needs_patches,
        )

    @cached_property  # so that its workers last
    def training_batches(self) -> Batches:
        drawn = self.data, self.splits.train, self.spec.data, self.spec.seed
        return replace(
            self.batches,
            augment=self.spec.data.augment,
            unlabelled=unlabelled(*drawn),
            donors=donors(*drawn),
        )

    def in_order(self, ids: Tensor) -> Iterator[Batch]:
        """Unaugmented batches on the device."""
        # Patches in small batches stay in the processor's cache.
        from_cache = 32 if self.model.head.needs_patches else 128
        size = from_cache if self.cached else 2 * self.spec.train.part
        return self.batches.in_order(ids, size, self.device)

    def own_share(self, ids: Tensor) -> Iterator[Batch]:
        """This process's part of those batches. No image is in two processes' parts."""
        return self.in_order(ids[self.ranks.own :: self.ranks.size])

    def training_patches(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each batch of unaugmented training images: their ids, scaled patches and labels."""
        ids = self.splits.train.to(self.device)
        for batch in self.in_order(self.splits.train):
            own, ids = ids[: len(batch.labels)], ids[len(batch.labels) :]
            yield own, self.model.scaled(batch.inputs).patches, batch.labels

    def extract(self, ids: Tensor) -> None:
        """Serve these images from the feature cache, if the run has one, after filling it."""
        if self.cached:
            isolate = self.spec.head.isolate
            self._serve(IsolatedCache(self.cache, self.model, ids) if isolate else self.cache, ids)

    def _serve(self, cache: FeatureCache, ids: Tensor) -> None:
        self.batches = replace(self.batches, features=cache.open(ids))
        vars(self).pop("training_batches", None)

    @torch.no_grad()
    def prepare(self) -> None:
        """For a frozen backbone: fill the cache, and centre and scale on the training images."""
        train = self.splits.train
        if self.cached:
            self._serve(self.cache, self._used)
        if self.frozen:
            sample = self.in_order(train[:: math.ceil(len(train) / SCALE_SAMPLE)])
            standardise(self.model, sample, self.spec.backbone.whiten)
        if self.grounded:
            self._ground()

    def _ground(self) -> None:
        train = self.splits.train
        seed = self.spec.seed
        drawn = torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))
        sample = self.in_order(train[drawn[:CLUSTERED_IMAGES]])
        if self.regions:
            self.model.head.regions.load_state_dict(self.regions)
        else:
            find_regions(self.model, sample, self.cache.grid[0], seed)
        if self.spec.head.isolate:
            self.extract(self._used)
        marks = self.training_batches.concepts(train)
        self.model.head.start_table(self.names.global_concepts, marks, self.data.labels[train])
        find_typical_parts(self.model, self.in_order(train))

    def estimate(self) -> float:
        """Seconds for the whole run, roughly, from timing a few images."""
        train = self.spec.train
        model = self.model.eval()
        image = next(self.in_order(self.splits.train[:1])).inputs
        assert isinstance(image, Tensor)
        with torch.no_grad():
            summary, patches = model.tokens(image)

        def encode(count: int) -> Tensor:
            return model.tokens(image.expand(count, -1, -1, -1)).summary

        def classify(count: int) -> Tensor:
            return model(
                Tokens(summary.expand(count, -1), patches.expand(count, -1, -1, -1))
            ).logits

        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            backbone = _seconds_an_image(encode, train.part)
            head = _seconds_an_image(classify, train.part)
        model.zero_grad()
        trained = train.epochs * steps_per_epoch(len(self.splits.train), train) * train.batch
        scored = train.epochs * len(self.splits.validation) + len(self.evaluated)
        passes = trained + scored / 3  # scoring has no backward pass
        if self.cached:
            return self.cache.untouched(self._used) * backbone + passes * head
        return passes * (backbone + head)


def _seconds_an_image(work: Callable[[int], Tensor], batch: int) -> float:
    """Time forward and backward. Tiny batches overstate the cost, so grow while that is cheap."""

    def timed(count: int) -> float:
        started = time.perf_counter()
        total = work(count).sum()
        if total.requires_grad:
            total.backward()
        total.item()  # waits for a GPU
        return time.perf_counter() - started

    count = 1
    while True:
        timed(count)  # the first pass at a size allocates, and picks its kernels
        seconds = timed(count)
        if seconds > 0.3 or count == batch:
            return seconds / count
        count = min(4 * count, batch)
