"""The training loop, its devices and its feature cache."""

from cctlib.training.batches import Batch, steps_per_epoch, workers
from cctlib.training.build import Names, build_head, build_model, shape_of
from cctlib.training.compiling import can_compile
from cctlib.training.device import choose_device, choose_dtype, describe
from cctlib.training.features import FeatureCache
from cctlib.training.inference import frozen_pass, gains_from_bf16
from cctlib.training.job import Job
from cctlib.training.loop import fit
from cctlib.training.pretrained import preprocessing_for
