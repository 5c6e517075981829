"""Retouched copies of a folder's photos, in which a mark no longer says anything of the class.

To paint a mark out is not enough, as the patch of paint is a new mark. So each training photo comes
three times: without the mark, with it, and with a patch of paint in another photo's place.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from cctlib.data.base import ImageSet
from cctlib.data.photos import ImageFiles
from cctlib.errors import InputError
from cctlib.own.retouch import mask_of, pasted, wiped
from cctlib.own.suspects import Marked, framed, marked, photos_of, tokens_of
from cctlib.progress import bar
from cctlib.runs.origin import Suspect
from cctlib.training.job import Job

Copy = tuple[int, Path]  # the photo's id, and its own file or a retouched one


class Copies:
    """`job` serves the folder as it is. The retouched photos are written into `scratch`."""

    def __init__(
        self, job: Job, suspects: Sequence[Suspect], classes: Sequence[str], scratch: Path
    ) -> None:
        if suspects and (job.preprocessing.crop or job.preprocessing.central < 1):
            raise InputError("To remove a suspect, train with backbone.stretch, as is the default.")
        assert isinstance(job.data.images, ImageFiles)
        self.job = job
        self.images = job.data.images
        self.scratch = scratch
        self.detectors = [each.detector for each in suspects]
        self.labels = [classes.index(each.class_name) for each in suspects]
        self.marks: list[list[Marked]] = []
        for suspect, label in zip(suspects, self.labels, strict=True):
            self.marks.append([*marked(job, suspect.detector, photos_of(job, label))])
            if not self.marks[-1]:
                raise InputError(
                    f"No training photo here has {suspect.name}. Give the folder that the model "
                    "was trained on; or, if you have cleaned it, train again."
                )

    def _saved(self, index: int, image: Tensor) -> Copy:
        file = self.scratch / f"{hashlib.sha256(image.numpy().tobytes()).hexdigest()}.png"
        to_pil_image(image).save(file, compress_level=1)
        return index, file

    def _own(self, index: int) -> tuple[Tensor, Tensor]:
        """A photo, and its pixels that are any of the marks."""
        image = framed(self.job, index)
        patches = tokens_of(self.job, torch.tensor([index])).patches[0]
        return image, torch.stack([mask_of(x, image, patches) for x in self.detectors]).any(0)

    def _borrowed(self, index: int, kind: int | None = None) -> Iterator[Marked]:
        random = Random(
            self.images.contents[index]
        )  # so that other photos do not change its copies
        while True:
            yield random.choice(random.choice(self.marks) if kind is None else self.marks[kind])

    def for_training(self) -> list[Copy]:
        """First each photo without a mark, then all the others."""
        versions: dict[str, list[Copy]] = defaultdict(list)
        train = self.job.splits.train.tolist()
        with bar("retouching", len(train), "image") as shown:
            for index in train:
                image, mask = self._own(index)
                original = (index, self.images.file(index))
                borrowed = self._borrowed(index)
                if mask.any():
                    image = wiped(image, mask)
                    plain, with_mark = self._saved(index, image), original
                else:
                    plain, with_mark = (
                        original,
                        self._saved(index, pasted(image, *next(borrowed)[1:])),
                    )
                versions["plain"].append(plain)
                versions["marked"].append(with_mark)
                versions["painted"].append(self._saved(index, wiped(image, next(borrowed).mask)))
                shown.update()
        return [copy for each in versions.values() for copy in each]

    def moved(self, ids: Tensor) -> list[Copy]:
        """Each mark is painted out, and pasted on the photos of the other classes."""
        copies = []
        for index in ids.tolist():
            image = wiped(*self._own(index))
            for kind, label in enumerate(self.labels):
                if label != self.job.data.labels[index]:
                    image = pasted(image, *next(self._borrowed(index, kind))[1:])
            copies.append(self._saved(index, image))
        return copies

    def as_they_are(self, ids: Tensor) -> list[Copy]:
        return [(index, self.images.file(index)) for index in ids.tolist()]

    def data(self, source: ImageSet, train: list[Copy], test: list[Copy]) -> ImageSet:
        """`source`, the folder, with these for its training and test photos."""
        copies = train + self.as_they_are(self.job.splits.validation) + test
        ids = [index for index, _ in copies]
        contents = (self.images.contents[index] for index in ids)
        names = (str(file) for _, file in copies)
        files = ImageFiles(self.images.root, names, True, self.images.levels, contents)
        parts = source.parts
        if parts:
            sizes = torch.tensor([(files.size(n), self.images.size(i)) for n, i in enumerate(ids)])
            points = parts.points[ids] * (sizes[:, 0] / sizes[:, 1]).flip(1)[:, None]
            parts = replace(parts, present=parts.present[ids], points=points)
        return replace(
            source,
            images=files,
            labels=source.labels[ids],
            concepts=source.concepts[ids],
            parts=parts,
            train_count=len(copies) - len(test),
        )
