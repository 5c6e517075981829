from dataclasses import replace

import pytest
import torch
from filelock import FileLock

import cctlib
from cctlib.cli import main
from cctlib.errors import InputError
from cctlib.training.features import CHUNK, FeatureCache
from cctlib.training.job import Job
from cctlib.training.scaling import whitening
from cctpaper.datasets import catalog


def test_the_cache_holds_the_backbones_tokens(frozen_spec):
    job = Job(frozen_spec)
    ids = torch.tensor([719, 0, 300])
    live = job.model.tokens(next(job.in_order(ids)).inputs)
    job.prepare()
    assert job.batches.features is job.cache
    torch.testing.assert_close(next(job.in_order(ids)).inputs, live, atol=5e-3, rtol=1e-3)


def test_features_are_centred_and_scaled_on_the_training_images(frozen_spec):
    job = Job(frozen_spec)
    job.prepare()
    summaries = job.cache.read(job.splits.train).summary.double()
    torch.testing.assert_close(job.model.centre[0], summaries.mean(0).float())
    torch.testing.assert_close(job.model.scale[0], summaries.std(0, correction=0).float())


def test_an_interrupted_or_damaged_extraction_redoes_only_what_is_lost(frozen_spec, monkeypatch):
    caches = [Job(frozen_spec).cache for _ in range(3)]
    every = torch.arange(720)
    compute, seen = FeatureCache.compute, []

    def counted(self, images):
        seen.append([*images])
        if len(seen) == 2:
            raise KeyboardInterrupt
        return compute(self, images)

    monkeypatch.setattr(FeatureCache, "compute", counted)
    with pytest.raises(KeyboardInterrupt):
        caches[0].fill(every)
    caches[1].fill(every)
    assert [n for ids in seen[2:] for n in ids] == [*range(256, 720)]
    resumed = caches[1].read(every)

    rotten, cut = caches[1].file(3), caches[1].file(700)
    rotten.write_bytes(b"rot" + rotten.read_bytes()[3:])
    cut.write_bytes(cut.read_bytes()[:-2])
    earlier = len(seen)
    caches[2].fill(every)
    assert seen[earlier:] == [[3], [700]]
    torch.testing.assert_close(caches[2].read(every), resumed, atol=5e-3, rtol=1e-3)


def test_the_key_follows_weights_preprocessing_and_data(frozen_spec):
    job = Job(frozen_spec)

    def file(preprocessing=job.preprocessing, data=job.data):
        return FeatureCache(job.model, frozen_spec.backbone, preprocessing, data).file(719)

    images = catalog.load("scenes").images.clone()
    images[-1, 0, 0, 0] += 1
    files = [
        file(),
        file(preprocessing=replace(job.preprocessing, mean=(0.4, 0.5, 0.5))),
        file(data=replace(job.data, images=images)),
        Job(frozen_spec.update({"backbone": {"pool": 1}})).cache.file(719),
    ]
    job.model.backbone.network.norm.bias[0] += 1
    assert len({*files, file()}) == 5
    assert Job(frozen_spec.update({"seed": 5, "model": "ct"})).cache.file(719) == files[0]


def test_a_process_that_joins_later_passes_over_the_images_in_work(frozen_spec, monkeypatch):
    first, second = (Job(frozen_spec).cache for _ in range(2))
    first.fill(torch.arange(10))
    in_work = FileLock(first.file(0).with_suffix(".lock"))  # it is ten images into its chunk
    in_work.acquire()
    compute, seen = FeatureCache.compute, []

    def counted(self, images):
        seen.append([*images])
        in_work.release()
        return compute(self, images)

    monkeypatch.setattr(FeatureCache, "compute", counted)
    second.fill(torch.arange(CHUNK + 20))
    assert seen == [[*range(CHUNK, CHUNK + 20)], [*range(10, CHUNK)]]


def test_a_recipes_own_spec_and_an_updated_one_share_features():
    """Updating validates the defaults too, which must not change how they are written."""
    spec = cctlib.recipe("cifar100").spec("ct", "smoke")
    assert Job(spec).cache.folder == Job(spec.update({"train": {"lr": 0.5}})).cache.folder


def test_a_zoomed_image_and_a_larger_one_do_not_share_features(frozen_spec):
    """Both are read at 128 px, and this backbone has the same weights at every size."""
    resnet = {"name": "resnet10t", "options": None, "pool": None}
    caches = [
        Job(frozen_spec.update({"backbone": resnet | sizes})).cache
        for sizes in ({"size": 128}, {"size": 64, "zoom": 2})
    ]
    assert caches[0].transform.preprocessing == caches[1].transform.preprocessing
    assert caches[0].grid != caches[1].grid
    assert caches[0].folder != caches[1].folder


def test_the_cache_keeps_to_its_limit_and_can_be_cleared(frozen_spec, monkeypatch, capsys):
    first, second = (Job(frozen_spec).cache for _ in range(2))
    first.fill(torch.arange(10))
    monkeypatch.setenv("CCT_CACHE_GB", f"{12.5 * first.file(0).stat().st_size / 1e9:.12f}")
    second.fill(torch.arange(10, 20))
    kept = [n for n in range(20) if first.file(n).exists()]
    assert (len(kept), kept[2:]) == (12, [*range(10, 20)])
    assert main(["cache"]) == 0
    assert "features" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert not first.folder.exists()


def test_rounded_tokens_are_close_and_never_served_as_exact_ones(frozen_spec):
    exact, rounded = (Job(frozen_spec.update({"backbone": {"bf16": x}})) for x in (False, True))
    assert exact.cache.folder != rounded.cache.folder
    assert exact.spec.key != rounded.spec.key
    ours, theirs = (next(job.cache.compute(range(2))).patches for job in (exact, rounded))
    assert 0 < (ours - theirs).norm() < 0.05 * ours.norm()
    with pytest.raises(InputError, match=r"set train\.precision"):
        rounded.spec.update({"backbone": {"finetune": "all"}})


def test_a_pooled_cache_holds_the_means_of_the_patches(frozen_spec):
    whole, pooled = (Job(frozen_spec.update({"backbone": {"pool": x}})).cache for x in (None, 2))
    for cache in whole, pooled:
        cache.fill(ids := torch.arange(4))
    torch.testing.assert_close(pooled.read(ids), whole.read(ids).pooled(2), atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(("strength", "ratio"), [(1, 1), (0.5, 10)])
def test_whitening_evens_out_the_variances(strength, ratio):
    torch.manual_seed(0)
    turn = torch.linalg.qr(torch.randn(2, 2)).Q
    features = torch.randn(50_000, 2) * torch.tensor([20.0, 2.0]) @ turn
    small, large = torch.linalg.eigvalsh(
        (features @ whitening(features, strength)).T.cov()
    ).tolist()
    assert (large / small, large + small) == pytest.approx((ratio, 2), rel=0.05)
