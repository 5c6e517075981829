from types import SimpleNamespace

import pytest
import torch

from cctlib.models.output import HeadOutput
from cctlib.models.stream import StreamOutput
from cctlib.runs import Scores
from cctlib.runs.scoring.pointing import Pointing
from cctlib.training import Batch


def scores(peaks, marks):
    """One concept on a 4 x 6 grid; each image has a peak, and the patches that are marked."""
    attention, targets = torch.zeros(len(peaks), 4, 6), torch.zeros(len(peaks), 4, 6)
    for image, (peak, cells) in enumerate(zip(peaks, marks, strict=True)):
        attention[image][peak] = 0.9 if cells else 0.2
        for cell in cells:
            targets[image][cell] = 1
    stream = StreamOutput(None, attention.view(-1, 1, 24, 1), None, None, None, None, None)
    pointing = Pointing(SimpleNamespace(cache=SimpleNamespace(grid=(4, 6))), None)
    batch = Batch(None, None, {"spatial": targets.view(-1, 24, 1)})
    pointing.add(HeadOutput(None, {"spatial": stream}), batch)
    pointing.finish(found := Scores({}, {}, {}, {}))
    return found.metrics


@pytest.mark.parametrize(
    ("peak", "marks", "hit", "close"),
    [
        ((1, 1), [(1, 1)], 100, 9),
        ((2, 2), [(1, 1)], 100, 9),
        ((1, 3), [(1, 1)], 0, 9),
        ((1, 0), [(0, 5)], 0, 4),  # neighbours in memory, not on the grid
        ((3, 4), [(0, 0), (3, 5)], 100, 8),
    ],
)
def test_a_hit_is_within_one_patch_of_any_marked_part(peak, marks, hit, close):
    found = scores([peak], [marks])
    assert (found["pointing"], found["pointing_chance"]) == (hit, pytest.approx(100 * close / 24))


def test_absent_concepts_count_for_precision_and_not_for_pointing():
    found = scores([(0, 0), (0, 0), (0, 0)], [[(0, 0)], [(3, 3)], []])
    assert (found["pointing"], found["spatial_average_precision"]) == (50, 100)
    assert found["pointing_fixed"] == 50
    assert found["spatial_average_precision_chance"] == pytest.approx(200 / 3)
    assert scores([(0, 0)], [[]]) == {}
