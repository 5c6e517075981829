import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import cctlib
from cctlib.errors import InputError
from cctlib.runs.trained import TrainedModel
from cctlib.training.job import Job
from cctpaper.datasets import catalog
from cctpaper.galleries import panels


def untrained(model="cct-sa", **changes):
    job = Job(cctlib.recipe("cub").spec(model, "smoke").update(changes))
    return TrainedModel(job.model, job.spec, job.names, job.preprocessing)


@pytest.fixture(scope="module")
def model():
    return untrained()


@pytest.fixture
def photo():
    return Image.fromarray(catalog.load("scenes").image(0)[:, 4:56].permute(1, 2, 0).numpy())


def test_contributions_add_up_and_places_are_the_peaks(model, photo):
    shown = model.explain(photo)
    concepts = shown.global_concepts + shown.spatial_concepts
    assert shown.bias + sum(c.contribution for c in concepts) == pytest.approx(
        shown.logit, abs=1e-5
    )
    assert shown.prediction == model.names.classes[model([shown.image]).logits.argmax()]
    for concept in shown.spatial_concepts:
        (x, y), attention = concept.place, shown.maps[concept.name]
        rows, columns = attention.shape
        assert attention[int(y / 52 * rows), int(x / 64 * columns)] == attention.max()
    assert json.loads(json.dumps(shown.to_dict()))["prediction"] == shown.prediction


def test_a_saved_model_remembers_the_crop(model, photo, tmp_path):
    model.save(tmp_path / "m.safetensors")
    loaded = cctlib.load(tmp_path / "m.safetensors")
    assert "box=" in repr(loaded.explain(photo))
    assert not untrained(data={"crop_to_box": False}).explain(photo).notice
    boxed, cut = (
        loaded.explain(photo, box=(10, 5, 999, 30)),
        model.explain(photo.crop((10, 5, 64, 35))),
    )
    assert (boxed.logit, boxed.notice) == (cut.logit, "")
    assert np.allclose(
        np.subtract(boxed.spatial_concepts[0].place, cut.spatial_concepts[0].place), (10, 5)
    )


def test_places_allow_for_a_centre_crop(photo):
    shown = untrained(backbone={"stretch": False}).explain(photo)
    side = shown.image.shape[1]
    assert shown.image.shape[2] == side < 52
    assert shown.corner == ((64 - side) // 2, (52 - side) // 2)


def test_photos_as_people_have_them(model, photo, tmp_path):
    def logit(image, name, **options):
        image.save(tmp_path / name, **options)
        return model.explain(str(tmp_path / name)).logit

    exif, grey = Image.Exif(), photo.convert("L")
    exif[0x0112] = 6
    clean = model.explain(photo).logit
    assert logit(photo.rotate(90, expand=True), "turned é.PNG", exif=exif) == clean
    assert logit(photo.convert("RGBA"), "alpha.webp", lossless=True) == clean
    assert logit(photo.convert("CMYK"), "cmyk.tiff") == clean
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert logit(deep, "deep.png") == logit(grey, "grey.png") != clean


def test_bad_input_is_named(model, photo, tmp_path):
    (tmp_path / "page.jpg").write_text("<html>")
    faults = {
        "no image at": lambda: model.explain(tmp_path / "absent.jpg"),
        "Cannot read": lambda: model.explain(tmp_path / "page.jpg"),
        "uint8 tensor": lambda: model.explain(torch.rand(3, 8, 8)),
        "covers none": lambda: model.explain(photo, box=(70, 0, 5, 5)),
        "Give x, y": lambda: model.explain(photo, box=(1, 2)),
        "no concepts": lambda: untrained("linear").explain(photo),
        "End it in": lambda: model.explain(photo).save(tmp_path / "x.doc"),
    }
    for message, call in faults.items():
        with pytest.raises(InputError, match=message):
            call()


def test_it_draws_itself_and_names_stay_text(model, photo, tmp_path):
    odd = tuple(f"$a_{{{n}$ <b>" for n in range(7))
    names = model.names.model_copy(update={"classes": odd[:6], "spatial_concepts": odd})
    shown = replace(model, names=names).explain(photo)
    assert shown._repr_png_().startswith(b"\x89PNG")
    shown.save(tmp_path / "x.PDF")
    assert (tmp_path / "x.PDF").read_bytes().startswith(b"%PDF")


def test_the_papers_rule_lights_patches_by_their_top_attention(model, photo):
    shown = model.explain(photo)
    first, second, third = (concept.name for concept in shown.spatial_concepts[:3])
    maps = {name: torch.zeros(1, 2) for name in shown.maps}
    maps[first][0, 0], maps[second][0, 0], maps[third][0, 1] = 0.65, 0.35, 0.55
    vars(shown)["maps"] = maps
    assert panels.lit_patches(shown).tolist() == [[True, False]]


def test_label_smoothing_is_taken_back_out_of_the_probabilities(model, photo):
    truth = torch.tensor([0.7, 0.3, 0, 0, 0, 0])
    shown = model.explain(photo)
    output = replace(shown.output, logits=(0.5 * truth + 0.5 / 6).log()[None])
    smoothed = replace(model, spec=model.spec.update({"train": {"smoothing": 0.5}}))
    shown = replace(shown, output=output, calibrate=smoothed.probabilities)
    assert list(shown.probabilities.values()) == pytest.approx(truth[:5].tolist(), abs=1e-6)


def test_an_intervention_by_name_and_patch(model, photo):
    shown = model.explain(photo)
    weakest, local = shown.global_concepts[-1].name, shown.spatial_concepts[-1].name
    forced = shown.intervene(weakest, to=1).intervene(local, to=0.9, patch=(0, 1))
    assert forced.global_concepts[0][:2] == (weakest, 1)
    assert (forced.maps[local] != shown.maps[local]).nonzero().tolist() == [[0, 1]]
    parts = sum(c.contribution for c in forced.global_concepts + forced.spatial_concepts)
    assert forced.logit == pytest.approx(forced.bias + parts, abs=1e-4)
    assert forced.notice.count("edited") == 1
    for concept, patch, message in [
        ("nothing", None, "nearest"),
        (weakest, (0, 0), "global"),
        (local, (9, 9), "row, column"),
    ]:
        with pytest.raises(InputError, match=message):
            shown.intervene(concept, to=0, patch=patch)
