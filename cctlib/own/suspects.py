"""Finds what marks one class in the training photos, and is not the object.

A suspect is a kind of patch that one class has and the others lack, and that the backbone's summary
of the photo is little like. The summary is most like the object's own patches.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.models.backbones import Tokens
from cctlib.models.regions import directions, k_means
from cctlib.own.retouch import grown, mask_of, palette, pasted
from cctlib.runs.origin import Detector, Suspect
from cctlib.runs.saved import TrainedModel
from cctlib.training.job import Job

FEWEST = 5  # training photos of a class that is searched
MOST = 40  # that are looked at
KINDS = 32  # clusters of each class's patches
STRONG = 0.35  # the strength from which a cluster is a suspect
SHOWN = 5  # suspects
PASTED = 12  # photos of other classes on which a suspect is tried


class Marked(NamedTuple):
    index: int  # type: ignore[assignment]
    image: Tensor  # as the backbone sees it
    mask: Tensor


class Kinds(NamedTuple):
    """One class's clusters."""

    centres: Tensor  # (kinds, dim)
    places: Tensor  # (photos, rows, columns): each patch's kind
    ranks: Tensor  # (kinds,), from 0 to 1: how like the summary its patches are, within a photo


def tokens_of(job: Job, ids: Tensor) -> Tokens:
    """The backbone's own, without isolated ones."""
    batches = replace(job.batches, needs_patches=True).in_order(ids, 32, job.device)
    each = [job.model.tokens(batch.inputs) for batch in batches]
    summary, patches = (torch.cat(part).cpu() for part in zip(*each, strict=True))
    return Tokens(summary, patches[:, : job.cache.grid[0]])


def units_of(job: Job, patches: Tensor) -> Tensor:
    return directions(patches.flatten(1, 2) / job.model.scale[1].cpu())


def framed(job: Job, index: int) -> Tensor:
    return job.cache.transform.framed(job.data.image(index)).expand(3, -1, -1)


def sample(ids: Tensor, count: int) -> Tensor:
    return ids[torch.randperm(len(ids), generator=torch.Generator().manual_seed(0))[:count]]


def marked(job: Job, detector: Detector, ids: Tensor) -> Iterator[Marked]:
    """Those of the photos that have the mark."""
    for index in ids.tolist():
        image = framed(job, index)
        mask = mask_of(detector, image, tokens_of(job, torch.tensor([index])).patches[0])
        if mask.any():
            yield Marked(index, image, mask)


def photos_of(job: Job, label: int) -> Tensor:
    return sample(job.splits.train[job.data.labels[job.splits.train] == label], MOST)


@torch.no_grad()
def find_suspects(job: Job, model: TrainedModel) -> tuple[Suspect, ...]:
    """Strongest first. A backbone that was trained has learned the marks, and is not searched."""
    photos = {label: photos_of(job, label) for label in range(len(job.names.classes))}
    photos = {label: ids for label, ids in photos.items() if len(ids) >= FEWEST}
    if len(photos) < 2 or not job.frozen:
        return ()
    kinds = [_kinds(job, ids) for ids in photos.values()]
    centres = torch.cat([each.centres for each in kinds])
    matches = torch.stack([_matches(job, ids, centres) for ids in photos.values()])
    groups = []
    for row, (label, own) in enumerate(zip(photos, kinds, strict=True)):
        theirs = matches.unflatten(1, (-1, KINDS))[:, row]  # (classes, kinds)
        others = theirs[torch.arange(len(theirs)) != row].quantile(0.7, dim=0)
        # A mark that the others nearly match, as a frame does any border, has less room to lead.
        lead = (theirs[row] - others) / (1 - others).clamp(min=0.1).sqrt()
        groups += [(*group, label) for group in _groups(own, lead * (1 - own.ranks))]

    suspects: list[Suspect] = []
    for strength, places, label in sorted(groups, key=lambda group: -group[0])[:SHOWN]:
        detector = _detector(job, photos[label], places, label)
        if having := [*marked(job, detector, photos[label])]:
            suspects.append(
                Suspect(
                    name=f"suspect {len(suspects) + 1}",
                    class_name=model.names.classes[label],
                    strength=round(strength, 3),
                    share=100 * len(having) / len(photos[label]),
                    lean=lean(job, model, label, having),
                    detector=detector,
                )
            )
    return tuple(suspects)


def _kinds(job: Job, ids: Tensor) -> Kinds:
    summary, patches = tokens_of(job, ids)
    units = units_of(job, patches).flatten(0, 1)
    start = torch.randint(len(units), (KINDS,), generator=torch.Generator().manual_seed(0))
    centres = k_means(units, units[start], steps=10)
    places = (units @ centres.T).argmax(1)
    like = F.cosine_similarity(patches.flatten(1, 2), summary[:, None], dim=-1)
    ranks = like.argsort(1).argsort(1).flatten() / like.shape[1]
    means = (1 + places.bincount(ranks, KINDS)) / (1 + places.bincount(minlength=KINDS))
    return Kinds(centres, places.view(patches.shape[:3]), means)


def _matches(job: Job, ids: Tensor, centres: Tensor) -> Tensor:
    """For each centre, the best match that about a third of these photos reach."""
    units = units_of(job, tokens_of(job, ids).patches)
    return torch.stack([(photo @ centres.T).amax(0) for photo in units]).quantile(0.7, dim=0)


def _groups(kinds: Kinds, strengths: Tensor) -> Iterator[tuple[float, Tensor]]:
    """Each mark's strength and patches. A large mark falls into several kinds, which touch."""
    members = F.one_hot(kinds.places, KINDS).permute(3, 0, 1, 2).bool()
    having = members.flatten(2).any(2).sum(1)
    free = torch.ones(KINDS, dtype=torch.bool)
    for first in strengths.argsort(descending=True).tolist():
        strength = strengths[first].item()
        if strength < STRONG or not free[first]:
            continue
        cosines = kinds.centres @ kinds.centres[first]
        fit = ((kinds.ranks < 0.35) | (cosines > 0.5)) & (strengths >= 0.35 * strength)
        joining = free & (cosines > 0.8)
        places = torch.zeros_like(members[0])
        while joining.any():
            places |= members[joining].any(0)
            free &= ~joining
            touching = (members & grown(places, 1)).flatten(2).any(2).sum(1) > 0.6 * having
            joining = free & fit & touching
        yield strength, places


def _detector(job: Job, ids: Tensor, places: Tensor, label: int) -> Detector:
    """From the class's patches that are the mark, those well clear of it, and other classes'."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and seldom needed

    patches = tokens_of(job, ids).patches
    others = sample(job.splits.train[job.data.labels[job.splits.train] != label], PASTED)
    clear = [patches[~grown(places, 1)], tokens_of(job, others).patches.flatten(0, 2)]
    tokens = torch.cat([patches[places], *clear])
    fitted = LogisticRegression(C=0.01, class_weight="balanced", max_iter=1000, tol=1e-3)
    fitted.fit(tokens.numpy(), (torch.arange(len(tokens)) < places.sum()).numpy())
    weights = torch.tensor([*fitted.coef_[0], *fitted.intercept_]).float()
    found = patches @ weights[:-1] + weights[-1] > 0
    rows = [n for n, each in enumerate(found) if each.any()] or [0]
    images = [framed(job, int(ids[n])) for n in rows]
    rounded = tuple(float(f"{x:.4g}") for x in weights.tolist())
    rough = Detector(weights=rounded, colours=palette(images, [*found[rows]]), area=0)
    masks = [mask_of(rough, *pair) for pair in zip(images, patches[rows], strict=True)]
    return rough.model_copy(
        update={"area": torch.stack(masks).float().mean((1, 2)).median().item()}
    )


@torch.no_grad()
def lean(job: Job, model: TrainedModel, label: int, having: list[Marked]) -> float:
    """The points of probability that the class gains where the mark is pasted on other photos."""
    others = sample(job.splits.train[job.data.labels[job.splits.train] != label], PASTED)
    images = [
        pasted(framed(job, index), *having[n % len(having)][1:])
        for n, index in enumerate(others.tolist())
    ]
    inputs = job.cache.transform.normalise(torch.stack(images)).to(job.device)
    before = torch.cat([model.network(batch.inputs).logits for batch in job.in_order(others)])
    temperature = model.confidence.temperature if model.confidence else 1
    gain = (torch.stack([model.network(inputs).logits, before]) / temperature).softmax(-1)
    return 100 * (gain[0] - gain[1])[:, label].mean().item()
