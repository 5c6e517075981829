"""The on-disk cache of a frozen backbone's tokens."""

import hashlib
import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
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
from cctlib.training.inference import frozen_pass, prepared

CHUNK = 256  # images; the most that a kill can cost


class FeatureCache:
    """Tokens of the images of a data set, as float16 in one memory-mapped file.

    A row is the summary token, then the patches. The file is filled in chunks, and a chunk counts
    only if the checksum beside it matches, so a killed extraction resumes and a damaged chunk is
    computed again. Processes that want the same features share the chunks out between them.
    """

    def __init__(
        self, backbone: Backbone, spec: BackboneSpec, preprocessing: Preprocessing, data: ImageSet
    ) -> None:
        self.backbone = backbone.eval()
        self.data = data
        self.pool = spec.pool
        self.bf16 = spec.bf16
        self.transform = Transform(preprocessing)
        self._key: dict[str, object] = {
            "architecture": [spec.name, spec.options],
            "weights": weights_digest(backbone.state_dict()),
            "preprocessing": preprocessing.key,
            "data": data.pixel_stamp,
        }
        options = {"bf16": spec.bf16, "own_pooling": backbone.own_pooling}
        self._key |= {name: True for name, chosen in options.items() if chosen}
        _, rows, columns, self.dim = next(self.compute(range(1))).patches.shape
        self._whole_grid = (rows, columns)

    @property
    def grid(self) -> tuple[int, int]:
        return (self.pool, self.pool) if self.pool else self._whole_grid

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.data), 1 + math.prod(self.grid), self.dim

    @property
    def folder(self) -> Path:
        name = digest(self._key | {"pool": self.pool})
        return cache_dir() / "features" / f"{self.data.name}-{name}"

    @property
    def file(self) -> Path:
        return self.folder / "tokens.f16"

    @property
    def _row_bytes(self) -> int:
        return 2 * math.prod(self.shape[1:])

    def compute(self, ids: Sequence[int]) -> Iterator[Tokens]:
        """Unpooled, and rounded as the cache rounds them. Threads decode ahead of the backbone."""
        device = next(self.backbone.parameters()).device
        for batch in prepared(lambda n: self.transform(self.data.image(n)), ids, device):
            with torch.no_grad(), frozen_pass(device, self.bf16):
                summary, patches = self.backbone(torch.stack(batch).to(device))
            yield Tokens(summary.cpu().half().float(), patches.cpu().half().float())

    def _tokens(self, start: int) -> Iterator[Tokens]:
        """A chunk's unpooled tokens: from an unpooled cache if it has them, which is the same."""
        ids = range(len(self.data))[start : start + CHUNK]
        whole = copy(self)
        whole.pool = None
        if self.pool and whole._holds(start):
            stored = np.memmap(whole.file, np.float16, "r", shape=whole.shape)
            rows = torch.tensor(stored[ids.start : ids.stop]).float()
            yield Tokens(rows[:, 0], rows[:, 1:].unflatten(1, whole.grid))
        else:
            yield from self.compute(ids)

    def _starts(self, ids: Tensor | None) -> list[int]:
        """The first image of each chunk that holds any of `ids`; None stands for all."""
        ids = torch.arange(len(self.data)) if ids is None else ids
        return ((ids // CHUNK).unique() * CHUNK).tolist()

    def missing(self, ids: Tensor | None = None) -> list[int]:
        """The chunks that are still to be computed, or are damaged."""
        return [start for start in self._starts(ids) if not self._holds(start)]

    def untouched(self, ids: Tensor) -> int:
        """Roughly how many images are still to be computed. This reads no features."""
        return CHUNK * sum(not self._checksum_file(start).exists() for start in self._starts(ids))

    def open(self, ids: Tensor | None = None) -> np.ndarray:
        """Compute what is missing of `ids`, and map the file: (images, 1 + patches, dim)."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.file.open("ab") as file:
            if file.tell() < (length := len(self.data) * self._row_bytes):
                file.truncate(length)  # a hole, which takes no room until it is filled
        if missing := self.missing(ids):
            total = len(self._starts(ids))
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

    def _rows(self, tokens: Tokens) -> Tensor:
        summary, patches = tokens.pooled(self.pool)
        rows = torch.cat([summary[:, None], patches.flatten(1, 2)], 1).half()
        if not rows.isfinite().all():
            raise CCTError(
                "The backbone's features are not finite in float16, so they cannot be cached. "
                "Check its weights."
            )
        return rows

    def _fill(self, start: int, wait: bool) -> None:
        with FileLock(self.folder / f"{start}.lock", timeout=-1 if wait else 0):
            if self._holds(start):
                return
            content = torch.cat([*map(self._rows, self._tokens(start))]).numpy().tobytes()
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
