"""The record that a benchmark leaves: one JSON file."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from cctlib.files import write_text
from cctlib.runs import Runner, read_json
from cctlib.spec import Strict

FORMAT = 1
Row = dict[str, Any]  # a timed row has "seconds": each contestant's time in every round


class Benchmark(Strict):
    format: int = FORMAT
    commit: str | None
    device: str
    threads: int
    versions: dict[str, str] = {}
    rows: list[Row]

    @property
    def hardware(self) -> str:
        name = self.device.partition(" ")[2]
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{name}, {threads}"

    def row(self, **wanted: object) -> Row | None:
        return next((row for row in self.rows if wanted.items() <= row.items()), None)

    def save(self, file: Path) -> None:
        write_text(file, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def open(cls, file: Path) -> Self:
        return cls.parse(read_json(file, FORMAT), f"the benchmark {file}")


def find_benchmark(runner: Runner, name: str) -> Benchmark | None:
    """Return a benchmark's record, if there is one. This never measures."""
    files = (folder / "benchmarks" / f"{name}.json" for folder in runner.folders)
    return next((Benchmark.open(file) for file in files if file.exists()), None)


def ratios(row: Row, slower: str, faster: str) -> list[float]:
    """Divide one contestant's time by another's, round by round."""
    return np.divide(row["seconds"][slower], row["seconds"][faster]).tolist()
