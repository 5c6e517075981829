"""What `cctlib.train` and `cctlib.repair` return."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cctapp.dataset import Folder
from cctapp.origin import Origin, Suspect
from cctapp.report.summary import summary
from cctapp.tables import Table
from cctlib.runs import Record, TrainedModel


@dataclass(frozen=True, repr=False)
class Trained:
    """A trained model with its scores and files. It shows itself as the verdict and its tables."""

    model: TrainedModel
    record: Record
    probe: Record  # logistic regression on the same features
    data: Folder
    file: Path
    report: Path
    changes: Table | None = None  # of a repair: before and after
    folds: pd.DataFrame | None = None  # a row for each photo, if `folds` were asked for

    @property
    def suspects(self) -> list[Suspect]:
        """The suspects that have not been removed, strongest first."""
        return [each for each in Origin.of(self.model).suspects if not each.removed]

    def __repr__(self) -> str:
        return "\n\n".join(part.plain() for part in summary(self))

    def _repr_markdown_(self) -> str:
        return "\n\n".join(part._repr_markdown_() for part in summary(self))
