"""Run by torchrun for test_distributed.py, which also calls `gradients` in one process."""

import sys
from dataclasses import replace

import torch

import cctlib
from cctlib.training.batches import Order
from cctlib.training.distributed import join
from cctlib.training.evaluate import Meter
from cctlib.training.job import Job
from cctlib.training.objective import Learner
from cctpaper.datasets import catalog

CASES = {  # images in the batch, and changes to the spec
    "uneven": (11, {}),
    "in parts": (11, {"train": {"accumulate": 4}, "backbone": {"finetune": "all"}}),
    "an idle rank": (1, {}),
    "a rival": (6, {"model": "deformable-protopnet", "train": {"keep": "last"}}),
}


def gradients(ranks):
    data = catalog.load("scenes")
    concepts, points = data.concepts.clone(), data.parts.points.clone()
    concepts[1::2], points[1::2] = torch.nan, torch.nan  # all of the second rank's images
    data = replace(data, concepts=concepts, parts=replace(data.parts, points=points))
    base = {"head": {"streams": "both", "dropout": 0}, "train": {"batch": 12}}
    found = {}
    for name, (count, changes) in CASES.items():
        spec = cctlib.recipe("cifar100").spec("cct-boqsa", "smoke").update(base).update(changes)
        job, meter = Job(spec, data, ranks=ranks), Meter()
        learner = Learner(job.model, spec.train, job.dtype, ranks)
        batch = job.batches[Order(torch.arange(count)).share(*ranks)]
        learner.backward(batch, meter, counts=ranks.own < count)
        seen = sum(ranks.gathered(sum(len(b.labels) for b in job.own_share(torch.arange(count)))))
        grads = {n: w.grad for n, w in job.model.named_parameters() if w.grad is not None}
        found[name] = {"gradients": grads, "means": meter.means(ranks), "seen": seen}
    return found


if __name__ == "__main__":
    torch.save(gradients(ranks := join()), f"{sys.argv[1]}/{ranks.own}.pt")
