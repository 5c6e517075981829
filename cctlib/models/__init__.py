"""The head around `method.py`, our additions to it, and backbones. They know nothing of files."""

from cctlib.models.backbones import Backbone, Tokens
from cctlib.models.base import Examples, Head
from cctlib.models.classifier import Classifier
from cctlib.models.evidence import Evidence, PlainOutput, UnitOutput
from cctlib.models.head import ConceptHead
from cctlib.models.losses import concept_loss
from cctlib.models.output import HeadOutput, Output, centred
from cctlib.models.stream import Stream, StreamOutput
