"""The audit in pixels: hide what an explanation points to, and run the backbone again."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.models.classifier import Classifier
from cctlib.models.foreground import foreground
from cctlib.models.output import HeadOutput, Output

SHARE = 1 / 16  # of the patches, for a model that draws no regions of its own
AT_ONCE = 8  # images


class Occlusion(NamedTuple):
    """A row for each image. The margin is the answer's logit less the runner-up's."""

    margin: Tensor
    vote: Tensor  # the top region's, for the margin; with no votes, what the gradient predicts
    top: Tensor  # this and the next are masks: (images, rows, columns)
    random: Tensor
    top_loss: Tensor  # the margin that is lost when that region is hidden
    random_loss: Tensor

    def metrics(self) -> dict[str, float]:
        margin = self.margin.mean()
        metrics = {
            "hidden_area": self.top.float().mean(),
            "top_region_loss": self.top_loss.mean() / margin,
            "random_region_loss": self.random_loss.mean() / margin,
            "top_region_wins": (self.top_loss > self.random_loss).float().mean(),
            "top_region_vote": self.vote.mean() / margin,
            "vote_correlation": torch.corrcoef(torch.stack([self.vote, self.top_loss]))[0, 1],
        }
        percents = {name: 100 * x.item() for name, x in metrics.items() if x.isfinite()}
        return percents | {"hidden_images": len(self.margin)}


@torch.no_grad()
def occlusion(network: Classifier, images: Iterable[Tensor]) -> Occlusion:
    """`images` are normalised inputs, so a hidden pixel has the mean colour."""
    random = torch.Generator().manual_seed(0)
    waiting = iter(images)
    found = []
    while some := [*islice(waiting, AT_ONCE)]:
        found.append(_occluded(network.eval(), torch.stack(some).to(network.centre.device), random))
    return Occlusion(*(torch.cat(column).cpu() for column in zip(*found, strict=True)))


def _occluded(network: Classifier, images: Tensor, random: torch.Generator) -> Occlusion:
    tokens = network.tokens(images)
    output = network(tokens)
    pair = output.logits.topk(2).indices
    margin = lead(output.logits, pair)
    top, vote = _top_region(network, images, output, pair, tokens.patches.shape[1:3])
    whole, saliency = network.backbone.with_saliency(network.unzoomed(images))
    inside = _resized(foreground(whole.patches, saliency), top.shape[1:])
    other = random_regions(top.sum((1, 2)).cpu(), inside.cpu(), random).to(top.device)
    hidden = (images * ~_resized(mask, images.shape[2:])[:, None] for mask in (top, other))
    losses = (margin - lead(network(each).logits, pair) for each in hidden)
    return Occlusion(margin, vote, top, other, *losses)


def lead(by_class: Tensor, pair: Tensor) -> Tensor:
    """The first class's entry less the second's. `pair` is (batch, 2)."""
    both = by_class.take_along_dim(pair.view(len(pair), *[1] * (by_class.ndim - 2), 2), -1)
    return both[..., 0] - both[..., 1]


def _top_region(
    network: Classifier, images: Tensor, output: Output, pair: Tensor, grid: torch.Size
) -> tuple[Tensor, Tensor]:
    """The head's own region with the largest vote; or else the patches that attend most to the
    spatial concept with the largest vote; or else those with the largest gradient."""
    rows = torch.arange(len(images))
    if regions := network.hooks.regions_of(output):
        masks, votes = regions
        vote, best = lead(votes, pair).where(masks.flatten(2).any(2), -torch.inf).max(1)
        return masks[rows, best], vote
    if isinstance(output, HeadOutput) and "spatial" in output.streams:
        vote, best = lead(output.contributions["spatial"], pair).max(1)
        maps = output.attention["spatial"].mean(1)[rows, :, best].unflatten(1, grid)
    else:
        images = images.clone().requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(lead(network(images).logits, pair).sum(), images)
        maps = F.adaptive_avg_pool2d(gradient.abs().sum(1), (grid[0], grid[1]))
        vote = (gradient * images.detach()).sum(1)  # what each pixel adds, to the first order
    blurred = F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False).flatten(1)
    strongest = blurred.argsort(descending=True).argsort() < max(1, round(SHARE * grid.numel()))
    top = strongest.view_as(maps)
    return top, (vote * _resized(top, vote.shape[1:])).sum((1, 2)) if vote.ndim > 1 else vote


def random_regions(sizes: Tensor, inside: Tensor, random: torch.Generator) -> Tensor:
    """Regions of these sizes, each round a place on the object that is drawn at random."""
    places = torch.cartesian_prod(*map(torch.arange, inside.shape[1:])).float()
    flat = inside.flatten(1)
    centres = torch.multinomial(flat + 1e-6, 1, generator=random)[:, 0]
    distances = torch.cdist(places[centres], places) + len(places) * ~flat
    return (distances.argsort(stable=True).argsort() < sizes[:, None]).view_as(inside)


def _resized(masks: Tensor, size: torch.Size) -> Tensor:
    return F.interpolate(masks[:, None].float(), size, mode="nearest-exact")[:, 0] > 0
