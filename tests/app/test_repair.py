"""From a folder with a shortcut to a model without it: suspects, repair and names."""

import shutil
from random import Random

import pytest
import torch
from bs4 import BeautifulSoup
from PIL import Image

import cctlib
from cctapp.baseline import mislabelled
from cctapp.calibration import summaries_of
from cctapp.fitting import serving_job
from cctapp.origin import Detector
from cctapp.shortcuts.retouch import mask_of, palette, wiped
from cctlib.cli import main
from cctlib.errors import InputError
from cctpaper.benchmarks.folders import write_small_folder
from cctpaper.datasets.scenes import write_example
from cctpaper.planting import stamp


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_example(tmp_path / "birds", 72)


@pytest.fixture
def unreported(monkeypatch):
    monkeypatch.setattr("cctapp.train.page", lambda *given: given[-1])  # slow, and tested apart


def test_a_stamp_on_real_sparrows_is_found_shown_and_removed(real, optional, tmp_path):
    real("cub")
    optional(cctlib.load, "cub")
    folder = tmp_path / "sparrows"
    write_small_folder(folder, "cub", 114, 3, {"train": 10, "test": 4})
    marked = sorted(folder.glob("train/*"))[1].name
    for file in folder.glob("*/*/*"):  # all are saved alike, or the files would tell the class
        photo = Image.open(file).copy()
        if file.parent.name == marked:
            photo = stamp(photo, Random(file.name), 2)
        photo.save(file, quality=92)
    result = cctlib.train(folder, out=tmp_path / "m", changes={"backbone": {"size": 168}})
    first = result.suspects[0]
    assert (first.name, first.class_name, first.share) == ("suspect 1", marked, 100)
    assert first.lean > 5
    assert repr(result).startswith("Do not trust this model until you have checked a suspect")
    assert "It leans on suspect 1" in " ".join(repr(result).split())
    assert first.name in BeautifulSoup(result.report.read_bytes(), "html.parser").text

    mended = cctlib.repair(result.file, folder, remove="Suspect 1", out=tmp_path / "mended")
    assert mended.suspects == result.suspects[1:]
    photos = [Image.open(x) for x in sorted(folder.glob("test/*/*")) if x.parent.name != marked]

    def gain(file):
        """What the stamp adds to its class, on other classes' photos, in the saved model."""
        model = cctlib.load(file)
        stamped = [stamp(photo, Random(n), 2) for n, photo in enumerate(photos)]
        with_it, without = (model.predict(*x, reasons=False) for x in (stamped, photos))
        return (with_it[f"probability: {marked}"] - without[f"probability: {marked}"]).sum()

    assert gain(mended.file) < gain(result.file) / 3
    assert cctlib.load(mended.file).origin["removed"] == ["suspect 1"]


def test_a_marks_pixels_are_found_by_its_colours_and_painted_out():
    torch.manual_seed(0)
    clean = torch.randint(90, 110, (6, 3, 64, 64), dtype=torch.uint8)
    images = clean.clone()
    images[:, :, 20:40, 12:36] = torch.tensor([255, 0, 255])[:, None, None]
    found = torch.zeros(8, 8, dtype=torch.bool)
    found[3:5, 2:4] = True  # only its middle
    detector = Detector(weights=(1, -0.5), colours=palette(images, [found] * 6), area=0.1)
    mask = mask_of(detector, images[0], found[..., None].float())
    assert mask[20:40, 12:36].all()
    assert mask.sum() < 1.6 * 20 * 24
    painted = wiped(images[0], mask)
    assert torch.equal(painted[:, ~mask], clean[0][:, ~mask])
    assert (painted.int() - 100).abs().max() <= 10
    assert not mask_of(detector, clean[0], found[..., None].float()).any()


def test_a_name_is_saved_and_used_everywhere_and_outlasts_a_repair(example, tmp_path, capsys):
    folder = example[0]
    cctlib.train(folder, out="m", profile="smoke")
    photo = next(folder.glob("*/*.png"))
    before = cctlib.load("m").explain(photo)
    assert main(["rename", "m", "Part 2", '<b>"wing"']) == 0
    cctlib.rename("m", "red-green", "robin")
    model = cctlib.load("m")
    assert model.explain(photo).reasons['<b>"wing"'] == before.reasons["part 2"]
    assert "probability: robin" in model.predict(photo)
    page = BeautifulSoup((tmp_path / "m.html").read_bytes(), "html.parser")
    names = {span.text for span in page.select(".name")}
    assert {'<b>"wing"', "robin", "part 1"} <= names
    assert not {"part 2", "red-green"} & names
    assert not page.select("b")
    assert len(cctlib.audit(model, cctlib.read_folder(folder)).labels)

    saved = (tmp_path / "m").read_bytes()
    for old, new, message in ("prt 1", "x", "'part 1'"), ("part 1", "Robin", "another name"):
        assert main(["rename", "m", old, new]) == 2
        assert message in capsys.readouterr().err
    assert (tmp_path / "m").read_bytes() == saved

    assert main(["repair", "m", str(folder), "--remove", "part 1", "--out", "n"]) == 0
    assert "Before" in capsys.readouterr().out
    after = cctlib.load("n").explain(photo)
    assert after.concept_names == model.names.spatial_concepts[1:]
    assert "robin" in after.names.classes
    assert (after.maps['<b>"wing"'] - before.maps["part 2"]).abs().mean() < 0.05


@pytest.mark.parametrize("model", ["cct-grounded", "cct-boqsa"])
def test_a_concept_is_removed_and_the_table_is_asked_for(example, tmp_path, unreported, model):
    brief = {"train": {"epochs": 1, "epoch_steps": 3}}
    cctlib.train(*example, out="m", profile="smoke", model=model, changes=brief)
    cctlib.rename("m", "red head", "ruby")
    moved = shutil.move(tmp_path / "birds", tmp_path / "moved") / "images"
    table = moved.parent / "concepts.csv"
    names = cctlib.repair("m", moved, remove="ruby", out="n", concepts=table).model.names
    assert not {"ruby", "red head"} & {*names.global_concepts, *names.spatial_concepts}
    assert "blue head" in names.global_concepts
    assert len(cctlib.audit("n", cctlib.read_folder(moved, table)).labels)
    with pytest.raises(InputError, match="nothing named 'ruby'"):
        cctlib.repair("n", moved, remove="ruby", out="o")
    with pytest.raises(InputError, match="Give --concepts"):
        cctlib.repair("n", moved, remove="blue head", out="o")


def test_a_flipped_label_is_the_only_doubt(tmp_path, unreported):
    torch.manual_seed(0)
    for number in range(60):
        pixels = torch.randint(0, 120, (32, 32, 3), dtype=torch.uint8)
        pixels[..., number % 3] += 120
        file = tmp_path / "set" / "train" / "rgb"[number % 3] / f"{number}.png"
        if number >= 54:
            file = tmp_path / "set" / "test" / file.parent.name / file.name
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.numpy()).save(file)
    (tmp_path / "set/train/r/0.png").rename(tmp_path / "set/train/b/stray.png")
    result = cctlib.train(tmp_path / "set", out=tmp_path / "m", profile="smoke")
    every = torch.arange(len(result.data))
    job = serving_job(result.model, result.data)
    ((photo, likelier),) = mislabelled(summaries_of(job, every), result.data.labels)
    assert result.data.images.file(photo).name == "stray.png"
    assert result.data.class_names[likelier] == "r"


def test_the_default_model_answers_the_calls_that_any_explanation_has(example, unreported):
    photo = next(example[0].glob("*/*.png"))
    shown = cctlib.train(*example, out="m", profile="smoke").model.explain(photo)
    assert shown.model == "cct-grounded"
    spatial = shown.spatial_concepts[0]
    assert shown.maps[spatial.name].shape == shown.grid
    peak = divmod(int(shown.maps[spatial.name].argmax()), shown.grid[1])
    assert (
        shown.intervene(spatial.name, scale=0.5, patch=peak, stream="spatial").logit != shown.logit
    )
    assert shown.to_dict()["spatial_concepts"][0]["place"] == spatial.place
    same = shown.output.with_attention(shown.output.attention["global"], "global")
    torch.testing.assert_close(same.logits, shown.output.logits)

    latent = cctlib.train(example[0], out="m", profile="smoke").model.explain(photo)
    assert latent.intervene(strongest := next(iter(latent.reasons)), to=0).reasons[strongest] == 0
    stream = latent.output.streams["spatial"]
    torch.testing.assert_close((stream.gamma[..., None] * stream.beta)[:, 0], stream.contributions)


@pytest.mark.parametrize("options", [{"isolate": True}, {"regions": "windows"}])
def test_regions_that_are_read_alone_take_a_table_with_points(example, unreported, capsys, options):
    result = cctlib.train(*example, out="m", profile="smoke", **options)
    assert "without their points" in capsys.readouterr().out
    assert result.record.data.global_concepts == 7
    assert "pointing" not in result.record.metrics
    assert result.model.explain(next(example[0].rglob("*.png"))).isolated
