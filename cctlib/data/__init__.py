"""What a data set is, and how its images are decoded and transformed."""

from cctlib.data.base import CLASS_LABELS, NO_CONCEPT, ImageSet, Parts, data_for
from cctlib.data.bit_depth import Levels
from cctlib.data.decoding import opened
from cctlib.data.images import ImageFiles, Images
from cctlib.data.photos import Photo, as_pixels
from cctlib.data.splits import Splits, split
from cctlib.data.transforms import Preprocessing, Transform
