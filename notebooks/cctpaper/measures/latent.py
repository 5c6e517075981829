"""Are unlabelled concepts in use and apart, and do they retrieve and cluster related images?"""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from cctapp.grounded.output import PartsOutput
from cctlib.models import HeadOutput, Output
from cctlib.runs import Measure, Scores
from cctlib.training import Batch, Job

ALIVE = 0.01  # the least share of patches on which a living concept comes first
DUPLICATE = 0.8  # the correlation above which two attention maps are one
KS = (1, 2, 3, 5, 9)  # a class of the smallest test set has nine other images
QUERIES = 20  # classes whose first image has its neighbours kept, for pictures


def health(share: Tensor, correlation: Tensor) -> tuple[Tensor, Tensor]:
    """Flag the dead concepts, and the living ones that duplicate another living one.

    Both members of a pair count as duplicates.
    """
    alive = share >= ALIVE
    twins = (correlation > DUPLICATE) & alive & ~torch.eye(len(share), dtype=torch.bool)
    return ~alive, alive & twins.any(1)


def neighbours(vectors: Tensor, count: int) -> Tensor:
    """Return each row's nearest other rows by cosine, nearest first."""
    units = F.normalize(vectors - vectors.mean(0), dim=1)
    found = []
    for rows in torch.arange(len(units)).split(1024):
        cosines = (units[rows] @ units.T).scatter(1, rows[:, None], -torch.inf)
        found.append(cosines.topk(count).indices)
    return torch.cat(found)


def clustering_nmi(vectors: Tensor, labels: Tensor) -> float:
    """Compute how well the classes agree with as many k-means clusters, in percent."""
    from sklearn.cluster import KMeans  # slow to import, and seldom needed
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import normalized_mutual_info_score

    units = F.normalize(vectors - vectors.mean(0), dim=1).numpy()
    with warnings.catch_warnings():  # too few distinct points is a result, and scores low
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = KMeans(len(labels.unique()), n_init=3, random_state=0).fit_predict(units)
    return 100 * float(normalized_mutual_info_score(labels, clusters))


def purity(ranked: Tensor, labels: Tensor) -> float:
    """Compute the mean share of a row's images that are of its commonest class, in percent."""
    commonest = F.one_hot(labels[ranked]).sum(1).amax(1)
    return 100 * commonest.double().mean().item() / ranked.shape[1]


def part_nmi(slots: Tensor, points: Tensor) -> float:
    """Compute how well the slot under a keypoint says which keypoint it is, in percent.

    `slots` is (images, rows, columns), and `points` (images, keypoints, 2) is x and y from 0 to 1,
    or NaN if hidden.
    """
    from sklearn.metrics import normalized_mutual_info_score  # slow to import

    _, rows, columns = slots.shape
    x, y = points.nan_to_num().unbind(-1)
    under = slots.flatten(1).gather(1, (y * rows).long() * columns + (x * columns).long())
    seen = ~points[..., 0].isnan()
    return 100 * float(normalized_mutual_info_score(seen.nonzero()[:, 1], under[seen]))


class Survey(Measure):
    """Gathers, batch by batch, what a spatial stream does with its concepts.

    An image is described in three ways: by its mean `attention` to each concept, which is what a
    reader sees; by the attended concept `vectors`, which is what the classifier gets; and by the
    backbone's `plain` summary token, which is the baseline.
    """

    @classmethod
    def applies(cls, job: Job, ids: Tensor) -> bool:
        return bool(job.spec.head.latent_concepts) and job.data.name != "folder"

    def __init__(self, job: Job, ids: Tensor) -> None:
        super().__init__(job, ids)
        self._firsts = self._products = self._sums = torch.zeros((), dtype=torch.float64)
        self._views: dict[str, list[Tensor]] = {"attention": [], "vectors": [], "plain": []}
        self._slots: list[Tensor] = []

    def add(self, output: Output, batch: Batch) -> None:
        summary = batch.inputs.summary
        if isinstance(output, HeadOutput):
            stream = output.streams["spatial"]
            passed = stream.gamma if stream.sealed else stream.gamma @ stream.concepts
            self._add(stream.attention, (stream.gamma.mean(1), passed.flatten(1), summary))
        elif isinstance(output, PartsOutput):  # its areas, and its likenesses to the classes
            attention = output.attention["spatial"]
            self._add(attention, (attention.mean((1, 2)), output.audited.gamma[:, 0], summary))
            owners = (output.masks * (output.owners + 1)[..., None, None]).amax(1)
            self._slots.append(owners.to("cpu", torch.uint8))

    def _add(self, attention: Tensor, views: tuple[Tensor, Tensor, Tensor]) -> None:
        maps = attention.mean(1).flatten(0, 1).cpu().double()  # (patches, concepts)
        self._firsts = self._firsts + maps.argmax(1).bincount(minlength=maps.shape[1])
        self._products = self._products + maps.T @ maps
        self._sums = self._sums + maps.sum(0)
        for kept, view in zip(self._views.values(), views, strict=True):
            kept.append(view.to("cpu", copy=True))

    def finish(self, scores: Scores) -> None:
        if not self._views["plain"]:
            return
        labels = self.job.data.labels[self.ids]
        metrics, curves, _, rankings = scores
        if self._slots and self.job.data.located:
            metrics["part_nmi"] = part_nmi(
                torch.cat(self._slots), self.job.batches.points(self.ids)
            )
        patches = self._firsts.sum()
        share = self._firsts / patches
        covariance = self._products - self._sums[:, None] * self._sums / patches
        spread = covariance.diag().clamp(min=1e-30).sqrt()
        dead, duplicate = health(share, covariance / spread / spread[:, None])
        good = ~dead & ~duplicate
        counts = {"dead": dead, "duplicate": duplicate, "alive_distinct": good}
        metrics |= {f"{name}_concepts": float(flags.sum()) for name, flags in counts.items()}
        curves |= {
            "patch_share": dict(enumerate((100 * share).tolist(), 1)),
            "is_duplicate": dict(enumerate(duplicate.double().tolist(), 1)),
        }

        ks = [k for k in KS if k < len(labels)]
        if not ks:
            return
        views = {name: torch.cat(parts) for name, parts in self._views.items()}
        queries = torch.stack([(labels == n).byte().argmax() for n in labels.unique()[:QUERIES]])
        rankings |= {"concept": views["attention"].T.topk(ks[-1]).indices}
        for name, vectors in views.items():
            found = neighbours(vectors, ks[-1])
            right = 100 * (labels[found] == labels[:, None]).double()
            curves[f"precision_by_{name}"] = {k: right[:, :k].mean().item() for k in ks}
            metrics[f"nmi_by_{name}"] = clustering_nmi(vectors, labels)
            rankings[name] = torch.cat([queries[:, None], found[queries]], 1)

        random = torch.Generator().manual_seed(0)
        draws = torch.rand(256, len(labels), generator=random).topk(ks[-1]).indices
        for name, ranked in {"concept": rankings["concept"][~dead], "chance": draws}.items():
            if len(ranked):
                curves[f"purity_by_{name}"] = {k: purity(ranked[:, :k], labels) for k in ks}
