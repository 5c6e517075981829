"""Runs the teaching notebooks' cells, moves their controls, and does their exercises."""

import ast
import io
import json
import math
import re
import weakref
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace

import nbformat
import numpy as np
import pytest
import torch
from ipywidgets import Dropdown, IntSlider, SelectionSlider
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image, ImageDraw, ImageFilter, ImageOps

import cctlib
from cctlib import method
from cctlib.errors import InputError
from cctlib.models.backbones import Backbone
from cctpaper.datasets import catalog
from cctpaper.datasets.scenes import write_example
from cctpaper.demos import PhotoPicker, Sliders, check, forced_concepts
from cctpaper.demos.digits import as_digit
from cctpaper.demos.photos import IMAGES

pytestmark = pytest.mark.xdist_group("demos")  # they share one run of each notebook
PROJECT = Path(__file__).parents[2]
LESSONS = ["14", "15", "17"]
SAMPLE_DIGITS = sorted(IMAGES.glob("mnist/*-1.png"))


@cache
def notebook(number):
    """Run a notebook, and return its cells, its variables and the sliders that it shows."""
    (file,) = PROJECT.glob(f"notebooks/{number}_*.ipynb")
    cells = nbformat.read(file, 4).cells
    names, shown = {}, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CCT_CHECK", "1")
        for cell in (cell for cell in cells if cell.cell_type == "code"):
            *body, last = ast.parse(cell.source).body
            exec(ast.unparse(body), names)
            if isinstance(last, ast.Expr):
                shown.append(eval(ast.unparse(last), names))
            else:
                exec(ast.unparse(last), names)
    sliders = [each for each in shown if isinstance(each, Sliders)]
    return SimpleNamespace(cells=cells, names=names, sliders=sliders)


def texts(demo):
    assert demo.figure, demo.innermost.message.value
    return [each.get_text() for each in demo.figure.findobj(Text)]


def bar_values(axes):
    return {
        label.get_text().rpartition("   ")[0]: bar.get_width()
        for label, bar in zip(axes.texts, axes.patches, strict=True)
    }


def move(demo, **values):
    """Each move must change the picture."""
    for name, value in values.items():
        before = bytes(demo.innermost.picture.value)
        demo.set(**{name: value})
        assert demo.figure, demo.innermost.message.value
        assert bytes(demo.innermost.picture.value) != before, name


def upload(picker, image, name="mine.png"):
    stream = io.BytesIO()
    if image:
        image.save(stream, "png")
    file = {"name": name, "type": "", "size": 1, "last_modified": datetime.now(UTC)}
    picker.upload.value = [file | {"content": stream.getbuffer()}]


def drawn_bird(index):
    return Image.fromarray(catalog.load("scenes").image(index).permute(1, 2, 0).numpy())


@pytest.fixture
def backbone_calls():
    calls = []

    def count(module, images, _):
        if isinstance(module, Backbone) and not images[0].is_meta:  # that only asks for shapes
            calls.append(module)

    hook = torch.nn.modules.module.register_module_forward_hook(count)
    yield calls
    hook.remove()


def test_an_error_is_shown_and_a_bug_fails_the_cell():
    def draw(number):
        if number == 1:
            raise InputError("<b>mend</b> it")
        return Figure((1, 1 / abs(2 - number)))

    demo = Sliders(draw, number=IntSlider(0))
    assert demo._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")
    demo.set(number=1)
    assert "&lt;b&gt;mend" in demo.message.value
    assert (demo.figure, demo.view.children) == (None, ())  # no stale picture
    with pytest.raises(ZeroDivisionError):
        demo.set(number=2)
    assert "ZeroDivisionError" in demo.message.value
    move(demo, number=3)
    assert demo.message.value == ""
    with pytest.raises(ZeroDivisionError):
        Sliders(draw, number=IntSlider(2))


def test_replaced_sliders_free_their_model():
    models = []

    def choose(size):
        model = torch.nn.Linear(size, size)
        models.append(weakref.ref(model))
        return Sliders(lambda height: Figure((model.in_features, height)), height=IntSlider(1))

    demo = Sliders(choose, size=IntSlider(1))
    move(demo, size=2, height=2)
    assert [each() is None for each in models] == [True, False]


def test_a_check_tells_right_from_wrong(capsys):
    for answer in (None, [1, 2.0001], [1, 2.1], [[1, 2]], [1, math.nan]):
        check(answer, torch.tensor([1, 2]), "A hint.")
    verdicts = [line[:5] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["Not a", "Right", "Wrong", "Wrong", "Wrong"]


@pytest.mark.parametrize("lesson", LESSONS)
def test_each_folded_answer_passes_its_check(lesson, capsys):
    run = notebook(lesson)
    names = dict(run.names)
    exercises = [n for n, x in enumerate(run.cells) if "exercise" in x.metadata.get("tags", ())]
    assert len(exercises) == 4
    for n in exercises:
        capsys.readouterr()
        exec(run.cells[n].source, names)
        assert "Not answered" in capsys.readouterr().out
        answer = re.search(r"```python\n(.*?)```", run.cells[n + 1].source, re.DOTALL)[1]
        _, *checking = ast.parse(run.cells[n].source).body
        exec(answer + ast.unparse(checking), names)
        assert set(capsys.readouterr().out.splitlines()) == {"Right."}, answer


@pytest.mark.parametrize(
    ("lesson", "right", "wrong"),
    [
        ("14", "scores.softmax(dim=1)", "scores.softmax(dim=2)"),
        ("14", "slots + self.position", "slots"),
        ("14", "slots.detach() + (start - start.detach())", "slots.detach()"),
        ("15", "scores.softmax(dim=-1)", "scores.softmax(dim=1)"),
        ("15", " + self.out.bias", ""),
        ("17", " + explanation_weight * explanation", ""),
        ("17", " + sparsity_weight * entropy", ""),
    ],
)
def test_a_slip_in_the_method_fails_its_lesson(lesson, right, wrong):
    """nbval runs these cells, so it fails too."""
    source = Path(method.__file__).read_text("utf-8")
    assert right in source
    slipped = ModuleType("slipped")
    exec(source.replace(right, wrong), vars(slipped))
    run = notebook(lesson)
    (cell,) = (x for x in run.cells if "comparison" in x.metadata.get("tags", ()))
    with pytest.raises((AssertionError, TypeError), match=r"not close|None"):
        exec(cell.source, run.names | {"method": slipped})


@pytest.mark.parametrize("lesson", LESSONS)
def test_every_slider_of_a_lesson_changes_its_picture(lesson):
    for demo in notebook(lesson).sliders:
        if demo.figure is None:  # the real bird, with no backbone at hand
            continue
        for name, control in reversed(demo.innermost.controls.items()):
            start = control.value
            if isinstance(control, Dropdown | SelectionSlider):
                move(demo, **{name: control.options[-1]})
            else:
                other = control.max if control.value < control.max / 2 else control.min
                move(demo, **{name: other})
            if name in ("noise", "sharpness"):  # at 0, no other slider would have an effect
                control.value = start


def test_what_the_first_lesson_says_of_the_two_axes_and_of_one_token():
    names = notebook("14").names

    def clusters_taken(contest):
        path, _ = names["cluster"](names["first_slots"], names["points"], 6, 20, names[contest])
        return torch.cdist(path[-1], names["centres"]).argmin(dim=1).tolist()

    assert clusters_taken("compete") == [0, 1, 2]
    assert clusters_taken("attend_alone") == [0, 0, 2]
    for axes in names["draw_gradients"](tokens=1).axes:
        sizes = bar_values(axes)
        assert max(sizes["query"], sizes["key"]) < 1e-4 < sizes["value"]
    starts = [bar_values(axes)["start"] > 0 for axes in names["draw_gradients"](tokens=6).axes]
    assert starts == [True, False, True]


def test_the_waterfall_is_the_librarys_explanation(backbone_calls):
    demo = notebook("15").names["choose_model_and_photo"]("drawn birds")
    picker = demo.controls["photo"]
    picker.names.index = 3
    for name in demo.controls["model"].options:
        demo.set(model=name)
        shown = cctlib.load(name).explain(picker.value)
        assert picker.names.value.endswith(shown.prediction)
        backbone_calls.clear()
        faintest = shown.spatial_concepts[-1].name
        move(demo, concept=faintest)
        assert backbone_calls == []
        steps = bar_values(demo.figure.axes[1])
        assert steps.pop("lead") == pytest.approx(shown.centred_logit, abs=1e-4)
        assert sum(steps.values()) == pytest.approx(shown.centred_logit, abs=1e-4)
        assert steps["bias"] == pytest.approx(shown.centred_bias, abs=1e-4)
        largest, vote = shown.votes[0]
        assert steps[largest] == pytest.approx(vote, abs=1e-4)
        assert f"► {faintest}" in steps
        chance = shown.probabilities[shown.prediction]
        assert f"Why {shown.prediction} ({chance:.0%}): contributions" in texts(demo)

    upload(picker, drawn_bird(0))
    demo.set(model="scenes-ct")
    assert any(text.startswith("Why red-green") for text in texts(demo))
    assert "knows only our drawn birds" in picker.message.value
    last = demo.figure
    upload(picker, None, "<i>empty.png")
    assert "Cannot read &lt;i&gt;empty.png" in picker.message.value
    assert demo.figure is last


def test_an_uploaded_photo_of_a_bird_is_explained(optional):
    optional(cctlib.load, "cub")
    demo = notebook("15").names["choose_model_and_photo"]("CUB")
    upload(demo.controls["photo"], Image.open(IMAGES / "cub/Bobolink-1.jpg"))
    assert any(text.startswith("Why Bobolink") for text in texts(demo))


def test_the_recorded_runs_are_shown_as_recorded():
    names = notebook("17").names
    demo = names["slide_over"]("digits")
    move(demo, lam=0, images=100)
    runs = names["RECORDED"]["digits"].query("model == 'ct' and explanation == 0")
    run = runs.set_index("train_images").loc[100]
    shown = [axes.get_legend().texts[0].get_text() for axes in demo.figure.axes]
    assert shown == [f"CT: {run[metric]:.1f}" for metric in names["METRICS"]]

    demo = names["slide_over"]("MNIST")
    move(demo, images=100)
    runs = names["RECORDED"]["MNIST"].query("model == 'ct' and train_images == 100")
    assert f"CT: {runs.accuracy.mean():.1f}" in texts(demo)
    assert "lambda" in texts(names["slide_over"]("CUB"))


def answers(demo):
    return [text.removeprefix("The answer ") for text in texts(demo) if "The answer" in text]


def test_a_forced_concept_moves_all_but_cct(backbone_calls):
    names = notebook("16").names
    demo = names["choose_photo"]("MNIST")
    models = names["MODELS"]["MNIST"]
    assert answers(demo) == ["stays odd" if "-sa" in x else "changes to even" for x in models]
    backbone_calls.clear()
    move(demo, concept="4", attention=0.14)
    assert answers(demo) == ["stays odd"] * len(models)
    for axes in demo.figure.axes[1::2]:
        assert bar_values(axes)["4"] == pytest.approx(0.14)
    assert backbone_calls == []

    demo = names["choose_photo"]("drawn birds")
    upload(demo.controls["photo"], drawn_bird(0))
    demo.set(concept="blue-pink-black")
    assert answers(demo) == ["changes to blue-pink", "stays red-green", "changes to blue-pink"]


@pytest.mark.parametrize("data", ["CIFAR-100", "CUB"])
def test_a_concept_can_be_forced_with_no_data_set(optional, data):
    optional(cctlib.load, "cub")
    demo = notebook("16").names["choose_photo"](data)
    for axes in demo.figure.axes[1::2]:
        assert axes.patches[0].get_width() == pytest.approx(1)
    assert ("not here" in demo.controls["photo"].message.value) == (data == "CIFAR-100")


def test_the_websites_answers_are_those_of_the_shipped_models():
    stored = json.loads((PROJECT / "docs/site/force.json").read_text())
    fresh = forced_concepts(notebook("16").names["MODELS"]["MNIST"])
    assert stored["models"] == fresh["models"]
    ends = [np.array([x["odd"] for x in each["digits"]])[..., [0, -1]] for each in (stored, fresh)]
    np.testing.assert_array_equal(ends[0] > 50, ends[1] > 50)


def test_a_users_names_stay_text(tmp_path, monkeypatch):
    model, odd = cctlib.load("scenes"), ("<b>x</b>", "$a_b$ $\\oops$", "50%", "=1+1")
    concepts = tuple(f"{odd[n % 4]}{n}" for n in range(12))
    names = model.names.model_copy(update={"global_concepts": concepts, "classes": (*odd, *"ab")})
    replace(model, names=names).save(tmp_path / "odd")
    variables = notebook("16").names
    monkeypatch.setitem(variables["MODELS"], "mine", [str(tmp_path / "odd")])
    demo = variables["choose_photo"]("mine")
    demo.set(concept=concepts[1])  # the redraw would fail if \oops were read as LaTeX
    assert concepts[1] in bar_values(demo.figure.axes[1])

    labelled = Sliders(lambda **_: Figure((1, 1)), **{odd[0]: IntSlider()})
    label, slider = labelled.children[0].children[0].children
    assert (label.value, slider.description) == ("&lt;b&gt;x&lt;/b&gt;", "")


def test_the_atlas(tmp_path, backbone_calls, monkeypatch):
    names = notebook("18").names
    monkeypatch.setitem(names["MODELS"], "your folder", "scenes-latent-cct-boqsa")
    folder, _ = write_example(tmp_path, 12)
    (folder / "broken.jpg").write_text("")
    demo = names["open_source"]("your folder")
    assert "Type the path" in demo.message.value
    backbone_calls.clear()
    move(demo, folder=str(folder), concept=2, dimming=0.3)
    assert len(backbone_calls) == 12
    assert any("Skipped 1" in text and "broken.jpg" in text for text in texts(demo))

    def labels(row):
        return [label.get_text() for label in demo.figure.axes[row].texts]

    picker = demo.innermost.controls["photo"]
    assert not any(label.startswith(picker.names.value) for label in labels(1))
    seen, _ = names["look_at_folder"](cctlib.load("scenes-latent-cct-boqsa"), str(folder))
    means = sorted((maps[1].mean() for _, maps in seen.values()), reverse=True)
    assert [label.split()[-1] for label in labels(0)] == [f"{mean:.2f}" for mean in means[:7]]
    upload(picker, drawn_bird(3))
    assert labels(1)[1].endswith("003.png\ncosine 1.00")


def test_the_atlas_says_how_to_get_missing_data(optional):
    optional(cctlib.load, "cub")
    (demo,) = notebook("18").sliders
    demo.set(source="CUB")
    assert "cctlib data cub" in demo.message.value
    assert demo.figure is None  # and not the last source's images


def test_hiding_a_part_takes_its_vote_away(optional, backbone_calls):
    model = optional(cctlib.load, "cub-parts-cct-grounded")
    shown = model.explain(IMAGES / "cub/Acadian_Flycatcher-1.jpg")
    demo = notebook("24").names["parts"]
    backbone_calls.clear()
    votes = bar_values(demo.figure.axes[1])
    best, next_best = list(shown.probabilities.values())[:2]
    assert votes["total"] == pytest.approx(math.log(best / next_best), abs=1e-3)
    assert min(votes.values()) < -0.1  # so the notebook's exercises can be done

    part = shown.strongest(1)[0][0]
    move(demo, look_at=part, hide=(part,))
    assert f"{part}, here and in typical birds" in texts(demo)
    assert f"The answer, which was {shown.prediction}" in texts(demo)
    assert bar_values(demo.figure.axes[1])[part] == 0
    without = shown.output.logits[0] - shown.output.votes[0, shown.concept_names.index(part)]
    likeliest = demo.figure.axes[3].patches[0].get_width()
    assert likeliest == pytest.approx(model.probabilities(without).max().item(), abs=1e-4)
    move(demo, look_at=list(shown.reasons)[-1])  # one that is hardly in view
    assert backbone_calls == []


def test_a_cell_with_anothers_attributes_gets_its_type(optional, backbone_calls):
    optional(cctlib.load, "wbcatt")
    demo = notebook("24").names["cell"]
    picker = demo.result.controls["photo"]

    def answer():
        return next(iter(bar_values(demo.figure.axes[2])))

    assert (picker.names.value, answer()) == ("Monocyte, sample 2", "Lymphocyte")
    picker.names.value = "Basophil, sample 1"
    basophil = {name: control.value for name, control in demo.innermost.controls.items()}
    assert (len(basophil), answer()) == (11, "Basophil")
    picker.names.value = "Neutrophil, sample 1"
    backbone_calls.clear()
    demo.set(**basophil)
    assert "The answer, which was Neutrophil" in texts(demo)
    assert (answer(), backbone_calls) == ("Basophil", [])


def read_as(model, images):
    return model(images).concept_scores.argmax(dim=1).tolist()


def test_the_sample_digits_are_named_by_their_value():
    model = cctlib.load("mnist")
    images = PhotoPicker(model).images
    read = read_as(model, list(images.values()))
    assert len(read) == 20
    assert sum(str(digit) != name[0] for digit, name in zip(read, images, strict=True)) <= 1


SHADOWS = {  # the corners of each, on a page of 400 by 300, and the blur of its edge
    "none": ([(0, 0), (0, 0)], 0),
    "half": ([(150, 0), (400, 0), (400, 300), (110, 300)], 0),
    "most": ([(0, 60), (400, 20), (400, 300), (0, 300)], 6),
    "corner": ([(0, 0), (260, 0), (0, 280)], 3),
    "band": ([(0, 110), (400, 160), (400, 220), (0, 170)], 2),
    "gradient": ([(200, 0), (400, 0), (400, 300), (200, 300)], 90),
}


def photographed(sample, shadow):
    page = Image.new("RGB", (400, 300), (235, 230, 220))
    page.paste((20, 20, 90), (30, 40), Image.open(sample).resize((200, 200)))
    corners, blur = SHADOWS[shadow]
    light = Image.new("L", page.size, 255)
    ImageDraw.Draw(light).polygon(corners, fill=100)
    light = np.asarray(light.filter(ImageFilter.GaussianBlur(blur)))[..., None] / 255
    noise = np.random.default_rng(0).normal(0, 3, (300, 400, 1))
    return Image.fromarray((np.asarray(page) * light + noise).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("shadow", SHADOWS)
def test_a_photographed_digit_is_read_under_a_shadow(shadow):
    photos = [cctlib.read_photo(photographed(sample, shadow)) for sample in SAMPLE_DIGITS]
    assert read_as(cctlib.load("mnist"), [as_digit(photo) for photo in photos]) == [*range(10)]


def test_light_ink_a_tight_crop_and_a_fine_pen_are_read():
    model = cctlib.load("mnist")
    light = [Image.open(sample) for sample in SAMPLE_DIGITS]
    tight = [ImageOps.invert(ImageOps.pad(x.crop(x.getbbox()), (20, 20))) for x in light]
    for images in (light, tight):
        assert read_as(model, [as_digit(cctlib.read_photo(x)) for x in images]) == [*range(10)]
    page = Image.new("L", (1200, 900), 220)
    ImageDraw.Draw(page).line([(450, 250), (750, 240), (560, 680)], fill=40, width=5)
    ImageDraw.Draw(page).ellipse([60, 60, 70, 70], fill=40)  # a speck of dust
    assert read_as(model, [as_digit(cctlib.read_photo(page))]) == [7]


def test_the_demo_shows_the_cleaned_digit_and_refuses_a_blank_page():
    demo = notebook("16").names["choose_photo"]("MNIST")
    picker = demo.controls["photo"]
    upload(picker, photographed(SAMPLE_DIGITS[3], "half"))
    given = demo.figure.axes[0].images[0].get_array()
    np.testing.assert_array_equal(given[..., 0], picker.value[0])
    assert given.shape == (28, 28, 3)
    assert "knows only handwritten digits" in picker.message.value
    upload(picker, Image.linear_gradient("L").point(lambda level: 100 + level // 2))
    assert "No digit was found" in picker.message.value
