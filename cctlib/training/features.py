"""The on-disk cache of a frozen backbone's tokens."""

import hashlib
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from cctlib.data.base import ImageSet
from cctlib.data.transforms import Preprocessing, Transform
from cctlib.errors import CCTError
from cctlib.files import cache_dir, cache_entries, cache_limit, digest
from cctlib.models.backbones import Tokens
from cctlib.models.classifier import Classifier
from cctlib.progress import bar
from cctlib.spec import BackboneSpec
from cctlib.training.inference import frozen_pass, prepared

CHUNK = 256  # images that one process takes at a time


class FeatureCache:
    """A file for each image, named by its content: float16 tokens, and then their checksum.

    So a killed extraction resumes, and only a new, changed or damaged image is computed again.
    Processes that want the same features share the work.
    """

    def __init__(
        self, model: Classifier, spec: BackboneSpec, preprocessing: Preprocessing, data: ImageSet
    ) -> None:
        self.model = model
        self.spec = spec
        self.data = data
        self.transform = Transform(preprocessing)
        self.sample = next(self.compute([0]))  # for the shapes
        self._files: dict[int, str] = {}  # of the images that are known to be whole

    @property
    def grid(self) -> tuple[int, int]:
        _, rows, columns, _ = self.sample.patches.shape
        return rows, columns

    @cached_property
    def folder(self) -> Path:
        """Name the folder after everything that shapes the tokens.

        Fields of the spec count unless they are listed here, so a new one cannot be forgotten.
        """
        backbone = self.model.backbone
        made_by = {
            # The weights count by their content, and whitening comes after the cache.
            "spec": self.spec.model_dump(exclude={"weights", "whiten"}, exclude_defaults=True),
            "weights": weights_digest(backbone.state_dict()),
            "own_pooling": backbone.own_pooling,
            "preprocessing": repr(self.transform.preprocessing),
            "encoding": self.model.hooks.encoding,
        }
        return cache_dir() / "features" / f"{self.data.name}-{digest(made_by)}"

    def file(self, index: int) -> Path:
        return self.folder / f"{self.data.image_key(index)}.f16"

    def compute(self, ids: Sequence[int]) -> Iterator[Tokens]:
        """Yield the tokens batch by batch. Threads decode ahead of the backbone."""
        device = self.model.centre.device
        for batch in prepared(lambda n: self.transform(self.data.image(n)), ids, device):
            with torch.no_grad(), frozen_pass(device, self.spec.bf16):
                tokens = self.model.eval().tokens(torch.stack(batch).to(device))
            yield tokens.map(lambda part: part.cpu().half())

    def fill(self, ids: Tensor) -> None:
        """Compute whatever is missing of these images."""
        wanted = ids.unique()
        missing = {n for n in wanted.tolist() if not self._holds(n)}
        if not missing:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        # Cut from all that is wanted, so that a process that starts later takes the same locks.
        stretches = (each.tolist() for each in wanted.split(CHUNK))
        chunks = [(chunk, 0) for chunk in stretches if not missing.isdisjoint(chunk)]
        with bar(f"{self.data.name} features", len(missing), "image") as shown:
            for chunk, timeout in chunks:
                try:
                    with FileLock(self.file(chunk[0]).with_suffix(".lock"), timeout):
                        for _ in self._write([n for n in chunk if not self._holds(n)]):
                            shown.update()
                except Timeout:  # another process has it; come back at the end, and wait
                    chunks.append((chunk, -1))
        evict(keep=set(self._files.values()))

    def read(self, ids: Tensor, patches: bool = True) -> Tokens:
        """Read the tokens of images that `fill` has seen. Without `patches`, those are empty."""
        wanted = _in_order(self.sample)
        if not patches:
            wanted.pop()
        sizes = [part.numel() for part in wanted]
        rows = np.empty((len(ids), sum(sizes)), np.float16)
        for row, index in zip(rows, ids.tolist(), strict=True):
            with open(self._files[index], "rb", buffering=0) as file:
                file.readinto(row)
        flat = torch.from_numpy(rows).split(sizes, 1)
        parts = [x.float().view(-1, *like.shape[1:]) for x, like in zip(flat, wanted, strict=True)]
        grid = parts.pop() if patches else parts[0].new_empty(len(ids), 0, 0, sizes[0])
        return Tokens(parts[0], grid, *parts[1:])

    def _holds(self, index: int) -> bool:
        if index in self._files:
            return True
        file = self.file(index)
        content = file.read_bytes() if file.exists() else b""
        is_whole = len(content) > 4 and content[-4:] == _checksum(content[:-4])
        if is_whole:
            os.utime(file)  # it is in use, so it is the last to be evicted
            self._files[index] = str(file)
        return is_whole

    def _write(self, ids: list[int]) -> Iterator[int]:
        waiting = iter(ids)
        for tokens in self.compute(ids):
            rows = torch.cat([part.flatten(1) for part in _in_order(tokens)], 1)
            if not rows.isfinite().all():
                raise CCTError(
                    "The backbone's features are not finite in float16, so they cannot be cached. "
                    "Check its weights."
                )
            for row, index in zip(rows, waiting, strict=False):
                if not self._holds(index):  # a copy of this image may be there, and being read
                    content = row.numpy().tobytes()
                    self.file(index).write_bytes(content + _checksum(content))
                    self._files[index] = str(self.file(index))
                yield index


def _in_order(tokens: Tokens) -> list[Tensor]:
    """List the parts as a file has them. The patches come last, as many heads do not read them."""
    return [part for part in (tokens.summary, tokens.regions, tokens.patches) if part is not None]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def evict(keep: set[str]) -> None:
    """Delete the features that were used longest ago, until the rest fit the limit."""
    files = [(file, file.stat()) for file in cache_entries("features") if file.suffix == ".f16"]
    excess = sum(stat.st_size for _, stat in files) - cache_limit()
    for file, stat in sorted(files, key=lambda pair: pair[1].st_mtime):
        if excess > 0 and str(file) not in keep:
            file.unlink(missing_ok=True)
            excess -= stat.st_size


def weights_digest(state: Mapping[str, Tensor]) -> str:
    sha = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        sha.update(name.encode())
        sha.update(tensor.cpu().contiguous().numpy().tobytes())
    return sha.hexdigest()[:16]
