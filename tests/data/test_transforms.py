import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cctlib.data import catalog
from cctlib.data.transforms import Preprocessing, Transform

RAW = {"mean": (0, 0, 0), "std": (1, 1, 1), "interpolation": "bilinear"}


@given(
    st.sampled_from(["none", "resized-crop", "flip-rotate", "crop-flip"]),
    st.sampled_from([None, 0.875]),
    st.integers(4, 75),
    st.integers(4, 55),
    st.integers(0, 999),
)
def test_parts_follow_the_pixels(augment, crop, x, y, seed):
    image = torch.zeros(3, 60, 80, dtype=torch.uint8)
    image[:, y - 3 : y + 4, x - 3 : x + 4] = 255
    torch.manual_seed(seed)
    transform = Transform(Preprocessing(96, crop=crop, **RAW), augment)
    moved, points = transform.with_parts(image, torch.tensor([[x, y], [torch.nan, torch.nan]]))
    assert points[1].isnan().all()
    if points[0].isnan().any():
        assert moved[0, 12:-12, 12:-12].max() < 0.9 or augment == "resized-crop"
    else:
        column, row = (points[0] * 96).long()
        assert moved[0, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].max() > 0.9


def test_scene_targets_mark_the_patch_with_that_part():
    data, ids = catalog.load("scenes"), torch.tensor([0, 11])
    points = data.parts.points[ids] / 64
    points[1, 2] = torch.nan
    targets = data.parts.targets(ids, points, (8, 8)).unflatten(1, (8, 8))
    marked = [
        [data.parts.names[concept] for concept in image.sum((0, 1)).nonzero()] for image in targets
    ]
    assert marked == [["red head", "green wing", "white tail"], ["yellow head", "pink wing"]]
    x, y = data.parts.points[0, 0].long()
    assert data.images[0, :, y, x].tolist() == [0xD5, 0x5E, 0x00]
    assert targets[0, y // 8, x // 8, 0] == 1


@pytest.mark.parametrize(("stored", "wanted"), [(1, 3), (3, 1)])
def test_channels_are_adapted_and_normalised(stored, wanted):
    transform = Transform(Preprocessing(4, (0.5,) * wanted, (0.25,) * wanted, "bicubic"))
    result = transform(torch.full((2, stored, 9, 7), 255, dtype=torch.uint8))
    torch.testing.assert_close(result, torch.full((2, wanted, 4, 4), 2.0), atol=0.02, rtol=0)
