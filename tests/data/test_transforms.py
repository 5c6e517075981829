import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cctlib.data.base import ImageSet, Parts
from cctlib.data.transforms import Preprocessing, Transform
from cctlib.training.batches import Batches, BatchIndices
from cctpaper.datasets import catalog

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


@given(
    side=st.sampled_from([7, 14, 16]),
    augment=st.sampled_from(["none", "flip-rotate", "flip-rotate-reflect", "stretch-crop-flip"]),
    box=st.tuples(
        st.integers(0, 30), st.integers(0, 30), st.integers(150, 260), st.integers(120, 220)
    ),
    share=st.tuples(st.floats(0.05, 0.95), st.floats(0.05, 0.95)),
    seed=st.integers(0, 999),
)
@settings(max_examples=300)
def test_the_marked_patch_holds_the_part_after_crop_resize_flip_and_turn(
    side, augment, box, share, seed
):
    """A dot is painted on the part; the box may overshoot the 230 x 190 image."""
    x, y = (int(box[n] + share[n] * (min(box[n + 2], (230, 190)[n]) - box[n])) for n in range(2))
    image = torch.zeros(1, 3, 190, 230, dtype=torch.uint8)
    image[..., y - 2 : y + 2, x - 2 : x + 2] = 255
    parts = Parts(
        ("dot",), torch.ones(1, 1), torch.ones(1, 1), torch.tensor([[[x, y]]]).float(), ("part",)
    )
    data = ImageSet(
        "dot",
        image,
        torch.zeros(1),
        1,
        ("a",),
        (),
        torch.zeros(1, 0),
        parts,
        boxes=torch.tensor([box]),
    )
    batches = Batches(
        data.cropped, Preprocessing(224, **RAW), (side, side), ("spatial",), True, augment
    )
    batch = batches[BatchIndices(torch.tensor([0]), seed)].to(torch.device("cpu"))
    marked, bright = (
        batch.targets["spatial"].view(side, side).nonzero(),
        (batch.inputs[0, 0] > 0.5).nonzero(),
    )
    if augment == "flip-rotate-reflect" and len(marked):  # a border may mirror the dot
        bright = bright[(bright - (marked + 0.5) * 224 / side).abs().amax(1) < 112 / side + 2]
        assert len(bright)
    elif augment == "flip-rotate-reflect":  # its mirror image may be left, but only near a border
        assert not ((bright > 45) & (bright < 178)).all(1).any()
    elif not len(marked):  # turned out of the frame
        assert augment != "none" and not ((bright > 8) & (bright < 215)).all(1).any()
    else:
        (cell,), half = marked, 112 / side
        centre = bright.float().mean(0) + 0.5
        assert ((centre - (2 * cell + 1) * half).abs() <= half + 2).all()
