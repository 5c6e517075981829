import numpy as np
import pytest
import scipy.io
from PIL import Image

import cctlib
from cctlib.cli import main
from cctlib.errors import InputError, MissingDataError
from cctlib.files import data_dir
from cctlib.training.features import CHUNK
from cctlib.training.job import Job
from cctpaper.datasets import catalog, files

WNIDS = ["n01440764", "n01443537", "n01484850"]
VAL = [2, 0, 1, 0, 2, 1]
NAMES = [f"ILSVRC2012_val_{n:08}" for n in range(1, 7)]
LABEL_FILES = {
    "LOC_val_solution.csv": [
        "ImageId,PredictionString",
        *(f'{NAMES[n]},"{WNIDS[VAL[n]]} 1 2 3 4 "' for n in reversed(range(6))),
    ],
    "imagenet_2012_validation_synset_labels.txt": [WNIDS[c] for c in VAL],
    "val.txt": [f"{name}.JPEG {c}" for name, c in zip(NAMES, VAL, strict=True)],
    "ILSVRC2012_validation_ground_truth.txt": [str(3 - c) for c in VAL],
}


def write(flat=False, each=5):
    """An image's brightness gives away its class."""
    root = data_dir() / "imagenet"
    files = [(f"train/{w}/{w}_{n}", c) for c, w in enumerate(WNIDS) for n in range(each)]
    files += [(f"val/{'' if flat else WNIDS[c]}/{n}", c) for n, c in zip(NAMES, VAL, strict=True)]
    for number, (name, label) in enumerate(files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (20 + number % 9, 18), (100 * label,) * 3)
        image.convert(["RGB", "L", "CMYK"][number % 3]).save(root / f"{name}.JPEG")
    for stray in ("train/.DS_Store", f"train/{WNIDS[0]}/._x.JPEG", "val/Thumbs.db"):
        (root / stray).write_bytes(b"x")
    return root


def check(data):
    assert data.class_names == ("tench", "goldfish", "great white shark")
    assert (data.train_count, len(data)) == (15, 21)
    seen = [round(data.image(n).float().mean().item() / 100) for n in range(21)]
    assert seen == data.labels.tolist()


def test_sorted_folders():
    write()
    data = catalog.load("imagenet")
    check(data)
    assert "sample" in data.caveat and "optimistic" not in data.caveat


@pytest.mark.parametrize("name", LABEL_FILES)
def test_a_flat_val_with_each_label_file(name):
    root = write(flat=True)
    (root / name).write_text("\n".join(LABEL_FILES[name]) + "\n", newline="\r\n")
    if "ground_truth" in name:
        with pytest.raises(MissingDataError, match=r"meta\.mat"):
            catalog.load("imagenet")
        synsets = np.array(
            [(3, WNIDS[0]), (2, WNIDS[1]), (1, WNIDS[2])], [("ILSVRC2012_ID", "O"), ("WNID", "O")]
        )
        scipy.io.savemat(root / "meta.mat", {"synsets": synsets})
    check(catalog.load("imagenet"))


def test_a_flat_val_needs_a_label_for_every_image():
    root = write(flat=True)
    with pytest.raises(MissingDataError, match=r"flat.*LOC_val_solution"):
        catalog.load("imagenet")
    (root / "val.txt").write_text("\n".join(LABEL_FILES["val.txt"][:-1]))
    with pytest.raises(InputError, match=NAMES[-1]):
        catalog.load("imagenet")


def test_it_cannot_be_downloaded(capsys):
    assert main(["data", "imagenet"]) == 2
    assert "image-net.org" in capsys.readouterr().err


def test_only_the_first_classes_images_are_ever_read(monkeypatch):
    write(each=CHUNK)
    decoded, pixels = [], files.pixels
    monkeypatch.setattr(
        files, "pixels", lambda image: decoded.append(image.filename) or pixels(image)
    )
    catalog.describe(catalog.load("imagenet"))
    assert not decoded
    spec = (
        cctlib.recipe("imagenet")
        .spec("ct", "smoke")
        .update({"data": {"name": "imagenet", "classes": 1}})
    )
    job = Job(spec)
    job.prepare()
    assert job.names.classes == ("tench",)
    assert len({*decoded}) >= len(job.splits.train) == 128
    assert not [name for name in decoded if "train" in name and WNIDS[0] not in name]


def test_a_corrupt_image_is_named():
    (write() / f"train/{WNIDS[0]}/{WNIDS[0]}_0.JPEG").write_bytes(b"<html>")
    with pytest.raises(InputError, match=rf"{WNIDS[0]}_0\.JPEG"):
        catalog.load("imagenet").image(0)


def test_real_imagenet(real):
    data = real("imagenet")
    assert data.class_names[:2] == ("tench", "goldfish")
    assert len(set(data.class_names)) == len(data.class_names)
    assert data.image(len(data) - 1).shape[0] == 3
