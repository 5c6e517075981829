"""The test in pixels: hide each region of a photo in turn, and run the whole model again.

If the votes are faithful, then within one photo a region with a larger vote costs more of the
margin, which is the answer's logit less the runner-up's.
"""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.explain.shapley import base_logits, shapley_votes
from cctlib.models.classifier import Classifier
from cctlib.models.foreground import foreground
from cctlib.models.output import HeadOutput, Output
from cctlib.models.regions import divide, resized
from cctlib.training.inference import frozen_pass


class Claim(NamedTuple):
    """What an explanation says of one photo."""

    pair: Tensor  # the answer and the runner-up
    margin: Tensor
    masks: Tensor  # (regions, rows, columns)
    votes: Tensor  # (regions,), for the margin


class Occlusion(NamedTuple):
    """The results, with a row for each photo."""

    margin: Tensor
    top: Tensor  # the region with the largest vote: (photos, rows, columns)
    random: Tensor  # a random region of the same area
    top_loss: Tensor  # the margin that is lost when that region is hidden
    random_loss: Tensor
    fill: Tensor  # the normalised pixels that a region was hidden with
    scores: pd.DataFrame  # in percent

    def metrics(self) -> dict[str, float]:
        margin = self.margin.mean().clamp(min=1e-9)
        return self.scores.mean().to_dict() | {
            "top_region_loss": 100 * (self.top_loss.mean() / margin).item(),
            "random_region_loss": 100 * (self.random_loss.mean() / margin).item(),
            "hidden_images": len(self.margin),
        }


@torch.no_grad()
def occlusion(network: Classifier, images: Iterable[Tensor], measured: bool = False) -> Occlusion:
    """Test a model's own explanations of these normalised inputs, or its `measured` votes."""
    network.eval()
    inputs = torch.stack([*images]).to(network.centre.device)
    claims = [_claim(network, image[None], measured) for image in inputs]
    if network.hooks.windowed:  # a grey square would look like a defect
        fills = _other_surfaces(inputs, torch.stack([claim.pair[0] for claim in claims]))
    else:
        fills = torch.zeros_like(inputs)  # the mean colour

    generator = torch.Generator().manual_seed(0)
    rows, scores = [], []
    for image, fill, claim in zip(inputs, fills, claims, strict=True):
        randoms = _random_regions(network, image, claim.masks, generator)
        losses = _losses(network, image, fill, claim, claim.masks)
        random_losses = _losses(network, image, fill, claim, randoms)
        top = claim.votes.argmax()
        rows.append((claim.margin, claim.masks[top], randoms[top], losses[top], random_losses[top]))
        areas = claim.masks.sum((1, 2)).float()
        shared = (claim.masks.sum(0) > 1).sum() / claim.masks.any(0).sum()
        scores.append(
            _agreement(claim.votes, losses, "")
            | _agreement(areas, losses, "_by_area")
            | _agreement(claim.votes, random_losses, "_random")
            | {"shared_area": 100 * shared.item()}
        )
    margin, top, random, top_loss, random_loss = (
        torch.stack(column).cpu() for column in zip(*rows, strict=True)
    )
    return Occlusion(margin, top, random, top_loss, random_loss, fills.cpu(), pd.DataFrame(scores))


def lead(by_class: Tensor, pair: Tensor) -> Tensor:
    """Return the first class's entry, on the last axis, less the second's."""
    return by_class[..., pair[0]] - by_class[..., pair[1]]


def _claim(network: Classifier, image: Tensor, measured: bool) -> Claim:
    """Take the model's own regions if it has them. Any other model gets the same few regions."""
    with frozen_pass(image.device):
        tokens, output = network.with_votes(image)
    pair = output.logits[0].topk(2).indices
    own = network.hooks.regions_of(output)
    if own and output.concept_scores is None and not measured:
        masks, votes = own[0][0], lead(own[1][0], pair)
    else:
        _, batch = divide(network, image, network.hooks.windowed)
        masks = batch[0]
        if measured:
            base = base_logits(network, image, tokens)
            votes = lead(shapley_votes(network, image, batch, output.logits, base)[0], pair)
        else:
            cells = _evidence_map(network, image, output, pair)
            rows, columns = cells.shape
            votes = (F.adaptive_avg_pool2d(masks.float(), (rows, columns)) * cells).sum((1, 2))
    present = masks.flatten(1).any(1)
    return Claim(pair, lead(output.logits[0], pair), masks[present], votes[present])


def _evidence_map(network: Classifier, image: Tensor, output: Output, pair: Tensor) -> Tensor:
    """Return what each cell adds to the margin, by the model's own account: (rows, columns).

    That is where its decisions were read, or its spatial attention. A model that has neither gives
    the size of its gradient.
    """
    own = network.hooks.regions_of(output)
    if own:
        masks, votes = own
        shares = F.normalize(masks[0].flatten(1).float(), p=1)
        return (lead(votes[0], pair) @ shares).view(masks.shape[2:])
    if isinstance(output, HeadOutput) and "spatial" in output.streams:
        stream = output.streams["spatial"]
        patches = torch.einsum("hlc,hc->l", stream.attention[0], lead(stream.beta[0], pair))
        return patches.view(round(len(patches) ** 0.5), -1)
    image = image.clone().requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(lead(network(image).logits[0], pair), image)
    return gradient[0].abs().sum(0)


def _other_surfaces(images: Tensor, answers: Tensor) -> Tensor:
    """Return for each photo the most similar one with another answer, at its own brightness.

    A defect is small, so the same place of that photo is nearly always sound.
    """
    brightness = images.mean((2, 3), keepdim=True)
    textures = images - brightness
    distances = torch.cdist(textures.flatten(1), textures.flatten(1))
    same_answer = answers[:, None] == answers
    distances = distances + (distances.max() + 1) * same_answer  # these come last
    nearest = distances.fill_diagonal_(torch.inf).argmin(1)
    return textures[nearest] + brightness


def _random_regions(
    network: Classifier, image: Tensor, masks: Tensor, generator: torch.Generator
) -> Tensor:
    """Draw regions with the areas of the `masks`, each round a random place on the object."""
    grid = masks.shape[1:]
    inside = torch.ones(grid.numel(), dtype=torch.bool)
    if not network.hooks.windowed:
        tokens, saliency = network.backbone.with_saliency(network.unzoomed(image[None]))
        inside = resized(foreground(tokens.patches, saliency)[None], grid).flatten().cpu()
    places = torch.cartesian_prod(*map(torch.arange, grid)).float()
    centres = torch.multinomial(inside + 1e-6, len(masks), replacement=True, generator=generator)
    distances = torch.cdist(places[centres], places) + len(places) * ~inside
    ranks = distances.argsort(stable=True).argsort().to(masks.device)
    return (ranks < masks.sum((1, 2))[:, None]).view_as(masks)


def _losses(
    network: Classifier, image: Tensor, fill: Tensor, claim: Claim, masks: Tensor
) -> Tensor:
    """Return the margin that is lost when each of these regions is hidden."""
    hidden = torch.where(resized(masks[:, None], image.shape[1:]), fill, image)
    with frozen_pass(image.device):
        logits = torch.cat([network(few).logits for few in hidden.split(4)])
    return claim.margin - lead(logits, claim.pair)


def _agreement(votes: Tensor, losses: Tensor, suffix: str) -> dict[str, float]:
    """Score one photo. Equal votes have no correlation, and ties are broken at random."""
    correlation = F.cosine_similarity(votes - votes.mean(), losses - losses.mean(), dim=0)
    top = votes == votes.max()
    costliest = losses == losses.max()
    agreed = (top & costliest).sum() / top.sum() / costliest.sum()
    return {
        f"within_photo_correlation{suffix}": 100 * correlation.item(),
        f"top_is_costliest{suffix}": 100 * agreed.item(),
    }
