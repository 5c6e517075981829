"""Run by torchrun for test_distributed.py, which also calls `gradients` in one process."""

import sys
from dataclasses import replace

import torch

import cctlib
from cctlib.data.splits import Splits
from cctlib.training.batches import epoch_indices
from cctlib.training.distributed import init_distributed
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctpaper.datasets import catalog

BASE = {
    "head": {"streams": "both", "dropout": 0},
    "train": {"epochs": 1, "epoch_steps": None, "batch": 12},
}
CASES = {  # images in the batch, and changes to the spec
    "uneven": (11, {}),
    "in parts": (11, {"train": {"accumulate": 4}, "backbone": {"finetune": "all"}}),
    "an idle rank": (1, {}),
    "a rival": (6, {"model": "deformable-protopnet", "train": {"keep": "last"}}),
}


def gradients(ranks):
    found = {}
    for name, (count, changes) in CASES.items():
        spec = cctlib.recipe("cifar100").spec("cct-boqsa", "smoke").update(BASE).update(changes)
        ids = torch.arange(count)
        (batch,) = epoch_indices(ids, spec.train, spec.seed, 0)
        data = unannotated(catalog.load("scenes"), batch.ids[1::2])  # all of the second rank's
        job = Job(spec, data, ranks=ranks, splits=Splits(ids, ids, ids))
        job.prepare = lambda: None  # features scaled on so few images would be ill-conditioned
        (row,) = fit(job).history  # one step, whose gradients stay
        means = {name: score for name, score in row.items() if name.startswith("train_")}
        seen = sum(ranks.all_gather(sum(len(each.labels) for each in job.batches_of_rank(ids))))
        grads = {n: w.grad for n, w in job.model.named_parameters() if w.grad is not None}
        found[name] = {"gradients": grads, "means": means, "seen": seen}
    return found


def unannotated(data, ids):
    concepts, points = data.concepts.clone(), data.parts.points.clone()
    concepts[ids], points[ids] = torch.nan, torch.nan
    return replace(data, concepts=concepts, parts=replace(data.parts, points=points))


if __name__ == "__main__":
    ranks = init_distributed()
    torch.save(gradients(ranks), f"{sys.argv[1]}/{ranks.rank}.pt")
