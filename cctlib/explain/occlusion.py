"""The audit in pixels: hide what an explanation points to, and run the backbone again."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier, Output
from cctlib.models.grounded_output import GroundedOutput
from cctlib.models.output import HeadOutput
from cctlib.models.regions import foreground

SHARE = 1 / 16  # of the patches, for a model that draws no regions of its own
AT_ONCE = 8  # images


def lead(by_class: Tensor, pair: Tensor) -> Tensor:
    """The first class's entry less the second's. `pair` is (batch, 2)."""
    both = by_class.take_along_dim(pair.view(len(pair), *[1] * (by_class.ndim - 2), 2), -1)
    return both[..., 0] - both[..., 1]


def by_region(output: GroundedOutput, pair: Tensor) -> tuple[Tensor, Tensor]:
    """The region whose concepts vote most for the margin (batch, patches), and their vote."""
    regions = F.one_hot(output.regions.argmax(-1), output.regions.shape[-1]).float()
    votes = (lead(output.votes, pair)[:, None] @ output.places @ regions)[:, 0]
    vote, best = votes.where(regions.any(1), -torch.inf).max(1)
    return output.regions.argmax(-1) == best[:, None], vote


def by_attention(output: HeadOutput, pair: Tensor) -> tuple[Tensor, Tensor]:
    """The map of the spatial concept with the largest vote, and that vote."""
    vote, best = lead(output.contributions["spatial"], pair).max(1)
    return output.attention["spatial"].mean(1)[range(len(best)), :, best], vote


def by_gradient(network: Classifier, images: Tensor, pair: Tensor, grid: torch.Size) -> Tensor:
    """How fast the margin changes with each patch's pixels."""
    images = images.clone().requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(lead(network(images).logits, pair).sum(), images)
    return F.adaptive_avg_pool2d(gradient.abs().sum(1), tuple(grid)).flatten(1)  # type: ignore[arg-type]


def strongest_patches(maps: Tensor, grid: torch.Size) -> Tensor:
    blurred = F.avg_pool2d(maps.unflatten(1, grid), 3, 1, 1, count_include_pad=False).flatten(1)
    return blurred.argsort(descending=True).argsort() < max(1, round(SHARE * grid.numel()))


def random_regions(sizes: Tensor, inside: Tensor, grid: torch.Size) -> Tensor:
    """So many of the object's patches as lie nearest to one of them, drawn at random."""
    places = torch.cartesian_prod(*map(torch.arange, grid)).float()
    random = torch.Generator().manual_seed(0)
    centres = torch.multinomial(inside + 1e-6, 1, generator=random)[:, 0]
    distances = torch.cdist(places[centres], places) + grid.numel() * ~inside
    return distances.argsort(stable=True).argsort() < sizes[:, None]


def _pointed(
    network: Classifier, images: Tensor, output: Output, pair: Tensor, grid: torch.Size
) -> tuple[Tensor, Tensor]:
    if isinstance(output, GroundedOutput):
        return by_region(output, pair)
    if isinstance(output, HeadOutput) and "spatial" in output.streams:
        maps, vote = by_attention(output, pair)
    else:
        maps = by_gradient(network, images, pair, grid)
        vote = torch.full((len(images),), torch.nan)
    return strongest_patches(maps, grid), vote


@torch.no_grad()
def occlusion(network: Classifier, images: Iterable[Tensor]) -> dict[str, float]:
    """The margin is the answer's logit less the runner-up's. `images` are normalised inputs."""
    batches = torch.stack([*images]).to(network.centre.device).split(AT_ONCE)
    found = []
    for batch in batches:
        tokens = network.eval().tokens(batch)
        output = network(tokens)
        pair = output.logits.topk(2).indices
        patches = _in_context(network, tokens)
        grid = patches.shape[1:3]
        top, vote = _pointed(network, batch, output, pair, grid)
        found.append([x.cpu() for x in (pair, lead(output.logits, pair), top, vote, patches)])
    pairs, margin, top, vote, patches = map(torch.cat, zip(*found, strict=True))

    def loss(hidden: Tensor) -> Tensor:
        masks = F.interpolate(hidden.unflatten(1, grid)[:, None].float(), batches[0].shape[-2:])
        each = zip(batches, masks.split(AT_ONCE), strict=True)
        logits = [network(batch * (1 - mask.to(batch))).logits.cpu() for batch, mask in each]
        return margin - lead(torch.cat(logits), pairs)

    top_loss = loss(top)
    random_loss = loss(random_regions(top.sum(1), foreground(patches), grid))
    metrics = {
        "hidden_area": top.float().mean(),
        "top_region_loss": top_loss.mean() / margin.mean(),
        "random_region_loss": random_loss.mean() / margin.mean(),
        "top_region_wins": (top_loss > random_loss).float().mean(),
        "top_region_vote": vote.mean() / margin.mean(),
        "vote_correlation": torch.corrcoef(torch.stack([vote, top_loss]))[0, 1],
    }
    return {name: 100 * value.item() for name, value in metrics.items() if value.isfinite()}


def _in_context(network: Classifier, tokens: Tokens) -> Tensor:
    isolated = getattr(network.head, "isolate", False)
    return tokens.patches.chunk(2, 1)[0] if isolated else tokens.patches
