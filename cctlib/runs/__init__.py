"""Recipes, the runner, records and saved models."""

from cctlib.runs.frame import COLUMNS, results
from cctlib.runs.loading import load
from cctlib.runs.measure import COMMIT, versions
from cctlib.runs.recipes import Task, recipe
from cctlib.runs.record import Record, read_json
from cctlib.runs.runner import Runner
from cctlib.runs.scoring.base import Measure, Scores, percent
from cctlib.runs.scoring.votes import votes_of
from cctlib.runs.trained import TrainedModel
