"""Optional terms on the spatial attention. They are ours: the paper's loss has none of them.

`attention` is (batch, patches, concepts) throughout, averaged over heads.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def location_loss(attention: Tensor, targets: Tensor) -> Tensor:
    """Keep each concept's attention on its marked patches, and off images that lack it.

    The explanation loss leaves unmarked patches free, so a concept may peak on one of them. A
    marked concept costs -log of the share of its attention that is on its patches. An unmarked one
    costs -log(1 - its peak), or the background would be handed to some rare concept. An image's
    sum is divided by its number of marked concepts, and images with none do not count. Nor does
    a concept that is NaN.
    """
    marks = (targets > 0).to(attention.dtype)
    marked = marks.amax(1)
    share = (attention * marks).sum(1) / attention.sum(1).clamp(min=1e-12)
    right = torch.where(marked > 0, share, 1 - attention.amax(1))
    costs = -(right.clamp(min=0) + 1e-8).log() * ~targets[:, 0].isnan()
    by_image = costs.sum(1) / marked.sum(1).clamp(min=1)
    labelled = marked.amax(1)
    return (by_image * labelled).sum() / labelled.sum().clamp(min=1)


def latent_losses(attention: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return consistency and distinctness, after the regularisers of BotCL (Wang et al. 2023).

    A concept's look is the sum of the unit-length patches, weighted by their attention to it.
    Consistency is 1 - the cosine of a patch to its concept's look in the batch's other images.
    Distinctness is the mean squared cosine between the looks of two concepts.
    """
    # Detached, or a backbone in training could satisfy both by changing its features.
    units = F.normalize(patches.detach().to(attention.dtype), dim=-1)
    own = attention.mT @ units  # (batch, concepts, dim)
    look = own.sum(0)
    elsewhere = F.normalize(look - own, dim=-1)
    consistency = 1 - (own * elsewhere).sum() / attention.detach().sum()  # the real patches
    cosines = F.normalize(look, dim=-1) @ F.normalize(look, dim=-1).T
    pairs = max(1, len(look) * (len(look) - 1) // 2)
    return consistency, torch.triu(cosines, 1).square().sum() / pairs


def balance_loss(attention: Tensor) -> Tensor:
    """Measure how far the concepts' shares of the batch's attention are from equal (KL, in nats).

    Consistency alone rewards a concept for taking over its neighbours' patches, so some die.
    """
    share = attention.sum((0, 1)) / attention.detach().sum()
    return (share * (share * len(share) + 1e-8).log()).sum()
