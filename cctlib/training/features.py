"""The on-disk cache of a frozen backbone's tokens."""

import hashlib
import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from cctlib.data.base import ImageSet
from cctlib.data.transforms import Preprocessing, Transform
from cctlib.errors import CCTError
from cctlib.files import cache_dir, digest, write_text
from cctlib.models.backbones import Backbone, Tokens
from cctlib.progress import bar
from cctlib.spec import BackboneSpec

CHUNK = 256  # images; the most that a kill can cost


class FeatureCache:
    """Tokens of every image of a data set, as float16 in one memory-mapped file.

    A row is the summary token, then the patches. The file is filled in chunks, and a chunk counts
    only if the checksum beside it matches, so a killed extraction resumes and a damaged chunk is
    computed again. Processes that want the same features share the chunks out between them.
    """

    def __init__(
        self, backbone: Backbone, spec: BackboneSpec, preprocessing: Preprocessing, data: ImageSet
    ) -> None:
        self.backbone, self.data, self.pool = backbone.eval(), data, spec.pool
        self.transform = Transform(preprocessing)
        key = {
            "architecture": [spec.name, spec.options],
            "weights": weights_digest(backbone.state_dict()),
            "preprocessing": asdict(preprocessing),
            "pool": spec.pool,
            "data": data.fingerprint,
        }
        self.folder = cache_dir() / "features" / f"{data.name}-{digest(key)}"
        self.file = self.folder / "tokens.f16"
        _, rows, columns, dim = self.compute(data.images[:1]).patches.shape
        self.grid = (rows, columns)
        self.shape = (len(data), 1 + rows * columns, dim)
        self._row_bytes = 2 * math.prod(self.shape[1:])

    @torch.no_grad()
    def compute(self, images: Tensor) -> Tokens:
        device = next(self.backbone.parameters()).device
        summary, patches = self.backbone(self.transform(images).to(device)).pooled(self.pool)
        return Tokens(summary.cpu(), patches.cpu())

    def missing(self) -> list[int]:
        """The first image of each chunk that is still to be computed."""
        return [start for start in range(0, len(self.data), CHUNK) if not self._holds(start)]

    def open(self) -> np.ndarray:
        """Compute what is missing, and map the file: (images, 1 + patches, dim)."""
        if missing := self.missing():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.file.touch()
            total = math.ceil(len(self.data) / CHUNK)
            with bar(f"{self.data.name} features", total, "chunk", total - len(missing)) as shown:
                busy = []
                for start in missing:
                    try:
                        self._fill(start, wait=False)
                    except Timeout:
                        busy.append(start)
                    shown.update()
                for start in busy:
                    self._fill(start, wait=True)
        return np.memmap(self.file, np.float16, "r", shape=self.shape)

    def _checksum_file(self, start: int) -> Path:
        return self.folder / f"{start}.crc"

    def _holds(self, start: int) -> bool:
        try:
            expected = self._checksum_file(start).read_bytes()
            with self.file.open("rb") as file:
                file.seek(start * self._row_bytes)
                return expected == b"%d" % zlib.crc32(file.read(CHUNK * self._row_bytes))
        except FileNotFoundError:
            return False

    def _fill(self, start: int, wait: bool) -> None:
        with FileLock(self.folder / f"{start}.lock", timeout=-1 if wait else 0):
            if self._holds(start):
                return
            # On a CPU, small batches keep the activations in the processor's cache.
            on_cpu = next(self.backbone.parameters()).is_cpu
            batches = self.data.images[start : start + CHUNK].split(4 if on_cpu else 64)
            rows = torch.cat(
                [
                    torch.cat([summary[:, None], patches.flatten(1, 2)], 1).half()
                    for summary, patches in map(self.compute, batches)
                ]
            )
            if not rows.isfinite().all():
                raise CCTError(
                    "The backbone's features are not finite in float16, so they cannot be cached. "
                    "Check its weights."
                )
            content = rows.numpy().tobytes()
            # A plain write: on a full disk it raises, where a write through the map would crash.
            with self.file.open("rb+") as file:
                file.seek(start * self._row_bytes)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            write_text(self._checksum_file(start), str(zlib.crc32(content)))


def weights_digest(state: Mapping[str, Tensor]) -> str:
    sha = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        sha.update(name.encode())
        sha.update(tensor.cpu().contiguous().numpy().tobytes())
    return sha.hexdigest()[:16]
