"""A grounded model, from training to its picture."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from sklearn.metrics import f1_score

import cctlib
from cctapp.grounded.scores import AttributeValues
from cctlib.cli import main
from cctlib.models.classifier import LinearOutput
from cctlib.training import Batch
from cctpaper.datasets import catalog
from cctpaper.datasets.scenes import write_example
from cctpaper.measures.latent import part_nmi


def trained(tmp_path, setting, **changes):
    """An untrained ViT cannot find the object, so isolated parts are given its box."""
    spec = cctlib.recipe("cub").spec("cct-grounded", "smoke", setting=setting)
    spec = spec.update(
        {"backbone": {"options": {"patch_size": 8}}, "data": {"crop_to_box": setting == "isolated"}}
    )
    runner = cctlib.Runner(tmp_path)
    record = runner.run(spec.update(changes))
    return record, runner.model(record)


@pytest.mark.parametrize("setting", ["", "parts", "isolated"])
def test_it_learns_and_its_reasons_add_up_after_saving(tmp_path, setting):
    record, model = trained(tmp_path, setting, train={"epochs": 6})
    assert record.metrics["accuracy"] > 60
    assert record.metrics["swapped_attention_accuracy"] < 40
    if setting:  # an untrained backbone groups patches by colour, so this is far from 100
        assert record.metrics["part_nmi"] > 15
    else:
        assert record.metrics["pointing"] > 2 * record.metrics["pointing_chance"]
    assert cctlib.audit(model).metrics["accuracy"] == pytest.approx(record.metrics["accuracy"])

    shown = model.explain(catalog.load("scenes").image(600))
    assert shown.margin_bias + sum(shown.reasons.values()) == pytest.approx(shown.margin, abs=1e-4)
    concepts = shown.global_concepts + shown.spatial_concepts
    assert shown.bias + sum(x.contribution for x in concepts) == pytest.approx(
        shown.logit, abs=1e-4
    )
    assert {x.shape for x in shown.maps.values()} == {(56, 56) if setting == "isolated" else (8, 8)}
    strongest = next(iter(shown.reasons))
    assert strongest in repr(shown)
    assert json.loads(json.dumps(shown.to_dict()))["runner_up"] == shown.runner_up
    if setting:
        assert shown.intervene(strongest, to=0).reasons[strongest] == 0
        assert (
            len(shown.crops.of(shown.answer, shown.concept_names.index(strongest)))
            == model.spec.head.crops
        )
        assert model.votes().loc[strongest].idxmax(axis=1).tolist() == [*model.names.classes]
    else:
        yes, no = (shown.intervene("red head", to=value).output.logits[0] for value in (1, 0))
        change = yes - no - (yes - no).mean()
        assert change.tolist() == pytest.approx(model.votes().loc["red head"].tolist(), abs=1e-4)
        _, bars = shown.figure().axes
        assert sum(bar.get_width() for bar in bars.patches) == pytest.approx(shown.margin, abs=1e-4)
        labels = [label.get_text() for label in bars.get_yticklabels()]
        assert labels[0] == shown.said(strongest)
        _, _, *places = shown.with_places().figure().axes
        assert [axes.get_title() for axes in places] == labels[:-1]
        row, column = divmod(int(shown.maps[strongest].argmax()), 8)
        cell = shown.image.shape[-1] / 8
        ring = places[0].lines[0].get_xydata()[0]
        assert tuple(ring) == pytest.approx(((column + 0.5) * cell, (row + 0.5) * cell))


@pytest.mark.parametrize("setting", ["parts", "isolated"])
def test_a_part_that_is_absent_casts_no_vote_and_is_not_drawn(tmp_path, setting):
    changes = {"head": {"least_presence": 0.5, "latent_concepts": 16}, "train": {"epochs": 0}}
    shown = trained(tmp_path, setting, **changes)[1].explain(catalog.load("scenes").image(600))
    absent = {each.name for each in shown.spatial_concepts if each.place is None}
    assert absent
    assert {shown.reasons[name] for name in absent} == {0}
    assert not absent & {x.get_text() for axes in shown.figure().axes for x in axes.texts}


def test_it_trains_its_backbone(tmp_path):
    changes = {"backbone": {"finetune": "all", "whiten": 0}, "train": {"lr": 2e-3, "epochs": 2}}
    record, model = trained(tmp_path, "parts", **changes)
    _, start = trained(tmp_path, "parts", **changes | {"train": {"epochs": 0}})
    weights = [x.network.backbone.network.patch_embed.proj.weight for x in (model, start)]
    assert not torch.equal(*weights)
    assert record.metrics["accuracy"] > 60


def test_with_shuffled_labels_it_falls_to_chance(tmp_path):
    record, _ = trained(tmp_path, "shuffled-whole", train={"epochs": 6})
    assert record.metrics["accuracy"] < 30


def test_a_folder_trains_with_and_without_a_table_and_crops_can_stay_out(tmp_path):
    folder, table = write_example(tmp_path / "birds", 96)
    out = tmp_path / "m.safetensors"
    result = cctlib.train(folder, table, out=out, model="cct-grounded", profile="smoke")
    assert len(result.model.names.global_concepts) == 7
    assert "pointing" in result.record.metrics
    assert "bias plus the votes" in result.report.read_text("utf-8")
    words = ["train", str(folder), "--out", str(out), "--profile", "smoke", "--no-crops"]
    assert main([*words, "--model", "cct-grounded"]) == 0
    assert cctlib.load(out).crops is None


def test_f1_and_unusual_values_are_as_defined():
    data = catalog.load("scenes")
    torch.manual_seed(0)
    usual = data.labels % 2
    truth = torch.stack([usual, torch.randint(3, (720,))], 1)
    truth[-20:, 0] = 1 - usual[-20:]
    marks = torch.cat([torch.eye(2)[truth[:, 0]], torch.eye(3)[truth[:, 1]]], 1)
    names = ("a: 0", "a: 1", "b: 0", "b: 1", "b: 2")
    values = AttributeValues(
        SimpleNamespace(data=replace(data, concept_names=names, concepts=marks)), torch.arange(720)
    )
    said = torch.stack([usual, truth[:, 1]], 1)  # it guesses the first from the class
    scores = torch.cat([torch.eye(2)[said[:, 0]], torch.eye(3)[said[:, 1]]], 1)
    values.add(
        LinearOutput(torch.zeros(720, 6), scores), Batch(None, data.labels, {"global": marks})
    )
    each = [f1_score(truth[:, n], said[:, n], average="macro") for n in (0, 1)]
    found = values.metrics()
    assert found["concept_f1"] == pytest.approx(50 * sum(each))
    others = int((values.usual[data.labels, 2:] < marks[:, 2:]).sum())
    assert found["unusual_value_accuracy"] == pytest.approx(100 * others / (others + 20))


def test_parts_that_follow_the_keypoints_score_100_and_one_slot_scores_0():
    points = torch.tensor([[[0.1, 0.1], [0.9, 0.1], [torch.nan, torch.nan]]]).repeat(4, 1, 1)
    slots = torch.tensor([[[0, 1], [2, 2]]]).repeat(4, 1, 1)
    assert part_nmi(slots, points) == pytest.approx(100)
    assert part_nmi(0 * slots, points) == 0
