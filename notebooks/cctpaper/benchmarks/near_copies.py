"""How the search for near copies grows with the number of photos."""

import numpy as np
from PIL import Image

from cctapp.duplicates import near_copies
from cctapp.reading.inspection import THUMBNAIL
from cctpaper.benchmarks.measuring import seconds
from cctpaper.benchmarks.record import Row
from cctpaper.datasets import catalog

PLANTED = 20  # one photo in so many is a cropped copy of the one before it


def growth(counts: tuple[int, ...] = (2000, 20000), name: str = "cifar100") -> list[Row]:
    """Search real photos in two classes. Few classes are the slowest case."""
    data = catalog.load(name)
    rows = []
    for count in counts:
        photos = [data.image(n).float().mean(0).byte().numpy() for n in range(count)]
        labels = np.arange(count) // 2 % 2
        copies = range(1, count, PLANTED)
        for n in copies:
            height, width = photos[n - 1].shape
            photos[n] = photos[n - 1][: 3 * height // 4, : 3 * width // 4]
        thumbnails = [Image.fromarray(photo).resize((THUMBNAIL, THUMBNAIL)) for photo in photos]
        took, pairs = _search(np.array(thumbnails), labels)
        planted = {(n - 1, n) for n in copies}
        rows.append(
            {
                "images": count,
                "took": took,
                "planted": len(planted),
                "found": len(planted & pairs),
                "others": len(pairs - planted),
            }
        )
    return rows


def _search(thumbnails: np.ndarray, labels: np.ndarray) -> tuple[float, set[tuple[int, int]]]:
    found = []
    took = seconds(lambda: found.extend(near_copies(thumbnails, labels).tolist()))
    return took, {(min(pair), max(pair)) for pair in found}
