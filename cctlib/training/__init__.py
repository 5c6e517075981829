"""The training loop, its devices and its feature cache."""

from cctlib.training.batches import Batch, shuffled, steps_per_epoch, workers
from cctlib.training.build import Names, build_head, build_model, shape_of
from cctlib.training.device import choose_device, choose_dtype, describe, matmul_precision
from cctlib.training.evaluate import Meter
from cctlib.training.features import FeatureCache
from cctlib.training.inference import frozen_pass, gains_from_bf16
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctlib.training.objective import Learner, can_compile
from cctlib.training.pretrained import preprocessing_for
