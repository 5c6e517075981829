import pytest

from cctlib.errors import InputError
from cctpaper import timings
from cctpaper.benchmarks.record import Benchmark

ROWS = [
    {"data": "a", "seconds": {"ct": [1, 2], "mine": [2, 8]}, "megabytes": {"ct": 5, "mine": 7}},
    {"data": "b", "seconds": {"mine": [3, 3, 3], "ct": [6, 3, 1]}},
    {"probe": {"ct": [70.0, 71.0]}},
]
RECORD = Benchmark(commit=None, device="cpu: a test", threads=1, rows=ROWS)


def test_a_ratio_is_taken_within_its_case_and_round():
    times = timings.rounds(RECORD, against="ct")
    mine = times[times.contestant == "mine"]
    assert len(times) == 10
    assert mine.ms.tolist() == [2000, 8000, 3000, 3000, 3000]
    assert mine.ratio.tolist() == [2, 4, 0.5, 1, 3]
    assert mine.speedup.tolist()[:3] == [0.5, 0.25, 2]
    assert times[times.contestant == "ct"].ratio.isna().all()


def test_a_contestant_has_its_own_measures_and_its_models_label():
    first = timings.contestants(RECORD).query("data == 'a'")
    assert first.set_index("method").megabytes.to_dict() == {"CT": 5, "mine": 7}


def test_the_caption_counts_the_rounds_and_names_the_machine():
    assert "of 2 or 3 alternating rounds" in timings.how(RECORD)
    assert timings.how(RECORD).endswith("On a test, 1 thread.")


def test_an_unknown_baseline_is_refused():
    with pytest.raises(InputError, match="Choose from: ct, mine"):
        timings.rounds(RECORD, against="plain")
