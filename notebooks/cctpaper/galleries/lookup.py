"""Finds the images that a picture shows, in whatever copy of the data the user has."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from cctlib.data import ImageSet, data_for, split
from cctlib.data.base import content_digest
from cctlib.errors import MissingDataError
from cctlib.runs import Record
from cctpaper.galleries.examples import Case


class Found(NamedTuple):
    data: ImageSet
    ids: dict[int, int]  # position in the record's evaluated split -> id in `data`
    manifest: str  # to be saved with the picture; empty if `data` is not the record's copy


def image_digest(data: ImageSet, index: int) -> str:
    """Name an image in a way that holds in a copy whose rows are in another order."""
    if isinstance(data.images, Tensor):
        return content_digest(data.images[index])
    return Path(data.images.name(index)).stem


def find(record: Record, cases: Sequence[Case], manifests: Sequence[Path]) -> Found:
    """Look images up by position in the record's own copy, and by pixels or name in any other."""
    spec = record.spec
    data = data_for(spec.data)
    evaluated = getattr(split(data, spec.data), spec.evaluate).tolist()
    positions = [position for case in cases for position in case.shown]
    if data.fingerprint == record.data.fingerprint:
        digests = {position: image_digest(data, evaluated[position]) for position in positions}
        manifest = json.dumps({"fingerprint": data.fingerprint, "images": digests}, indent=1)
        ids = {position: evaluated[position] for position in positions}
        return Found(data, ids, manifest + "\n")

    by_digest = {image_digest(data, index): index for index in evaluated}
    for file in manifests:
        try:
            saved = json.loads(file.read_bytes())
            if saved["fingerprint"] == record.data.fingerprint:
                ids = {at: by_digest[saved["images"][str(at)]] for at in positions}
                return Found(data, ids, "")
        except (FileNotFoundError, KeyError, ValueError):
            continue
    raise MissingDataError(
        f"The chosen images cannot be found in your copy of {data.name}. FRESH=1 retrains on "
        "your copy and chooses again."
    )
