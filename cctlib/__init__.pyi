# What editors and type checkers see of the names that __init__.py imports on first use.
from cctapp.estimator import ConceptClassifier as ConceptClassifier
from cctapp.export import export as export
from cctapp.grounded.explanation import GroundedExplanation as GroundedExplanation
from cctapp.images.pixels import read_photo as read_photo
from cctapp.predict import predict as predict
from cctapp.reading.folder import read_folder as read_folder
from cctapp.rename import rename as rename
from cctapp.repair import repair as repair
from cctapp.rules import rules as rules
from cctapp.train import train as train
from cctlib.data import ImageSet as ImageSet
from cctlib.errors import CCTError as CCTError
from cctlib.explain import Explanation as Explanation
from cctlib.explain import agreement as agreement
from cctlib.explain import audit as audit
from cctlib.explain import audit_functions as audit_functions
from cctlib.explain import audit_head as audit_head
from cctlib.explain.measured import MeasuredVotes as MeasuredVotes
from cctlib.explain.measured import measured_votes as measured_votes
from cctlib.models import ConceptHead as ConceptHead
from cctlib.models import Evidence as Evidence
from cctlib.models import Head as Head
from cctlib.models import HeadOutput as HeadOutput
from cctlib.models import concept_loss as concept_loss
from cctlib.registry import Sizes as Sizes
from cctlib.registry import register_dataset as register_dataset
from cctlib.registry import register_head as register_head
from cctlib.registry import register_loss as register_loss
from cctlib.registry import register_recipe as register_recipe
from cctlib.runs import Record as Record
from cctlib.runs import Runner as Runner
from cctlib.runs import load as load
from cctlib.runs import recipe as recipe
from cctlib.runs import results as results
from cctlib.spec import Spec as Spec

__version__: str

_PLUGINS: dict[str, list[str]]
