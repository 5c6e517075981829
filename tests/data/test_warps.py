"""Batches augmented at once, against torchvision and SciPy on one image."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from torchvision.transforms.v2 import functional as TF

from cctlib import recipe
from cctlib.data import warps
from cctlib.data.transforms import Transform
from cctlib.training.batches import Batches, BatchIndices
from cctlib.training.pretrained import preprocessing_for
from cctpaper.datasets import catalog


def test_a_resized_crop_is_the_one_that_is_made_on_the_host():
    data, name = catalog.load("scenes"), "resized-crop"
    wanted = preprocessing_for(recipe("cifar100").spec("ct", "paper").backbone)
    batches = Batches(data, wanted, (14, 14), (), False, name)
    order = BatchIndices(torch.arange(6), seed=3)
    assert batches.load_on_cpu(order).inputs.images.shape == (6, 3, 64, 64)
    torch.manual_seed(3)
    one_by_one = torch.stack([Transform(wanted, name)(data.image(n)) for n in range(6)])
    # The host rounds to whole grey levels, twice.
    torch.testing.assert_close(
        batches[order].to(torch.device("cpu")).inputs, one_by_one, atol=2.1 / 255, rtol=0
    )


def test_a_crop_and_flip_copies_pixels():
    image = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8)
    crops = [image[..., y : y + 14, x : x + 14].float() for y in range(3) for x in range(3)]
    crops += [TF.horizontal_flip(crop) for crop in crops]
    torch.manual_seed(0)
    many = image.expand(200, -1, -1, -1)
    made = warps.apply(many, warps.draw("stretch-crop-flip", many, 14), 14)
    nearest = (made[:, None] - torch.cat(crops)).abs().amax((2, 3, 4)).min(1)
    assert nearest.values.max() < 0.01
    assert len(nearest.indices.unique()) == 18


def test_a_turn_is_bilinear_with_reflected_borders_and_at_most_thirty_degrees():
    torch.manual_seed(0)
    images = torch.rand(40, 1, 12, 12) * 255
    drawn = warps.draw("flip-rotate-reflect", images, 12)
    angles = -drawn[:, 0, 1].asin().rad2deg()
    assert 25 < angles.abs().max() <= 30
    assert (drawn[:, 0, 0] < 0).sum() in range(10, 31)
    for image, made, warp, angle in zip(
        images, warps.apply(images, drawn, 12), drawn, angles, strict=True
    ):
        turned = scipy.ndimage.rotate(
            image[0], angle.item(), reshape=False, order=1, mode="reflect"
        )
        np.testing.assert_allclose(made[0], turned[:, :: int(warp[0, 0].sign())], atol=0.01)


@pytest.mark.parametrize("name", ["cub", "imagenet"])
def test_paper_has_the_authors_preprocessing(name):
    spec = recipe(name).spec("ct", "paper")
    found = preprocessing_for(spec.backbone)
    assert (found.mean, found.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    image = torch.randint(256, (3, 90, 300), dtype=torch.uint8)
    squashed = TF.resize(image, [256 if name == "imagenet" else 224] * 2)  # bilinear
    assert torch.equal(Transform(found).framed(image), TF.center_crop(squashed, 224))
    assert torch.equal(Transform(found, spec.data.augment).framed(image), squashed)
    assert found.frame(256, 512) == ((32, 16, 480, 240) if name == "imagenet" else (0, 0, 512, 256))
