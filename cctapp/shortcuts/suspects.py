"""Finds what marks one class in the training photos, and is not the object.

A suspect is a kind of patch that one class has and the others lack, and that the backbone's summary
of the photo is little like. The summary is most like the object's own patches.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from cctapp.calibration import logits_of
from cctapp.grounded.slots import k_means
from cctapp.origin import Detector, Suspect
from cctapp.shortcuts.retouch import mask_of, palette, pasted
from cctlib.data.splits import sample
from cctlib.models import Tokens
from cctlib.models.foreground import directions, grown
from cctlib.runs import TrainedModel
from cctlib.training import Job, frozen_pass

FEWEST = 5  # training photos of a class that is searched
MOST = 40  # that are looked at
KINDS = 32  # clusters of each class's patches
STRONG = 0.35  # the strength from which a cluster is a suspect
SHOWN = 5  # suspects
PASTED = 16  # held-out photos of other classes on which a suspect is tried
REFERENCES = 8  # other classes that a class is compared with, so that the search grows linearly
GREY = 0.6  # how much more often than the others a class's photos must be grey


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
    """Return the tokens of the whole photos, whatever the head reads."""
    batches = replace(job.batches, needs_patches=True).in_order(ids, 32, job.device)
    each = [job.model.tokens(batch.inputs)[:2] for batch in batches]
    return Tokens(*(torch.cat(part).cpu() for part in zip(*each, strict=True)))


def units_of(patches: Tensor, scale: Tensor) -> Tensor:
    return directions(patches.flatten(1, 2) / scale)


def framed(job: Job, index: int) -> Tensor:
    return job.cache.transform.framed(job.data.image(index)).expand(3, -1, -1)


def marked(job: Job, detector: Detector, ids: Tensor) -> Iterator[Marked]:
    """Yield those of the photos that have the mark."""
    for index in ids.tolist():
        image = framed(job, index)
        mask = mask_of(detector, image, tokens_of(job, torch.tensor([index])).patches[0])
        if mask.any():
            yield Marked(index, image, mask)


def photos_of(job: Job, label: int) -> Tensor:
    return sample(job.splits.train[job.data.labels[job.splits.train] == label], MOST)


@torch.no_grad()
def find_suspects(job: Job, model: TrainedModel, grey: Tensor) -> list[Suspect]:
    """Strongest first. `grey` flags the photos without colour."""
    found = [*_grey(job, model, grey)]
    for strength, places, label in sorted(_marks(job), key=lambda mark: -mark[0])[:SHOWN]:
        ids = photos_of(job, label)
        detector = _detector(job, ids, places, label)
        having = [*marked(job, detector, ids)]
        if having:
            share = 100 * len(having) / len(ids)
            found.append((label, strength, share, lean(job, model, label, having), detector))
    return [
        Suspect(
            name=f"suspect {number}",
            class_name=model.names.classes[label],
            strength=round(strength, 3),
            share=share,
            lean=gain,
            detector=detector,
        )
        for number, (label, strength, share, gain, detector) in enumerate(found, 1)
    ]


def _grey(
    job: Job, model: TrainedModel, grey: Tensor
) -> Iterator[tuple[int, float, float, float, Detector | None]]:
    """Yield the greyest class, if some other is in colour."""
    labels = job.data.labels[job.splits.train]
    shares = labels.bincount(grey[job.splits.train].double()) / labels.bincount()
    share, label = shares.nan_to_num().max(0)
    lead = share - shares[~shares.isnan()].min()
    if lead > GREY and not job.preprocessing.grey:
        yield int(label), lead.item(), 100 * share.item(), lean(job, model, int(label), []), None


def _marks(job: Job) -> Iterator[tuple[float, Tensor, int]]:
    """Yield each mark's strength, patches and class, if the backbone is frozen."""
    counts = job.data.labels[job.splits.train].bincount()
    labels = (counts >= FEWEST).nonzero()[:, 0]
    if len(labels) < 2 or not job.frozen:
        return
    chosen = sample(labels, REFERENCES + 1).tolist()
    references = {label: tokens_of(job, photos_of(job, label)).patches for label in chosen}
    scale = torch.stack([each.flatten(0, 2).std(0) for each in references.values()]).mean(0) + 1e-6
    references = {label: units_of(each, scale) for label, each in references.items()}
    for label in labels.tolist():
        tokens = tokens_of(job, photos_of(job, label))
        units = units_of(tokens.patches, scale)
        own = _kinds(tokens, units.flatten(0, 1))
        theirs = [
            _matches(each, own.centres) for other, each in references.items() if other != label
        ]
        others = torch.stack(theirs).quantile(0.7, dim=0)
        # A mark that the others nearly match, as a frame does any border, has less room to lead.
        lead = (_matches(units, own.centres) - others) / (1 - others).clamp(min=0.1).sqrt()
        yield from ((*group, label) for group in _groups(own, lead * (1 - own.ranks)))


def _kinds(tokens: Tokens, units: Tensor) -> Kinds:
    start = torch.randint(len(units), (KINDS,), generator=torch.Generator().manual_seed(0))
    centres = k_means(units, units[start], steps=10)
    places = (units @ centres.T).argmax(1)
    like = F.cosine_similarity(tokens.patches.flatten(1, 2), tokens.summary[:, None], dim=-1)
    ranks = like.argsort(1).argsort(1).flatten() / like.shape[1]
    means = (1 + places.bincount(ranks, KINDS)) / (1 + places.bincount(minlength=KINDS))
    return Kinds(centres, places.view(tokens.patches.shape[:3]), means)


def _matches(units: Tensor, centres: Tensor) -> Tensor:
    """Return, for each centre, the best match that about a third of these photos reach."""
    return (units @ centres.T).amax(1).quantile(0.7, dim=0)


def _groups(kinds: Kinds, strengths: Tensor) -> Iterator[tuple[float, Tensor]]:
    """Yield each mark's strength and patches. A large mark has several kinds, which touch."""
    if strengths.max() < STRONG:
        return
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
    """Fit a detector to the mark's patches, against those well clear of it and other classes'."""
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
    """Return the points of probability that a class gains if others' held-out photos get its
    mark; or, with no photo `having` one, where they lose their colours."""
    held = torch.cat([job.splits.validation, job.splits.test])
    others = sample(held[job.data.labels[held] != label], PASTED)
    if not len(others):
        return 0.0
    images = [framed(job, index) for index in others.tolist()]
    if having:
        images = [pasted(x, *having[n % len(having)][1:]) for n, x in enumerate(images)]
    else:
        images = [rgb_to_grayscale(image, 3) for image in images]
    network = model.network.to(job.device)
    with frozen_pass(job.device):
        inputs = job.cache.transform.normalise(torch.stack(images)).to(job.device)
        after = torch.cat([network(few).logits.cpu() for few in inputs.split(4)])
    gain = model.probabilities(after) - model.probabilities(logits_of(job, others))
    return 100 * gain[:, label].mean().item()
