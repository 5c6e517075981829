"""What the galleries share: the width of a printed page, and how a map is laid over a photo."""

import torch.nn.functional as F
from matplotlib.axes import Axes
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from cctlib.explain.picture import show_photo

WIDTH = 7  # inches, so that the fonts have their true size in print
SMALL = 7.5  # points
SIDE = 224  # pixels
NEAR_PEAK = 0.75
FILL = "#ff2bd6"  # rare in nature, and clear to colour-blind readers with its white edge


def square_photo(axes: Axes, image: Tensor) -> None:
    """Draw an image stretched to a square, as the models see it."""
    show_photo(axes, resize(image, [SIDE, SIDE]))


def fill_region(axes: Axes, values: Tensor) -> None:
    """Tint the part of a `square_photo` where a map (rows, columns) is near its peak."""
    smooth = F.interpolate(values[None, None], SIDE, mode="bilinear")[0, 0]
    shares = (smooth / smooth.max()).numpy()
    axes.contourf(shares, [NEAR_PEAK, 2], colors=FILL, alpha=0.38)
    axes.contour(shares, [NEAR_PEAK], colors="white", linewidths=0.5)
