"""A small CUB archive in the published format, with its known faults."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from cctlib.files import data_dir

GROUPS = (
    "bill_shape 9 wing_color 15 upperparts_color 15 underparts_color 15 breast_pattern 4 "
    "back_color 15 tail_shape 6 upper_tail_color 15 head_pattern 11 breast_color 15 "
    "throat_color 15 eye_color 14 bill_length 3 forehead_color 15 under_tail_color 15 "
    "nape_color 15 belly_color 15 wing_shape 5 size 5 shape 14 back_pattern 4 tail_pattern 4 "
    "belly_pattern 4 primary_color 15 leg_color 15 bill_color 15 crown_color 15 wing_pattern 4"
)
PARTS = (
    "back,beak,belly,breast,crown,forehead,left eye,left leg,left wing,nape,right eye,right leg,"
    "right wing,tail,throat"
)
COUNT = 24


def write_cub(base, names_at="attributes.txt", by_image=True, newline="\n"):
    """Two classes of 12 images. Image 2 is grey, and image 4's box overshoots."""
    root, random = base / "CUB_200_2011", np.random.default_rng(0)
    words = GROUPS.split()
    sizes = zip(words[::2], map(int, words[1::2]), strict=True)
    attributes = [f"has_{group}::v_{n}" for group, size in sizes for n in range(size)]
    classes = ["001.Black_footed_Albatross", "002.Laysan_Albatross"]
    labels, in_train = np.arange(COUNT) // 12, np.arange(COUNT) % 2
    has = random.random((COUNT, 312)) < 0.4
    shares = 100 * random.random((2, 312))
    points = random.integers((12, 8), (48, 34), (COUNT, 15, 2)).astype(float)
    visible = random.random((COUNT, 15)) < 0.8
    boxes = np.tile([10.0, 6.0, 40.0, 30.0], (COUNT, 1))
    boxes[3, 2:] = 80, 60
    paths = [f"{classes[label]}/Bird_{n + 1}.jpg" for n, label in enumerate(labels)]
    for number, path in enumerate(paths):
        (root / "images" / path).parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(random.integers(0, 256, (44, 60, 3), dtype=np.uint8))
        image.convert("L" if number == 1 else "RGB").save(root / "images" / path)

    def write(file, rows):
        file.parent.mkdir(exist_ok=True)
        file.write_text("".join(f"{row}\n" for row in rows), newline=newline)

    def numbered(file, rows):
        write(file, (f"{n} {row}" for n, row in enumerate(rows, 1)))

    numbered(root / "images.txt", paths)
    numbered(root / "classes.txt", classes)
    numbered(root / "image_class_labels.txt", labels + 1)
    numbered(root / "train_test_split.txt", in_train)
    numbered(root / "bounding_boxes.txt", (" ".join(map(str, box)) for box in boxes))
    numbered(root / "parts/parts.txt", PARTS.split(","))
    numbered(base / names_at, attributes)
    write(
        root / "parts/part_locs.txt",
        (
            f"{i + 1} {p + 1} "
            + ("{} {} 1".format(*points[i, p]) if visible[i, p] else "0.0 0.0 0")
            for i, p in np.ndindex(COUNT, 15)
        ),
    )
    table = root / "attributes/class_attribute_labels_continuous.txt"
    write(table, (" ".join(map(str, row)) for row in shares))
    if by_image:
        write(
            root / "attributes/image_attribute_labels.txt",
            (
                f"{i + 1} {a + 1} {int(has[i, a])} 3 " + ("0  1.509" if i == 5 else "27.708")
                for i, a in np.ndindex(COUNT, 312)
            ),
        )
    order = np.r_[1:COUNT:2, 0:COUNT:2]  # training images first
    truth = {"has": has, "points": points, "visible": visible, "labels": labels}
    return SimpleNamespace(root=root, shares=shares, **{k: v[order] for k, v in truth.items()})


@pytest.fixture
def cub_archive():
    """Writes the archive, and returns the truth in the loader's order."""
    return lambda base=None, **options: write_cub(base or data_dir() / "cub", **options)
