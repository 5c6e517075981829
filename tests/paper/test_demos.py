"""Moves every control of every demo, and checks what results."""

import io
import math
from dataclasses import replace
from datetime import datetime
from xml.etree import ElementTree

import pytest
import torch
from PIL import Image

import cctlib
from cctlib.errors import InputError
from cctlib.files import project_dir
from cctlib.models.backbones import Backbone
from cctpaper.datasets import catalog
from cctpaper.datasets.scenes import write_example
from cctpaper.demos import CorrectACell, HideAPart, atlas, mind, samples, tradeoff
from cctpaper.demos import compete as slots
from cctpaper.demos import waterfall as decision
from cctpaper.lab import Lab


def texts(demo):
    return [node.text for node in ElementTree.fromstring(demo.view.value).findall(".//{*}text")]


def move(demo, **values):
    """Each move must redraw, with no error."""
    for name, value in values.items():
        before = demo.view.value
        demo.set(**{name: value})
        assert demo.view.value not in ("", before), (name, demo.status.value)


def file(scene=None, name="mine.png"):
    stream = io.BytesIO()
    if scene is not None:
        Image.fromarray(catalog.load("scenes").image(scene).permute(1, 2, 0).numpy()).save(
            stream, "png"
        )
    content = stream.getbuffer()
    return [
        {"name": name, "type": "", "size": 1, "content": content, "last_modified": datetime.now()}
    ]


@pytest.fixture
def backbone_calls():
    calls = []

    def count(module, images, _):
        if isinstance(module, Backbone) and not images[0].is_meta:  # that only asks for shapes
            calls.append(module)

    hook = torch.nn.modules.module.register_module_forward_hook(count)
    yield calls
    hook.remove()


def test_slots_compete():
    demo = slots.SlotsCompete()

    def entropy():
        return torch.special.entr(demo.contest("boqsa").shares).sum(0).mean()

    move(demo, slots=3, step=4, scene=2)
    for variant in slots.STARTS:
        shares, weights = demo.contest(variant)
        torch.testing.assert_close(shares.sum(0), torch.ones(32 * 32))
        torch.testing.assert_close(weights.sum(1), torch.ones(3))
    sharp = entropy()
    move(demo, temperature=8)
    assert entropy() > sharp
    for variant in slots.STARTS:
        torch.testing.assert_close(demo.contest(variant, one_token=True).weights, torch.ones(3, 1))
    move(demo, temperature=1, noise=0)
    torch.testing.assert_close(demo.contest("sa").shares, torch.full((3, 32 * 32), 1 / 3))


def test_what_the_notebook_says_of_one_token():
    demo = slots.SlotsCompete()
    short = {v: (demo.contest(v, one_token=True).weights < 0.95).sum() for v in slots.STARTS}
    assert short == {"sa": 0, "isa": 1, "boqsa": 0}
    shares, weights = demo.contest("isa", one_token=True)
    assert shares[weights.argmin()] < 1e-8

    for step, least, most in [(1, 0.5, 1), (2, 0, 0.01)]:
        demo.set(temperature=2, step=step)
        for variant in slots.STARTS:
            shares, weights = demo.contest(variant, one_token=True)
            assert least <= shares.max() - shares.min() <= most
            assert weights.min() > 0.99


def test_from_attention_to_decision(backbone_calls):
    demo = decision.Decision()
    shown = demo.shown
    assert sum(value for _, value in decision.waterfall(shown)) == pytest.approx(
        shown.centred_logit, abs=1e-4
    )
    assert texts(demo)[-3:-1] == ["lead", f"{shown.centred_logit:+.2f}"]
    concept = shown.spatial_concepts[1]
    move(demo, concept=concept.name)
    assert demo.at_patch()[0] == (concept.name, pytest.approx(concept.attention))
    move(demo, head=2, row=0, column=7)
    heads = shown.output.attention["spatial"][0]
    assert demo.at_patch()[0][1] == pytest.approx(heads[1, 7].max().item())
    move(demo, opacity=1, threshold=0.9)
    assert ((demo.overlay()[..., 3] < 255) == (demo.map() >= 0.9).numpy()).all()
    assert len(backbone_calls) == 1

    whole = shown.global_concepts[0]
    move(demo, concept=whole.name, head="mean")
    assert demo.at_patch()[0] == (whole.name, pytest.approx(whole.attention))

    chosen = demo.controls["image"].options[3]
    move(demo, image=chosen, model="scenes-cct-sealed")
    assert demo["image"] == chosen
    assert chosen.endswith(demo.shown.prediction)
    move(demo, upload=file(0, "<b>x</b>.png"), model="scenes-ct")
    assert demo["image"] == "upload: <b>x</b>.png"
    assert (demo.shown.model, demo.shown.prediction) == ("ct", "red-green")
    last = demo.view.value
    demo.set(upload=file(name="<i>empty.png"))
    assert "Cannot read &lt;i&gt;empty.png" in demo.status.value
    assert demo.view.value == last
    demo.controls["model"].options += ("gone",)
    demo.set(model="gone", image=demo.controls["image"].options[2])
    move(demo, model="scenes")
    faintest = demo.shown.spatial_concepts[-1].name
    demo.set(concept=faintest)
    assert faintest in texts(demo)[texts(demo).index("bias") :]  # in the waterfall
    assert demo["image"].endswith(demo.shown.prediction)
    move(demo, model="mnist")
    assert "built-in" in demo.status.value
    assert demo.controls["row"].disabled


def test_change_its_mind(backbone_calls):
    demo = mind.ChangeItsMind()

    def answers():
        return [next(iter(demo.probabilities(n))) for n in range(3)]

    truth = demo["image"].partition(": ")[2]
    least = demo["other"]
    assert answers() == [truth] * 3
    for number, name in enumerate(mind.SLIDERS):
        move(demo, **{name: 0.15})
        assert [demo.attention(n)[number].item() for n in range(3)] == pytest.approx([0.15] * 3)
    move(demo, reset=True, other="blue-pink-black", attention_5=1)
    assert answers() == ["blue-pink", truth, "blue-pink"]
    assert f"unmoved: {truth}" in texts(demo)
    move(demo, attention_1=1)
    assert demo.attention(2).tolist() == pytest.approx([0.5, 0, 0, 0, 0.5])
    move(
        demo,
        other=next(x for x in demo.controls["other"].options if x not in (least, demo["other"])),
    )
    move(demo, reset=True)
    assert (demo["other"], demo.pins) == (least, {})
    assert len(backbone_calls) == 3  # each was trained with its own

    move(demo, image=demo.controls["image"].options[1], upload=file(0))
    assert (answers(), demo.pins) == (["red-green"] * 3, {})
    move(demo, data="MNIST")
    assert set(demo.probabilities(0)) == {"even", "odd"}


@pytest.mark.parametrize("family", ["CIFAR-100", "CUB"])
def test_models_on_one_frozen_backbone_run_it_once(optional, backbone_calls, family):
    optional(cctlib.load, "cub")
    demo = mind.ChangeItsMind({family: mind.FAMILIES[family]})
    move(demo, attention_5=1)
    assert len(backbone_calls) == 1
    assert demo.attention(2)[-1].item() == pytest.approx(1)


def test_names_stay_text(tmp_path):
    model, odd = cctlib.load("scenes"), ("<b>x</b>", "$a_b$ $\\oops$", "50%", "=1+1")
    names = model.names.model_copy(
        update={
            "global_concepts": tuple(f"{odd[n % 4]}{n}" for n in range(12)),
            "classes": (*odd, "a", "b"),
        }
    )
    replace(model, names=names).save(tmp_path / "odd")
    demo = mind.ChangeItsMind({"odd": [str(tmp_path / "odd")]})
    assert set(demo.concepts) <= set(texts(demo))
    assert not any("<b>" in label.value for label in demo.labels)
    assert not any(demo.controls[name].description for name in mind.SLIDERS)
    demo.figure().savefig(io.BytesIO())  # would raise if \oops were read as LaTeX


def test_what_lambda_buys():
    runner, digits = cctlib.Runner(project_dir(), train=False), cctlib.recipe("digits")
    grid = runner.run_all(digits.sweep("grid"))
    base = cctlib.recipe("mnist").spec("ct", setting="few-images")
    few = runner.run_all(base.update({"data": {"train_size": n}}) for n in (100, 500, 1000))
    demo = tradeoff.WhatLambdaBuys({"digits": grid, "MNIST": few})
    move(demo, weight=0, size=100)
    (run,) = (
        r for r in grid if (r.spec.model, r.spec.train.explanation, r.data.train) == ("ct", 0, 100)
    )
    shown = [text for text in texts(demo) if text.startswith("CT:")]
    assert shown == [f"CT: {run.metrics[metric]:.1f}" for metric in tradeoff.METRICS]
    move(demo, runs="MNIST", size=100)
    assert f"CT: {few[0].metrics['accuracy']:.1f}" in texts(demo)
    assert demo.controls["weight"].disabled


def test_what_lambda_buys_takes_frames(tmp_path):
    lab = Lab(out=tmp_path)
    frames = {"digits": lab.frame("digits", sweep="grid"), "CUB": lab.frame("cub", sweep="lambda")}
    demo = tradeoff.WhatLambdaBuys(frames, Lab(out=tmp_path), lab)
    listed = tradeoff.WhatLambdaBuys({name: lab.records(runs) for name, runs in frames.items()})
    for name in frames:
        demo.set(runs=name, weight=100)
        listed.set(runs=name, weight=100)
        assert demo.view.value == listed.view.value != ""
        assert demo.status.value == listed.status.value != ""

    grid = frames["digits"].drop(columns="method").replace({"model": {"ct": "<mine>"}})
    gappy = grid[(grid.model == "cct-sa") | (grid.explanation != 1)]
    demo = tradeoff.WhatLambdaBuys({"mine": gappy})
    assert "<mine>: not measured" in texts(demo)
    move(demo, weight=10)
    assert f"<mine>: {demo.curve('<mine>', 'accuracy')[10]:.1f}" in texts(demo)
    with pytest.raises(InputError, match="no runs"):
        tradeoff.WhatLambdaBuys({"none": grid[:0]})


def test_the_atlas(tmp_path, backbone_calls, optional):
    optional(cctlib.load, "cub")
    folder, _ = write_example(tmp_path, 12)
    (folder / "broken.jpg").write_text("")
    demo = atlas.Atlas(model="scenes-latent-cct-boqsa", images=20)
    move(demo, concept=demo["concept"] % 8 + 1, query=5, opacity=0.3)
    means = [entry.maps[demo["concept"] - 1].mean().item() for entry in demo.entries]
    assert [score for _, score in demo.by_concept()] == pytest.approx(sorted(means)[::-1][:7])
    assert 4 not in dict(demo.by_image())
    assert len(backbone_calls) == 20

    demo.set(source="CUB")
    assert "cctlib data cub" in demo.status.value
    assert demo.view.value == ""  # and not the last source's images
    move(demo, folder=str(folder))
    assert (len(demo.entries), "broken.jpg" in demo.status.value) == (12, True)
    move(demo, upload=file(3))
    nearest, cosine = demo.by_image()[0]
    assert demo.entries[nearest].name.endswith("003.png")
    assert cosine == pytest.approx(1)
    move(demo, source="drawn birds")
    assert len(backbone_calls) == 33
    next(folder.glob("*/003.png")).unlink()
    move(demo, load=True)
    assert len(backbone_calls) == 33
    assert [entry.name.partition(":")[0] for entry in demo.entries] == [*map(str, range(1, 12))]


def test_the_sample_digits_are_named_by_their_value():
    model = cctlib.load("mnist")
    picker = samples.Picker()
    picker.offer(model)
    right = []
    for name in picker.controls["image"].options:
        picker.controls["image"].value = name
        right.append(model.explain(picker.image).global_concepts[0].name == name[0])
    assert sum(right) >= len(right) - 1 >= 19


def test_dark_ink_on_paper_is_read_and_a_bird_is_said_to_be_out_of_place():
    demo = decision.Decision(["mnist"])
    for sample in sorted(samples.IMAGES.glob("mnist/*-1.png")):
        paper = Image.new("RGB", (400, 300), (235, 230, 220))
        paper.paste((20, 20, 90), (30, 40), Image.open(sample).resize((200, 200)))
        paper.save(stream := io.BytesIO(), "jpeg")
        move(demo, upload=[file(name=sample.name)[0] | {"content": stream.getbuffer()}])
        assert demo.shown.global_concepts[0].name == sample.name[0]
    move(demo, upload=file(0))
    assert "knows only handwritten digits" in demo.status.value


def test_a_photo_starts_on_a_model_for_photos_and_stays(optional):
    optional(cctlib.load, "cub")
    content = next(samples.IMAGES.glob("cub/Bobolink*")).read_bytes()
    demo = decision.Decision()
    move(demo, upload=[file()[0] | {"content": content}])
    assert (demo["model"], demo.shown.prediction) == ("cub", "Bobolink")
    move(demo, model="cub-ct")
    assert demo["image"] == "upload: mine.png"
    demo.set(upload=[file()[0] | {"size": 10**9}])
    assert "over 50 MB" in demo.status.value


def test_hiding_a_part_takes_its_vote_away(optional, backbone_calls):
    optional(cctlib.load, "cub")
    demo = HideAPart()
    assert min(demo.shown.reasons.values()) < -0.1  # so the notebook's exercises can be done
    assert demo.shown.intervene(demo["part"], to=0).prediction != demo.shown.prediction
    best, next_best = [*demo.shown.probabilities.values()][:2]
    total = texts(demo)[texts(demo).index("total") + 1]
    assert float(total) == pytest.approx(math.log(best / next_best), abs=0.006)
    assert "bias" in texts(demo)
    first, second = [*demo.shown.reasons][:2]
    assert f'data-pick="{second}"' in demo.view.value
    demo.view.picked = second
    assert f"What {second} looks like" in texts(demo)
    move(demo, hide=True, part=first)
    assert not demo["hide"]
    output = demo.shown.output
    lost = output.votes[:, demo.shown.concept_names.index(second)]
    torch.testing.assert_close(demo.now.output.logits, output.logits - lost)
    move(demo, reset=True)
    assert (demo.hidden, len(backbone_calls)) == (set(), 1)


def test_a_cell_with_anothers_attributes_gets_its_type(optional, backbone_calls):
    optional(cctlib.load, "wbcatt")
    demo = CorrectACell()
    assert not demo["image"].startswith(demo.shown.prediction)  # there is something to correct
    move(demo, image="Basophil, sample 1")
    assert (len(demo.attributes), demo.shown.prediction) == (11, "Basophil")
    basophil = {demo.control(attribute): demo.own(attribute) for attribute in demo.attributes}
    move(demo, image="Neutrophil, sample 1")
    assert demo.now.prediction == "Neutrophil"
    demo.set(**basophil)
    assert "With your corrections, changed to: Basophil" in texts(demo)
    move(demo, reset=True)
    assert (demo.corrections, len(backbone_calls)) == ({}, 3)
