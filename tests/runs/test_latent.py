from types import SimpleNamespace

import pytest
import torch

from cctlib.models import HeadOutput, StreamOutput, Tokens
from cctlib.runs import Scores
from cctlib.training import Batch
from cctpaper.measures.latent import Survey, neighbours

LABELS = torch.arange(3).repeat_interleave(10)


def survey(attention, summaries):
    found = Survey(SimpleNamespace(data=SimpleNamespace(labels=LABELS)), torch.arange(30))
    for shown, summary in zip(attention.split(7), summaries.split(7), strict=True):
        concepts = torch.ones(len(shown), shown.shape[-1], 2)
        stream = StreamOutput(None, shown[:, None], None, concepts, None, None, None)
        found.add(HeadOutput(None, {"spatial": stream}), Batch(Tokens(summary, None), None, {}))
    found.finish(scores := Scores({}, {}, {}, {}))
    return scores


@pytest.fixture
def noise():
    torch.manual_seed(0)
    return torch.rand


def test_dead_and_duplicate_concepts_are_counted(noise):
    attention = noise(30, 50, 5)
    attention[..., 1] = attention[..., 0] + 0.01 * (noise(30, 50) - 0.5)  # twins
    attention[..., 4] = 0.01 * attention[..., 3]  # dead, so no twin of the fourth
    found = survey(attention, noise(30, 8))
    counts = [found.metrics[f"{name}_concepts"] for name in ("dead", "duplicate", "alive_distinct")]
    assert counts == [1, 2, 2]
    assert list(found.curves["is_duplicate"].values()) == [1, 1, 0, 0, 0]
    assert sum(found.curves["patch_share"].values()) == pytest.approx(100)


def test_concepts_that_are_the_classes_retrieve_and_cluster_them(noise):
    attention = torch.eye(3)[LABELS][:, None] + 0.1 * noise(30, 4, 3)
    found = survey(attention, noise(30, 8))
    assert found.metrics["nmi_by_attention"] == pytest.approx(100)
    assert found.curves["precision_by_attention"][9] == found.curves["purity_by_concept"][9] == 100
    assert found.metrics["nmi_by_plain"] < 30
    assert found.curves["precision_by_plain"][9] < 45
    assert 35 < found.curves["purity_by_chance"][9] < 60
    assert LABELS[found.rankings["concept"]].tolist() == [[n] * 9 for n in range(3)]
    assert found.rankings["attention"][:, 0].tolist() == [0, 10, 20]


def test_an_image_is_not_its_own_neighbour(noise):
    assert not (neighbours(noise(1100, 4), 3) == torch.arange(1100)[:, None]).any()
