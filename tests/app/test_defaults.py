"""The defaults give the right result: on rare classes, repeated subjects, and in pixels."""

import random
import shutil

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from PIL import Image, ImageEnhance, ImageOps

import cctlib
from cctapp.grounded import isolated, regions
from cctapp.images.pixels import read_photo
from cctapp.splits import folds_of
from cctlib.data import Transform
from cctpaper.datasets.scenes import write_example

VIT = {"name": "vit_tiny_patch16_224", "size": 64, "options": None}
TINY = {"vit": {"depth": 1, "embed_dim": 24, "patch_size": 8}, "hybrid": {"depth": 1}}
IN_CONTEXT = {"changes": {"head": {"regions": "slots"}}}


def save(pixels, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file)


def blobs(seed, tint=(0, 0, 0)):
    noise = np.random.RandomState(seed).randint(0, 130, (8, 8, 3)) + tint
    return Image.fromarray(noise.astype("u1")).resize((96, 96), Image.BICUBIC)


def train(root, *table, **options):
    return cctlib.train(root, *table, out=root.parent / "m", profile="smoke", **options)


@pytest.mark.parametrize(
    "options", [{}, {"isolate": True}, IN_CONTEXT, {"model": "cct-boqsa"}], ids=str
)
def test_a_rare_class_is_found_by_the_model_and_by_the_probe(tmp_path, options):
    for n in range(132):
        tint = (70, 0, 0) if n < 12 else (0, 0, 70)
        save(blobs(n, tint), tmp_path / "set" / ("rare" if n < 12 else "common") / f"{n}.png")
    result = train(tmp_path / "set", **options)
    assert result.record.metrics["balanced_accuracy"] > 90
    assert result.probe.metrics["balanced_accuracy"] == 100
    assert 80 < result.record.metrics["commonest_class_accuracy"] < 100
    assert "Always the commonest class" in repr(result)


def test_augmented_copies_of_real_photos_stay_together_and_look_alike_cells_do_not(real, tmp_path):
    draw = random.Random(0)
    birds, cells = real("cub"), real("wbcatt")
    for k in range(24):
        photo = Image.open(birds.images.file(3000 + k)).convert("RGB")
        for n in range(4):
            copy = ImageOps.crop(
                photo.rotate(draw.uniform(-8, 8) + 180 * (n == 3)), draw.randint(0, 8)
            )
            copy = ImageEnhance.Brightness(copy).enhance(draw.uniform(0.85, 1.15))
            save(
                ImageOps.mirror(copy) if n % 2 else copy,
                tmp_path / "birds" / "ab"[k % 2] / f"{4 * k + n}.jpg",
            )
    manifest = cctlib.read_folder(tmp_path / "birds").manifest
    sources = manifest.path.str.extract(r"(\d+)")[0].astype(int) // 4
    assert manifest.groupby(sources)[["group", "split"]].nunique().eq(1).all(axis=None)
    assert manifest.group.nunique() == 24
    for label in 0, 1:
        for index in (cells.labels == label).nonzero()[:100, 0].tolist():
            save(Image.open(cells.images.file(index)), tmp_path / f"cells/{label}/{index}.png")
    assert cctlib.read_folder(tmp_path / "cells", skip_bad=True).manifest.group.nunique() >= 190


@pytest.fixture
def patients(tmp_path):
    """Each patient has a colour and a random class, so only a leak can beat chance."""
    rows = ["image,patient"]
    colours = np.random.RandomState(0).randint(0, 125, (60, 3))
    for n in range(240):
        save(
            blobs(n, colours[n // 4]).resize((24, 24)),
            tmp_path / "set" / "ab"[n // 4 % 2] / f"{n}.png",
        )
        rows.append(f"{n}.png,P{n // 4}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    return tmp_path / "set", tmp_path / "table.csv"


def test_a_subject_stays_in_one_split_and_one_fold_so_random_labels_score_chance(patients):
    result = train(*patients, folds=4)
    manifest = result.data.manifest
    assert manifest.groupby("group").split.nunique().tolist() == [1] * 60
    assert result.folds.groupby(manifest.group).fold.nunique().max() == 1
    assert "Groups: 60" in result.data.describe()
    for record in result.record, result.probe:
        assert 30 < record.metrics["cv_accuracy"] < 66
    patients[1].write_text(patients[1].read_text().replace("patient", "who").replace(",P", ",1"))
    assert cctlib.read_folder(*patients, group_column="who").manifest.group.nunique() == 60


def test_exported_copies_are_grouped_by_their_names(tmp_path):
    for n in range(24):
        save(blobs(n), tmp_path / "ab"[n // 12] / f"{n % 12 // 3}_jpg.rf.{n:032x}.jpg")
    assert cctlib.read_folder(tmp_path).manifest.groupby("group").size().tolist() == [3] * 8


def test_test_images_that_share_a_subject_with_given_training_images_count_apart(patients):
    root, table = patients
    for file in sorted(root.glob("*/*")):
        n = int(file.stem)
        home = root / ("test" if n >= 200 or n in (0, 4, 8) else "train") / file.parent.name
        home.mkdir(parents=True, exist_ok=True)
        shutil.move(file, home)
    (root / "a").rmdir(), (root / "b").rmdir()
    result = train(root, table)
    shared = result.data.manifest.iloc[result.data.shared.tolist()]
    assert 0 < len(shared) == 43 - result.record.data.test <= 3
    assert "accuracy_with_shared" in result.record.metrics.keys() & result.probe.metrics.keys()


def test_folds_keep_groups_whole_and_share_out_a_rare_class():
    ids, labels = torch.arange(60), (torch.arange(60) < 9).long()
    folds = [*folds_of(ids, labels, ids // 3, 3)]
    assert sorted(torch.cat([held for _, held in folds]).tolist()) == ids.tolist()
    assert [int(labels[held].sum()) for _, held in folds] == [3, 3, 3]
    assert not any(torch.isin(rest // 3, held // 3).any() for rest, held in folds)


def test_a_grey_class_is_a_suspect_which_a_repair_makes_useless(tmp_path):
    for n in range(80):
        photo = blobs(n, (100, 40, 0))
        save(
            photo.convert("L") if n % 2 else photo,
            tmp_path / "set" / ["new", "old"][n % 2] / f"{n}.png",
        )
    result = train(tmp_path / "set")
    first = result.suspects[0]
    assert (first.class_name, first.share, "grey" in str(first)) == ("old", 100, True)
    assert first.lean > 50
    assert (
        first.name
        in BeautifulSoup(result.report.read_bytes(), "html.parser").select_one(".warning").text
    )
    model = cctlib.repair(
        result.file, tmp_path / "set", remove=first.name, out=tmp_path / "n"
    ).model
    photo = blobs(99, (100, 40, 0))
    assert model.explain(photo).logit == pytest.approx(
        model.explain(photo.convert("L")).logit, abs=0.2
    )


@pytest.mark.parametrize("kind", ["parts", "windows"])
@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "vit_tiny_r_s16_p8_224", "resnet10t"])
def test_a_vote_depends_on_the_pixels_in_its_outline_and_no_others(monkeypatch, kind, name):
    options = {"resnet10t": None, "vit_tiny_patch16_224": TINY["vit"]}.get(name, TINY["hybrid"])
    spec = cctlib.recipe("cub").spec("cct-grounded", "smoke", setting="isolated")
    spec = spec.update({"backbone": VIT}).update(
        {"backbone": {"name": name, "size": 128, "options": options}}
    )
    names = cctlib.training.Names(classes=("a", "b"), global_concepts=(), spatial_concepts=())
    network = cctlib.training.build_model(spec.update({"head": {"regions": kind}}), names).eval()
    torch.manual_seed(0)
    network.head.discriminant.weights.normal_()
    network.head.discriminant.usual.fill_(1000)
    image = torch.randn(1, 3, 256, 256)
    before = network(image)
    monkeypatch.setattr(isolated, "pieces", lambda *_: (before.masks, before.masks))
    inside = regions.in_pixels(before.masks, (256, 256))[0, 0]
    after = network(image.where(inside, 3 * torch.randn_like(image)))
    moved = (after.region_votes - before.region_votes).abs().amax(-1)[0]
    assert moved[0] < 1e-5 < 1e-3 < moved[1:].max()


@pytest.fixture
def example(tmp_path):
    return write_example(tmp_path / "birds", 72)


def test_isolated_a_border_changes_nothing_and_the_map_of_windows_adds_up(example):
    model = train(example[0], regions="windows", isolate=True).model
    photo = Image.open(next(example[0].glob("*/*.png")))
    shown, framed = (model.explain(x) for x in (photo, ImageOps.expand(photo, 7, "white")))
    assert framed.reasons == pytest.approx(shown.reasons, abs=1e-4)
    assert shown.evidence.sum().item() == pytest.approx(shown.margin, abs=1e-3)
    assert shown.region_reasons.sum() + shown.margin_bias == pytest.approx(shown.margin, abs=1e-3)
    assert "inside its outline" in " ".join(x.get_text() for x in shown.figure().texts)
    context = train(example[0], **IN_CONTEXT).model.explain(photo)
    assert "whole photo in view" in " ".join(x.get_text() for x in context.figure().texts)


def test_real_birds_get_parts_and_real_tiles_windows(real, optional):
    network = optional(cctlib.load, "cub-isolated-cct-grounded").network
    transform = Transform(cctlib.load("cub-isolated-cct-grounded").preprocessing)
    home = real("cub").images.root.parents[2]
    found = []
    for folder in "birds", "tiles/photos":
        if not (files := sorted((home / folder).glob("*/*.jpg"))[::97][:8]):
            pytest.skip(f"There is no folder {folder} of real photos.")
        images = network.unzoomed(torch.stack([transform(read_photo(file)) for file in files]))
        tokens, saliency = network.backbone.with_saliency(images)
        found.append(regions.has_object(regions.pieces(tokens.patches, saliency)[0]))
    assert found == [True, False]


def test_a_concept_is_read_from_one_region_and_the_report_accounts_for_every_column(tmp_path):
    rows = ["image,red,site,died,age"]
    for n in range(90):
        save(
            blobs(n, (110 * (n % 3 == 0), 0, 100 * (n % 2))),
            tmp_path / "set" / "ab"[n % 2] / f"{n}.png",
        )
        rows.append(
            f"{n}.png,{int(n % 3 == 0)},{chr(97 + n % 26)}{chr(97 + n % 45 // 26)}x,"
            f"{n % 2},{n + 11}"
        )
    (tmp_path / "t.csv").write_text("\n".join(rows))
    result = train(tmp_path / "set", tmp_path / "t.csv", isolate=True)
    shown = result.model.explain(blobs(0))
    assert shown.isolated
    assert result.record.metrics["concept_f1"] > 85
    page = BeautifulSoup(result.report.read_bytes(), "html.parser")
    cells = {row.td.text: row.text for row in page.select("#read + div tbody tr")}
    assert {*cells} == {"image", "red", "site", "died", "age"}
    assert "52 different values" in cells["site"]
    assert [name for name, text in cells.items() if "gives the class away" in text] == ["died"]
    rules = cctlib.load(result.file).rules().set_index("class")
    assert rules.rule.to_dict() == {"a": "NOT died", "b": "died"}
    assert rules.agreement.min() == 100
    assert "NOT died" in page.select_one("#rules + div").text
