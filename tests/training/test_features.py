import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from cctpaper.datasets import catalog
from cctlib.errors import InputError
from cctlib.training.features import FeatureCache
from cctlib.training.job import Job
from cctlib.training.scaling import whitening


def test_the_cache_is_mapped_and_holds_the_backbones_tokens(frozen_spec):
    job = Job(frozen_spec)
    ids = torch.tensor([719, 0, 300])
    live = job.model.tokens(next(job.in_order(ids)).inputs)
    job.prepare()
    assert isinstance(job.batches.features, np.memmap)
    torch.testing.assert_close(next(job.in_order(ids)).inputs, live, atol=5e-3, rtol=1e-3)


def test_features_are_centred_and_scaled_on_the_training_images(frozen_spec):
    job = Job(frozen_spec)
    job.prepare()
    summaries = torch.tensor(job.batches.features[job.splits.train, 0]).double()
    torch.testing.assert_close(job.model.centre[0], summaries.mean(0).float())
    torch.testing.assert_close(job.model.scale[0], summaries.std(0, correction=0).float())


def test_an_interrupted_or_damaged_extraction_redoes_only_what_is_lost(frozen_spec, monkeypatch):
    cache = Job(frozen_spec).cache
    compute, seen = FeatureCache.compute, []

    def counted(self, images):
        seen.append(len(images))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return compute(self, images)

    monkeypatch.setattr(FeatureCache, "compute", counted)
    with pytest.raises(KeyboardInterrupt):
        cache.open()
    assert cache.missing() == [256, 512]
    resumed = np.array(cache.open())
    assert sum(seen) == 720 + 256

    with cache.file.open("rb+") as file:
        file.write(b"rot")
        file.truncate(cache.file.stat().st_size - 2)
    assert cache.missing() == [0, 512]
    assert np.array_equal(cache.open(), resumed)


def test_the_key_follows_weights_preprocessing_and_data(frozen_spec):
    job = Job(frozen_spec)

    def folder(preprocessing=job.preprocessing, data=job.data):
        return FeatureCache(job.model.backbone, frozen_spec.backbone, preprocessing, data).folder

    images = catalog.load("scenes").images.clone()
    images[-1, 0, 0, 0] += 1
    folders = [
        folder(),
        folder(preprocessing=replace(job.preprocessing, mean=(0.4, 0.5, 0.5))),
        folder(data=replace(job.data, images=images)),
        Job(frozen_spec.update({"backbone": {"pool": 1}})).cache.folder,
    ]
    job.model.backbone.network.norm.bias[0] += 1
    assert len({*folders, folder()}) == 5
    assert Job(frozen_spec.update({"seed": 5, "model": "ct"})).cache.folder == folders[0]


def test_bf16_tokens_are_close_and_never_served_as_exact_ones(frozen_spec):
    exact, halved = (Job(frozen_spec.update({"backbone": {"bf16": x}})) for x in (False, True))
    assert exact.cache.folder != halved.cache.folder
    assert exact.spec.key != halved.spec.key
    ours, theirs = (next(job.cache.compute(range(2))).patches for job in (exact, halved))
    assert 0 < (ours - theirs).norm() < 0.05 * ours.norm()
    with pytest.raises(InputError, match=r"set train\.precision"):
        halved.spec.update({"backbone": {"finetune": "all"}})


def test_pooling_an_unpooled_cache_gives_the_same_without_the_backbone(frozen_spec, monkeypatch):
    cache = Job(frozen_spec).cache
    direct = np.array(cache.open())
    shutil.rmtree(cache.folder)
    Job(frozen_spec.update({"backbone": {"pool": None}})).cache.open()
    monkeypatch.delattr(FeatureCache, "compute")
    assert np.array_equal(cache.open(), direct)


@pytest.mark.parametrize(("strength", "ratio"), [(1, 1), (0.5, 10)])
def test_whitening_evens_out_the_variances(strength, ratio):
    torch.manual_seed(0)
    turn = torch.linalg.qr(torch.randn(2, 2)).Q
    features = torch.randn(50_000, 2) * torch.tensor([20.0, 2.0]) @ turn
    small, large = torch.linalg.eigvalsh(
        (features @ whitening(features, strength)).T.cov()
    ).tolist()
    assert (large / small, large + small) == pytest.approx((ratio, 2), rel=0.05)
