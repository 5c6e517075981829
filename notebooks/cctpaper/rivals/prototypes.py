"""What the prototype methods share: matching, the push, and the fit of the last layer.

Patches and prototypes have length 1, so a squared distance is 2 - 2 x their cosine.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cctlib.errors import InputError
from cctlib.models import Examples
from cctlib.spec import Spec
from cctpaper.rivals.base import Rival

PUSH_EVERY = 10  # epochs, and after the last
FIT_STEPS = 300  # of the last layer
FIT_BATCH = 256


def similarity(cosine: Tensor) -> Tensor:
    """Return ProtoPNet's log((d + 1) / (d + 1e-4)), for the squared distance d."""
    distance = (2 - 2 * cosine.float()).clamp(min=0)
    return ((1 - 1e-4) / (distance + 1e-4)).log1p()


def best_match(patches: Tensor, prototypes: Tensor) -> Tensor:
    """Return each prototype's highest cosine with patches (batch, length, depth)."""
    batch, length, depth = patches.shape
    if 2 * length < depth or torch.compiler.is_exporting():  # `split` would fix the batch size
        return (patches @ prototypes.T).amax(1)
    with torch.no_grad():  # only the best patch has a gradient, so keep no map for the backward
        maps = ((few @ prototypes.T).mT[..., None] for few in patches.split(4))
        best = [F.max_pool2d(each, (length, 1), return_indices=True)[1] for each in maps]
        starts = length * torch.arange(batch).to(best[0])
        rows = torch.cat(best).flatten(1) + starts[:, None]
    return (F.embedding(rows, patches.flatten(0, 1)) * prototypes).sum(-1)


def class_votes(classes: int, per_class: int, others: float) -> Tensor:
    """Return votes (prototypes, classes): 1 for a prototype's own class, and else `others`."""
    return torch.eye(classes).repeat_interleave(per_class, 0) * (1 - others) + others


def nearest_costs(cosines: Tensor, own: Tensor) -> dict[str, Tensor]:
    """Return the distance to the own class's nearest prototype, and minus that to any other."""
    distances = 2 - 2 * cosines.float()
    return {
        "cluster": distances.masked_fill(~own, 4).amin(1).mean(),
        "separation": -distances.masked_fill(own, 4).amin(1).mean(),
    }


class PushedRival(Rival):
    """Its prototypes end as training patches, and its last layer is then fitted alone."""

    votes: Tensor  # (units, classes): fixed, except in `fit_votes`
    fit_rate = 0.01
    sources: Tensor  # (prototypes, 2): the image id and patch that each was pushed to; -1 before

    def __init__(self, spec: Spec, dim: int, classes: int, count: int, parts: int = 1) -> None:
        super().__init__(spec, dim, classes, 0)
        if spec.train.keep != "last":
            raise InputError(f"{spec.model} ends with a push, so set train.keep to 'last'.")
        depth = spec.head.width or dim
        self.add_on = nn.Linear(dim, depth)
        self.directions = nn.Parameter(torch.randn(count, parts, depth) * 0.02)
        self.register_buffer("sources", torch.full((count, 2), -1))

    def prototype_weights(self) -> list[nn.Parameter]:
        return [self.directions, *self.add_on.parameters()]

    @property
    def prototypes(self) -> Tensor:
        """(count, parts x depth), of length 1, with all parts equally long."""
        return F.normalize(self.directions, dim=-1).flatten(1) / self.directions.shape[1] ** 0.5

    def embed(self, patches: Tensor) -> Tensor:
        """Turn patches (batch, rows, columns, dim) into what the prototypes are compared with."""
        return F.normalize(self.add_on(self.dropped(patches)), dim=-1)

    def owners(self) -> Tensor:
        """Flag the prototypes that each class has: (classes, prototypes)."""
        raise NotImplementedError

    def maps(self, summary: Tensor, patches: Tensor) -> Tensor:
        return self.embed(patches) @ self.prototypes.T

    def after_epoch(self, epoch: int, epochs: int, images: Examples) -> None:
        if epoch == epochs or epoch % PUSH_EVERY == 0:
            self.push(images)
            self.fit_votes(images)

    @torch.no_grad()
    def push(self, images: Examples) -> None:
        """Replace each prototype by the nearest training patch of a class that has it."""
        prototypes = self.prototypes
        owners = self.owners()
        owners = owners | ~owners.any(0)  # one that no class has may go to any
        best = torch.full_like(prototypes[:, 0], -2)
        nearest = prototypes.clone()
        for ids, tokens, labels in images():
            embedded = self.embed(tokens.patches).flatten(1, 2)
            length = embedded.shape[1]
            for label in labels.unique():
                own = owners[label].nonzero()[:, 0]
                rows = labels == label
                pool = embedded[rows].flatten(0, 1)
                cosines, places = (prototypes[own] @ pool.T).max(1)
                nearer = cosines > best[own]
                own = own[nearer]
                places = places[nearer]
                best[own] = cosines[nearer]
                nearest[own] = pool[places]
                self.sources[own] = torch.stack([ids[rows][places // length], places % length], 1)
        lengths = self.directions.norm(dim=-1, keepdim=True)  # kept, as they set Adam's pace
        self.directions.copy_(F.normalize(nearest.view_as(self.directions), dim=-1) * lengths)

    def fit_votes(self, images: Examples) -> None:
        """Take the convex step: cross-entropy, and an L1 cost on votes for other classes."""
        with torch.no_grad():
            found = [(self(None, x.patches).evidence.presence, y) for _, x, y in images()]
        presence, labels = map(torch.cat, zip(*found, strict=True))
        votes = self.votes.clone().requires_grad_()
        others = ~self.owners().T
        optimiser = torch.optim.Adam([votes], self.fit_rate, fused=True)
        for step, rows in enumerate(torch.randint(len(labels), (FIT_STEPS, FIT_BATCH))):
            optimiser.param_groups[0]["lr"] = self.fit_rate * (1 - step / FIT_STEPS)
            optimiser.zero_grad()
            loss = F.cross_entropy(presence[rows] @ votes, labels[rows])
            loss = loss + self.weights["l1"] * (votes * others).abs().sum()
            loss.backward()
            optimiser.step()
        self.votes.copy_(votes.detach())
