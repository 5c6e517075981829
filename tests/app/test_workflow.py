"""What a model keeps of its folder, the scores that it is given, and the command's advice."""

import errno
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cctlib
from cctlib.cli import main
from cctlib.errors import CCTWarning, InputError
from cctpaper.parameters import Parameters

BRIEF = {"train": {"epochs": 1, "epoch_steps": 2}}
SCORES = {"concept_accuracy", "right_class_wrong_concept", "global_average_precision"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    """12-bit images, of which the class a's are dark."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cctapp.train.page", lambda *given: given[-1])  # slow, and tested apart
    random = np.random.RandomState(0)
    for split in "train", "test":
        for label, top in ("a", 1000), ("b", 4000):
            (folder := tmp_path / "photos" / split / label).mkdir(parents=True)
            for n in range(4):
                values = random.randint(0, top, (16, 16), np.uint16)
                Image.fromarray(values).save(folder / f"{split}-{label}{n}.png")
    return tmp_path / "photos"


def train(root, rows=None, **changes):
    table = root.parent / "table.csv"
    table.write_text("\n".join((rows or "").split()))
    changes = BRIEF | changes
    return cctlib.train(root, table if rows else None, out="m", profile="smoke", changes=changes)


def test_a_model_keeps_its_folders_levels_and_images(root):
    result = train(root)
    model = cctlib.load("m")
    dark = root / "test/a/test-a0.png"
    assert np.array_equal(model.explain(dark).image[0], np.array(Image.open(dark)) // 16)

    for file in root.glob("*/b/*.png"):  # alone, this folder would now get a narrower range
        Image.fromarray(np.array(Image.open(file)) // 4).save(file)
    scored = cctlib.audit(model, cctlib.read_folder(root), images=8)
    files = sorted(root.glob("test/*/*.png"))
    logits = np.stack([model.explain(file).output.logits[0].log_softmax(0) for file in files])
    entropy = -logits[range(8), [0] * 4 + [1] * 4].mean()
    assert scored.metrics["cross_entropy"] == pytest.approx(entropy, abs=1e-3)

    seen = result.data.images.file(0)
    seen.rename(root / "test/a/moved.png")
    with pytest.warns(CCTWarning, match="trained on 1 of the 9 test images"):
        assert len(cctlib.audit("m", cctlib.read_folder(root)).labels) == 8
    with pytest.warns(CCTWarning, match="does not record its training images"):
        cctlib.audit(replace(model, trained_on=()), cctlib.read_folder(root))
    everything = cctlib.read_folder(root)
    with pytest.raises(InputError, match="images that it has not seen"):
        cctlib.audit(replace(model, trained_on=tuple(everything.contents)), everything)


@pytest.mark.parametrize(
    ("rows", "scores", "line"),
    [
        ("class,x1,x2 a,1,0 b,0,1", SCORES, "8 of the 8 test images have concept labels"),
        ("class,x1,x2 a,1, b,,1", set(), "known to lack gets no score"),
        ("image,x1,x2 train-a0,1,0 train-b0,0,1", set(), "No test image has a concept label"),
    ],
)
def test_concepts_are_scored_only_where_they_could_be_wrong(root, rows, scores, line):
    result = train(root, rows)
    assert SCORES & result.record.metrics.keys() == scores
    assert ("given_accuracy" in result.record.all_metrics) == rows.startswith("class")
    assert line in " ".join(repr(result).split())


def test_a_cut_model_is_trained_again_and_points_can_be_padded(root, tmp_path):
    cctlib.load("scenes").save("m")
    (tmp_path / "m").write_bytes((tmp_path / "m").read_bytes()[:300])
    with pytest.raises(InputError, match="train again"):
        cctlib.load("m")
    with pytest.raises(InputError, match="Move or delete it"):  # nothing shows that it is ours
        train(root)
    (tmp_path / "m").unlink()
    train(root, "image,concept,x,y train-a0,eye,5,9 train-b0,ear,9,5", data={"augment": "pad-flip"})
    assert cctlib.load("m").names.spatial_concepts[:2] == ("ear", "eye")


def test_a_full_disk_under_out_is_not_the_caches(root, tmp_path, monkeypatch, capsys):
    def fsync(_):
        if (tmp_path / "full").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    assert main(["train", "photos", "--out", "full/m", "--profile", "smoke", "--epochs", "1"]) == 2
    shown = capsys.readouterr()
    assert "Classes (2)" in shown.out
    assert all(words in shown.err for words in (str(tmp_path / "full/m"), "--out"))
    assert "CCT_CACHE" not in shown.err


def test_check_says_what_is_read_and_stops(root, tmp_path, capsys):
    (tmp_path / "one.csv").write_text("class,spots,site\na,1,x\nb,0,y\n")
    shutil.copy("one.csv", "two.csv")
    for words in "photos --concepts one.csv two.csv", "--concepts one.csv photos":
        assert main(["train", *words.split(), "--check", "--ignore", "site"]) == 0
        shown = capsys.readouterr().out
        assert all(
            x in shown for x in ("/8 for training", "yes or no (1): spots", "site (ignored)")
        )
    assert {file.name for file in tmp_path.iterdir()} == {"photos", "one.csv", "two.csv"}
    assert main(["train", "photos"]) == 2
    given = {"concepts": '["one.csv","two.csv"]', "ignore": "site", "skip_bad": "true"}
    data = cctlib.read_folder(root, **Parameters.parse(given, "these").reading)
    assert (data.passed, data.kinds) == ({"site": "ignored"}, {"spots": "yes or no"})
