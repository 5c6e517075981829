import pytest
import torch
from sklearn.metrics import roc_auc_score

from cctlib import recipe
from cctlib.method import ConceptSlots
from cctlib.training import build_head
from cctpaper.benchmarks.by_image import auc_within_classes


@pytest.mark.parametrize(("name", "dim"), [("mnist", 64), ("cifar100", 384), ("cub", 384)])
def test_the_control_is_cct_of_the_same_size_with_no_slots(name, dim):
    specs = [recipe(name).spec(model) for model in ("cct-sa", "no-slots")]
    cct, control = (build_head(spec, dim, **recipe(name).task.counts(spec)) for spec in specs)
    sizes = [sum(weight.numel() for weight in head.parameters()) for head in (cct, control)]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    assert not any(isinstance(module, ConceptSlots) for module in control.modules())
    output = control.eval()(torch.randn(2, dim), torch.randn(2, 4, dim))
    assert not torch.allclose(*output.streams["global"].concepts)  # they depend on the image


def test_cct_interchange_has_its_loss_unless_the_spec_says_otherwise():
    spec = recipe("imagenet").spec("cct-interchange")
    assert spec.interchange == 1
    assert spec.update({"model": "cct-boqsa"}).interchange == 0
    assert spec.update({"train": {"interchange": 3}}).interchange == 3


def test_knowing_only_the_class_scores_chance_within_classes():
    classes = torch.arange(40) // 10
    present = (torch.rand(40, 3, generator=torch.Generator().manual_seed(0)) < 0.4).float()
    assert auc_within_classes(present, torch.rand(4, 3)[classes], classes) == (0.5, 0)
    assert auc_within_classes(present, present + classes[:, None], classes) == (1, 0)
    scores = torch.rand(10, 3)
    expected = roc_auc_score(present[:10], scores)
    assert auc_within_classes(present[:10], scores, classes[:10]).mean == pytest.approx(expected)
