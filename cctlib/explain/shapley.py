"""Measured votes: what each region of a photo adds to any model's logits.

The regions are the players of a game. A subset of them is worth the logits that the model gives
when it sees only those regions, and a region's vote is its Shapley value in that game.

One pass of a ViT scores a whole partition of the regions, as each subset's tokens attend only to
one another. The values are fitted to a fixed few partitions by least squares, as in KernelSHAP
(Lundberg and Lee 2017). The library `shap` would call the model once for each subset, and could
not be exported.
"""

import inspect

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier
from cctlib.models.regions import ACROSS, PIECES, resized

# A row is a partition, and gives each region the number of its subset.
# Each region alone, beside all the others. These subsets weigh most in a Shapley value, and give
# it exactly if regions interact only in pairs.
ALONE_AND_LEFT_OUT = torch.eye(PIECES + 1, dtype=torch.long)
# Rows, columns and three Latin squares, in which any two windows share a subset exactly once.
# They give the values exactly if the windows' effects add up.
LATIN_SQUARES = torch.tensor(
    [
        [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3],
        [0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3],
        [0, 1, 2, 3, 1, 0, 3, 2, 2, 3, 0, 1, 3, 2, 1, 0],
        [0, 1, 2, 3, 2, 3, 0, 1, 3, 2, 1, 0, 1, 0, 3, 2],
        [0, 1, 2, 3, 3, 2, 1, 0, 1, 0, 3, 2, 2, 3, 0, 1],
    ]
)


class Design:
    """The subsets that are scored, and the matrix that turns their scores into votes."""

    def __init__(self, partitions: Tensor) -> None:
        self.partitions = partitions  # (partitions, regions)
        self.members = F.one_hot(partitions).mT.float()  # (partitions, subsets, regions)
        least_squares = torch.linalg.pinv(self.members.flatten(0, 1))
        self.contrasts = least_squares - least_squares.mean(0)  # (regions, all subsets)


DESIGNS = {PIECES + 1: Design(ALONE_AND_LEFT_OUT), ACROSS**2: Design(LATIN_SQUARES)}


def shapley_votes(
    network: Classifier, images: Tensor, masks: Tensor, logits: Tensor, base: Tensor
) -> Tensor:
    """Measure each region's vote for each class: (batch, regions, classes).

    The votes and the `base` add up to the `logits`. A region with no patch gets no vote.

    Args:
        images: the network's normalised inputs.
        masks: (batch, regions, rows, columns), as `divide` gives them.
            A patch that is in none of them is left out of every subset.
        logits: (batch, classes), of all the regions together.
        base: (classes,), the logits of no region at all.
    """
    design = DESIGNS[masks.shape[1]]
    members = design.members.to(masks.device)
    kept = torch.einsum("psr,brhw->bpshw", members, masks.float()) > 0
    if leaves_tokens_out(network):
        scores = _scores_without_tokens(network, images, kept)
    else:
        scores = _scores_without_pixels(network, images, kept)
    empty = ~kept.flatten(1, 2).flatten(2).any(2, keepdim=True)
    gains = (scores - base).masked_fill(empty, 0)  # (batch, all subsets, classes)

    present = masks.flatten(2).any(2, keepdim=True).float()
    votes = present * (design.contrasts.to(masks.device) @ gains)
    unexplained = (logits - base)[:, None] - votes.sum(1, keepdim=True)
    return votes + F.normalize(present, p=1, dim=1) * unexplained


def leaves_tokens_out(network: Classifier) -> bool:
    """Tell whether a region can be left out by its tokens. If not, its pixels are greyed."""
    takes_mask = "mask" in inspect.signature(network.head.forward).parameters
    reads_all_patches = network.head.needs_patches and not takes_mask
    encodes_otherwise = network.hooks.encoding != "" and not takes_mask
    pooled = network.head.needs_patches and network.pool is not None
    return network.backbone.separable and not (reads_all_patches or encodes_otherwise or pooled)


def _scores_without_tokens(network: Classifier, images: Tensor, kept: Tensor) -> Tensor:
    """Score the subsets, given their patches: (batch, partitions, subsets, rows, columns)."""
    _, partitions, subsets, _, _ = kept.shape
    repeated = network.unzoomed(images)[:, None].expand(-1, partitions, -1, -1, -1)
    summaries, patches, _ = network.backbone.apart(repeated.flatten(0, 1), kept.flatten(0, 1))
    tokens = Tokens(summaries.flatten(0, 1), patches.repeat_interleave(subsets, 0))
    if network.head.needs_patches:
        mask = kept.flatten(0, 2).flatten(1)
        # A head needs some patch to read. The score of an empty subset is not used.
        tokens = tokens._replace(regions=mask | ~mask.any(1, keepdim=True))
    return network(tokens).logits.unflatten(0, (-1, partitions * subsets))


def _scores_without_pixels(network: Classifier, images: Tensor, kept: Tensor) -> Tensor:
    """Score the subsets with all other pixels in the mean colour, which takes a pass for each."""
    greyed = images[:, None] * resized(kept.flatten(1, 2), images.shape[2:])[:, :, None]
    return network(greyed.flatten(0, 1)).logits.unflatten(0, (-1, greyed.shape[1]))


def base_logits(network: Classifier, images: Tensor, tokens: Tokens) -> Tensor:
    """Return the logits of no region: those of the mean training tokens, or of a grey image."""
    if not leaves_tokens_out(network):
        return network(torch.zeros_like(images[:1])).logits[0]
    summary, patch = network.centre
    return network(Tokens(summary[None], patch.expand_as(tokens.patches[:1]))).logits[0]
