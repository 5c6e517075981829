"""Makes a photo of a handwritten digit look like one of MNIST's."""

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from cctlib.errors import InputError

SIDE = 200  # pixels at which the photo is cleaned
STROKE = SIDE // 4  # the widest line that still counts as ink
LEAST_CONTRAST = 0.15  # ink takes away at least this share of the paper's light


def as_digit(photo: Tensor) -> Tensor:
    """Return light ink on black, 20 pixels high or wide, in the middle of 28 by 28."""
    small = ImageOps.contain(to_pil_image(photo).convert("L"), (SIDE, SIDE))
    grey = ndimage.gaussian_filter(np.asarray(small, dtype=float), 0.7)
    lightest_paper = ndimage.grey_opening(grey, STROKE).max()  # this wipes any light strokes
    if grey.max() > 1.5 * lightest_paper:  # chalk on a board, or MNIST itself
        grey = 255 - grey
    # A shadow dims paper and ink alike, so their ratio does not depend on the lighting.
    darkness = 1 - (grey + 1) / (blank_page(grey) + 1)
    if darkness.max() < LEAST_CONTRAST:
        raise InputError("No digit was found. Write one in dark ink, and photograph it alone.")
    marks, _ = ndimage.label(darkness > 0.55 * darkness.max(), np.ones((3, 3)))
    areas = np.bincount(marks[marks > 0])
    ink = thickened(areas[marks] > areas.max() / 10)  # smaller marks are dust
    drawing = Image.fromarray(ink).convert("L")
    drawing = ImageOps.contain(drawing.crop(drawing.getbbox()), (20, 20), Image.Resampling.BOX)
    digit = Image.new("L", (28, 28))
    digit.paste(drawing, (14 - drawing.width // 2, 14 - drawing.height // 2))
    return pil_to_tensor(digit)


def blank_page(grey: np.ndarray) -> np.ndarray:
    """Estimate the page without its ink, by morphological reconstruction from the photo's edge.

    A shadow reaches the edge, so it stays. Ink lies inside, so it is filled with the paper's shade.
    """
    page = ndimage.grey_closing(grey, STROKE // 2)  # wipes any stroke that touches the edge
    page[1:-1, 1:-1] = grey.max()
    while True:
        darker = np.maximum(ndimage.grey_erosion(page, 3), grey)
        if np.array_equal(darker, page):
            break
        page = darker
    # Wipe the strokes that run into a shadow. The padding saves a shadow's tip at the edge.
    page = ndimage.grey_closing(np.pad(page, STROKE, mode="edge"), STROKE // 2)
    return page[STROKE:-STROKE, STROKE:-STROKE]


def thickened(ink: np.ndarray) -> np.ndarray:
    """Widen a fine pen's strokes to an eighth of the digit's size, as MNIST's are."""
    size = max(np.ptp(places) for places in ink.nonzero())
    half_width = ndimage.distance_transform_edt(ink).max()
    missing = max(0, size / 16 - half_width)
    return ndimage.distance_transform_edt(~np.pad(ink, SIDE // 16)) <= missing
