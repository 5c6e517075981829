"""The default model: a linear classifier on the whole photo, explained by measured votes."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from matplotlib.text import Text
from PIL import Image, ImageDraw

import cctlib
from cctapp.grounded.crops import box_of, crop_of
from cctapp.grounded.removal import painted_out
from cctlib.cli import main
from cctlib.models.regions import grid_windows

VIT = {"name": "vit_tiny_patch16_224", "options": None}
TINY = {"options": {"depth": 1, "embed_dim": 24, "patch_size": 8}}


def disc(number, side=40, colour=(200, 90, 50), ground=(255, 255, 255), grainy=0):
    """A disc near the middle of a plain ground, with some noise in its place and colours."""
    random = np.random.default_rng(number)
    tinted = [tuple(np.clip(x + random.integers(-9, 9, 3), 0, 255)) for x in (ground, colour)]
    image = Image.new("RGB", (96, 96), tinted[0])
    x, y = 48 - side / 2 + random.uniform(-6, 6, 2)
    ImageDraw.Draw(image).ellipse([x, y, x + side, y + side], tinted[1])
    grain = Image.fromarray(random.integers(0, 255, (12, 12, 3), np.uint8)).resize(image.size)
    return Image.blend(image, grain, grainy)


def fitted(draw, **options):
    """`draw` takes a photo's number. The odd ones are one class, and the even ones the other."""
    estimator = cctlib.ConceptClassifier(profile="smoke", **options)
    return estimator.fit([*map(draw, range(40))], np.arange(40) % 2)


def test_the_size_of_an_object_on_a_plain_ground_is_not_trimmed_away():
    def draw(number):
        return disc(number, side=[48, 66][number % 2])

    new = np.arange(100, 130)
    assert fitted(draw).score([*map(draw, new)], new % 2) >= 28 / 30


@pytest.mark.parametrize(
    ("decides", "least", "most"), [("ground", 0.5, 1.5), ("colour", -0.2, 0.2)]
)
def test_the_background_gets_the_margin_if_it_decides_and_not_otherwise(decides, least, most):
    def draw(number):
        colours = {"ground": np.array([90, 150, 90]), "colour": np.array([240, 30, 30])}
        colours[decides][2] += 90 * (number % 2)
        return disc(number, 36, **colours)

    model = fitted(draw, regions="parts", size=128).model_
    shown = [model.explain(draw(number)) for number in range(100, 108)]
    background = sum(each.reasons["background"] for each in shown)
    share = background / sum(each.margin - each.margin_bias for each in shown)
    assert least < share < most
    for each in shown:
        assert each.margin_bias + sum(each.reasons.values()) == pytest.approx(each.margin, abs=1e-3)
        assert each.concept_masks.sum(0).unique().tolist() == [1]
        assert each.concept_masks[-1, 0, 0]
    texts = [text.get_text() for text in shown[0].figure().findobj(Text)]
    assert {"background", "base"} <= {*texts}
    assert "with and without that region" in " ".join(texts)


def test_a_windows_crop_shows_its_own_pixels_in_a_long_photo():
    for number, mask in enumerate(grid_windows(torch.empty(1, 16, 16, 1))[0]):
        top, left = 32 * (number // 4), 320 * (number % 4)
        x0, y0, x1, y1 = box_of(mask, 128, 1280)
        assert x0 <= left < left + 320 <= x1 <= x0 + 375
        assert y0 <= top < top + 32 <= y1 <= y0 + 39
    strip = torch.full((3, 128, 1280), 150, dtype=torch.uint8)
    strip[:, 100:120, 965:1000] = 0  # at the far end of the last window
    assert crop_of(strip, mask).min() == 0


@pytest.mark.parametrize(("regions", "passes"), [("parts", 5), ("windows", 6)])
def test_an_answer_takes_one_pass_and_its_reasons_a_few_more(regions, passes, monkeypatch):
    spec = cctlib.recipe("own").spec("cct-grounded", "smoke", setting="latent")
    head = {"regions": regions, "measured": True, "background": 0}
    spec = spec.update({"backbone": VIT}).update({"backbone": TINY, "head": head})
    monkeypatch.setattr("cctapp.estimator.spec_for", lambda data, options: spec)
    model = fitted(lambda number: disc(number, side=[30, 60][number % 2])).model_
    seen = []
    embedding = model.network.backbone.network.patch_embed
    embedding.register_forward_hook(lambda _, images, __: seen.append(len(images[0])))
    photos = [disc(100, 30), disc(101, 60), Image.new("RGB", (50, 50), "blue")]

    plain = model.predict(*photos, reasons=False)
    assert sum(seen) == 3
    full = model.predict(*photos)
    assert sum(seen) == 3 + 3 * passes
    assert plain.reasons.isna().all()
    assert full.reasons[:2].notna().all()
    pd.testing.assert_frame_equal(
        plain.drop(columns="reasons"), full.drop(columns="reasons"), atol=1e-4
    )


def test_the_commands_leave_the_reasons_out_and_the_export_knows_an_unfamiliar_photo(tmp_path):
    model = fitted(lambda number: disc(number, side=[30, 60][number % 2])).model_
    model.save(tmp_path / "m")
    photos = [disc(100, 30), disc(101, 60), Image.new("RGB", (96, 96), "blue")]
    for number, photo in enumerate(photos):
        photo.save(tmp_path / f"{number}.png")
    file, table, exported = (str(tmp_path / name) for name in ("m", "p.csv", "m.onnx"))
    assert main(["predict", file, str(tmp_path), "--out", table, "--no-reasons"]) == 0
    assert main(["export", file, "--out", exported, "--no-reasons"]) == 0
    rows, session = pd.read_csv(table), onnxruntime.InferenceSession(exported)
    assert rows.reasons.isna().all()
    assert [output.name for output in session.get_outputs()] == ["probabilities", "unfamiliar"]
    shares, unfamiliar = session.run(None, {"pixels": np.stack(photos)})
    assert shares == pytest.approx(rows.filter(like="probability: ").to_numpy(), abs=0.01)
    assert unfamiliar.tolist() == rows.unfamiliar.tolist() == [False, False, True]


def test_a_removed_background_no_longer_moves_the_answer(tmp_path, monkeypatch, optional):
    optional(cctlib.load, "cub")  # only a pretrained backbone can tell an object from its ground

    def draw(number, ground):
        return disc(
            number,
            colour=(240, 30, 30 + 60 * (number % 2)),
            ground=(90, 150, 90 + 90 * ground),
            grainy=0.2,
        )

    for number in range(48):
        (tmp_path / "set" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        draw(number, number % 2).save(tmp_path / "set" / str(number % 2) / f"{number}.png")
    monkeypatch.setattr("cctapp.train.page", lambda *given: given[-1])
    monkeypatch.setattr("cctapp.train.OCCLUDED", 2)
    options = {"regions": "parts", "size": 112}
    old = cctlib.train(tmp_path / "set", out=tmp_path / "m", **options).model
    cctlib.repair(old, tmp_path / "set", remove="background", out=tmp_path / "n")
    new = cctlib.load(tmp_path / "n")

    def pull(model):
        """What the other class's ground takes from a photo's own class."""
        own, swapped = ([draw(n, (n + flip) % 2) for n in range(100, 112)] for flip in (0, 1))
        change = model.probabilities(model(own).logits) - model.probabilities(model(swapped).logits)
        return change[range(12), [0, 1] * 6].mean()

    assert pull(new) < pull(old) / 3
    shown = new.explain(draw(100, 0))
    assert "background" not in shown.reasons
    assert shown.output.logits == pytest.approx(new([draw(100, 0)]).logits, abs=1e-3)
    session = onnxruntime.InferenceSession(new.export(tmp_path / "n.onnx", reasons=False))
    (exported,) = session.run(["probabilities"], {"pixels": np.stack([draw(100, 0)])})
    assert exported == pytest.approx(new.probabilities(shown.output.logits).numpy(), abs=0.02)


def test_a_removed_part_takes_its_rim_with_it_and_leaves_the_rest():
    images = torch.tensor([-1.0, 1.0, -1.0])[:, None, None].repeat(2, 1, 112, 112)
    images[:, :, 36:76, 36:76] = torch.tensor([2.0, -1.0, -1.0])[:, None, None]
    removed = torch.zeros(2, 8, 8, dtype=torch.bool)  # nothing of the second photo
    removed[0] = True
    removed[0, 1:7, 1:7] = False  # the object, with 22 pixels of the ground around it
    first, second = painted_out(images, removed)
    assert not (first[1] == 1).any()
    assert torch.equal(first[:, 38:74, 38:74], images[0, :, 38:74, 38:74])
    assert torch.equal(second, images[1])
