"""The paper's backbones that timm lacks. They have no pretrained weights."""

from cctlib.registry import BACKBONES
from cctpaper.backbones.compact import CompactTransformer
from cctpaper.backbones.wide_resnet import WideResNet

BACKBONES.update({"compact": CompactTransformer, "wide-resnet": WideResNet})
