"""What a data set is, and how its images are transformed."""

from cctlib.data.base import CLASS_LABELS, NO_CONCEPT, ImageSet, Parts, data_for
from cctlib.data.images import Images, Levels, is_pixels
from cctlib.data.splits import Splits, split
from cctlib.data.transforms import Preprocessing, Transform
