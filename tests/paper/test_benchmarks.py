"""The instruments, and each benchmark at a tiny size. Nothing here asserts a time."""

import pytest
import torch

import cctlib
from cctlib.errors import InputError
from cctlib.training import Job, fit
from cctpaper import summary, timings
from cctpaper.benchmarks import images, near_copies, steps, streams
from cctpaper.benchmarks.measuring import alternate, peak_megabytes
from cctpaper.benchmarks.record import Benchmark

WHOLE = {"backbone": {"pool": None}}
TINY = streams.Case("cct-sa", 3, 4, 5, dim=8, batch=2)


def recorded(rows):
    return Benchmark(commit=None, device="cpu: a test", threads=1, rows=rows)


def test_contestants_take_turns_after_a_warm_up():
    order = []
    times = alternate({name: lambda name=name: order.append(name) for name in "ab"}, 2)
    assert "".join(order) == "abbaab"
    assert [len(each) for each in times.values()] == [2, 2]


def test_the_peak_counts_what_is_alive_at_once_and_views_not_at_all():
    def work():
        kept = torch.zeros(250_000)
        for _ in range(5):
            kept.view(500, 500).repeat(1, 2)

    assert peak_megabytes(work) == 3


def test_speed_ups_reach_the_summary_and_the_table():
    (row,) = streams.streams({"global-sa": TINY}, rounds=2, compiled=False)
    assert [*row["seconds"]] == ["printed", "method"]
    row["seconds"] = {"printed": [8.0, 4.0], "method": [2.0, 1.0]}
    (found,) = summary.summary([], recorded([row])).to_dict("records")
    assert (found["setting"], found["metric"], found["mean"]) == ("global-sa", "speedup", 4)
    ours = timings.rounds(recorded([row]), against="printed").query("contestant == 'method'")
    assert (ours.ms.median(), ours.speedup.mean()) == (1500, 4)


def test_the_search_for_near_copies_finds_the_planted_ones():
    (row,) = near_copies.growth((80,), "scenes")
    assert (row["images"], row["planted"]) == (80, 4)
    assert row["found"] >= 3


def test_memory_grows_with_classes_only_where_each_has_its_own_prototypes():
    few, many = (row["megabytes"] for row in steps.memory((10, 200), batch=8))
    assert many["protopformer"] > 2 * few["protopformer"]
    assert many["cct-boqsa"] < 1.1 * few["cct-boqsa"]


def test_memory_is_flat_in_images():
    spec = cctlib.recipe("imagenet").spec("ct", "smoke").update({"train": {"epochs": 1}})
    jobs = [Job(spec.update({"data": {"train_size": count}})) for count in (48, 480)]
    for job in jobs:
        job.extract(job.used)
    few, many = (peak_megabytes(lambda job=job: fit(job)) for job in jobs)
    assert many < 2 * few


def test_the_footprint_is_counted_without_computing():
    (row,) = steps.footprint(("",), "smoke")
    assert row["megabytes"]["fp32"] > 0
    assert {*steps.overhead("smoke", 2, 1)[0]["seconds"]} == {"ct", "cct-sa", "cct-boqsa"}


def test_extraction_gives_the_plain_loops_tokens():
    (row,) = images.extraction(cctlib.recipe("cifar100").spec("ct", "smoke").update(WHOLE), 8, 2)
    assert row["cosine"]["cctlib"] > 0.99999
    (probes,) = images.probes("smoke")
    assert 0 < probes["probe"]["cctlib"][0] <= 100


def test_a_newer_or_damaged_benchmark_is_refused(tmp_path):
    for text, message in {'{"format": 9}': "Upgrade", '{"rows": [': "damaged"}.items():
        (tmp_path / "b.json").write_text(text)
        with pytest.raises(InputError, match=message):
            Benchmark.open(tmp_path / "b.json")
