"""Measures that only this paper's tables need. Importing a `Measure` has it taken of each run."""

from cctpaper.measures.constraint import Constraint
from cctpaper.measures.latent import Survey
