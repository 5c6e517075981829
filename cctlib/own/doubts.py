"""What a person should check: a gap to the probe, confusions, confidence, and doubtful labels."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.stats import binomtest

from cctlib.explain.text import Table
from cctlib.runs.confidence import calibration_error, logits_of, summaries_of
from cctlib.runs.record import Record
from cctlib.runs.saved import TrainedModel
from cctlib.training.job import Job

BANDS = (0, 0.5, 0.7, 0.9, 1.01)  # of confidence
CLEARLY = 0.25  # how far another class's score, near 0 or 1, must be above the label's


class Doubt(NamedTuple):
    photo: int
    likelier: int  # the class that the other photos suggest


def trails(record: Record, probe: Record) -> bool:
    """By more than chance explains: McNemar's exact test on the test photos, at 5%."""
    ours, theirs = (each.answers("class_right") for each in (record, probe))
    lost = int((theirs & ~ours).sum())
    return (
        lost > 0
        and binomtest(lost, int((ours != theirs).sum()), alternative="greater").pvalue < 0.05
    )


def confusions(job: Job, record: Record) -> dict[tuple[int, int], list[int]]:
    """For each true class and wrong answer, the test photos; the commonest first."""
    test = job.splits.test.tolist()
    pairs = [
        *zip(job.data.labels[test].tolist(), record.answers("prediction").tolist(), strict=True)
    ]
    counts = Counter(pair for pair in pairs if pair[0] != pair[1])
    return {
        wrong: [index for index, pair in zip(test, pairs, strict=True) if pair == wrong]
        for wrong, _ in counts.most_common(8)
    }


def mislabelled(job: Job) -> list[Doubt]:
    """Training photos that a ridge classifier, fitted on all the others, puts in another class."""
    ids = torch.cat([job.splits.train, job.splits.validation])
    labels = job.data.labels[ids]
    features = summaries_of(job, ids).double()
    features = (features - features.mean(0)) / features.std(0).clamp(min=1e-6)
    dim = features.shape[1]
    targets = F.one_hot(labels).double()
    solved = torch.linalg.solve(features.T @ features + dim * torch.eye(dim), features.T)
    leverage = (features * solved.T).sum(1, keepdim=True) + 1 / len(ids)
    fitted = features @ (solved @ targets) + targets.mean(0)
    left_out = (fitted - leverage * targets) / (1 - leverage)
    best, likelier = left_out.max(1)
    gaps = best - left_out[range(len(ids)), labels]
    order = gaps.argsort(descending=True)[: int((gaps > CLEARLY).sum())]
    return [Doubt(int(ids[n]), int(likelier[n])) for n in order]


def calibration(job: Job, model: TrainedModel) -> Table:
    assert model.confidence
    test = job.splits.test
    labels = job.data.labels[test]
    logits = logits_of(job, test)
    shares = (logits / model.confidence.temperature).softmax(1)
    sure, answers = shares.max(1)
    rows = []
    for low, high in pairwise(BANDS):
        if (inside := (sure >= low) & (sure < high)).any():
            rows.append(
                {
                    "The model says": f"{100 * low:.0f} to {min(high, 1):.0%}",
                    "Test photos": int(inside.sum()),
                    "On average (%)": 100 * sure[inside].mean().item(),
                    "It is right (%)": 100 * (answers == labels)[inside].float().mean().item(),
                }
            )
    flagged = int(model.confidence.unfamiliar(summaries_of(job, test)).sum())
    caption = (
        f"Calibrated on {len(job.splits.validation):,} validation photos. What it says and how "
        f"often it is right differ by {calibration_error(shares, labels):.1f} points, against "
        f"{calibration_error(logits.softmax(1), labels):.1f} before. It calls {flagged:,} of the "
        f"{len(test):,} test photos unfamiliar; about one in twenty is usual."
    )
    return Table(rows, caption, digits=0)
