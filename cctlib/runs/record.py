"""The record that a run leaves: one JSON file."""

import base64
import json
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cctlib.errors import InputError
from cctlib.files import write_text
from cctlib.spec import Spec, Strict

FORMAT = 1


class DataFacts(Strict):
    fingerprint: str
    caveat: str
    train: int
    validation: int
    test: int
    classes: int
    global_concepts: int
    spatial_concepts: int
    concept_labels: Literal["image", "class", "none"] = "image"


class Record(Strict):
    format: int = FORMAT
    spec: Spec
    metrics: dict[str, float]  # of the best epoch's weights, on the split `spec.evaluate`
    curves: dict[str, dict[int, float]]
    history: list[dict[str, float]]
    best_epoch: int
    diverged: bool
    data: DataFacts
    parameters: dict[str, int]
    weights: str  # digest of the trained weights, which ties a saved model to this record
    versions: dict[str, str]
    commit: str | None
    code: str = ""  # a digest of the source of a registered head or loss term
    device: str
    threads: int
    processes: int = 1  # that trained it together
    precision: str
    seconds: float
    per_image: dict[str, str]  # see `pack`
    rankings: dict[str, list[str]] = {}  # packed rows; latent concepts only

    @property
    def all_metrics(self) -> dict[str, float]:
        return with_points(self.metrics, self.curves)

    def answers(self, name: str) -> np.ndarray:
        """Return a number for each evaluated image, in order.

        `name` is `prediction`, `top_concept`, `class_right` or `concept_right`.
        """
        return _unpack(self.per_image[name]).astype(bool if name.endswith("_right") else int)

    def ranking(self, name: str) -> list[list[int]]:
        """Return rows of positions among the evaluated images.

        Under `concept`, a row has the images that attend most to that concept. Under `attention`,
        `vectors` and `plain`, it has a query, then its nearest images by that measure.
        """
        return [_unpack(row).tolist() for row in self.rankings[name]]

    def save(self, file: str | Path) -> None:
        write_text(Path(file), self.model_dump_json(indent=1) + "\n")

    @classmethod
    def open(cls, file: str | Path) -> "Record":
        return cls.parse(read_json(Path(file), FORMAT), f"the record {file}")


def with_points(metrics: dict[str, float], curves: dict[str, dict[int, float]]) -> dict[str, float]:
    """Add to the metrics those points of the audit's curves that tables show."""
    top = curves.get("top_k", {})
    points = {f"top_{count}_accuracy": top[count] for count in (1, 10) if count in top}
    given = curves.get("given_random")
    if given:
        points["given_accuracy"] = given[max(given)]
    return metrics | points


def read_json(file: Path, newest: int) -> Any:
    try:
        return read_versioned(file.read_bytes(), newest, file)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"The record {file} is damaged ({error}). Restore it from git, or delete it to make "
            "it again."
        ) from error


def pack(values: np.ndarray) -> str:
    """Encode as little-endian 16-bit numbers, deflated, in base 64."""
    return base64.b64encode(zlib.compress(values.astype("<u2").tobytes(), 9)).decode()


def _unpack(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u2")


def read_versioned(text: str | bytes, newest: int, file: Path) -> Any:
    """Parse a record's or a saved model's JSON, unless a later release wrote it."""
    content = json.loads(text)
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{file} has format {version}, and this cctlib reads up to {newest}. Upgrade cctlib."
        )
    return content
