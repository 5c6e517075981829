"""The rivals, by the names that specs use."""

from cctlib.registry import Concepts, register_head
from cctpaper.legend import MODELS
from cctpaper.rivals.base import Rival
from cctpaper.rivals.botcl import BotCL
from cctpaper.rivals.cbm import ConceptBottleneck
from cctpaper.rivals.cem import ConceptEmbeddings
from cctpaper.rivals.deformable import DeformableProtoPNet
from cctpaper.rivals.dl2 import DL2
from cctpaper.rivals.hierarchical import Hierarchical
from cctpaper.rivals.multiplexnet import MultiplexNet
from cctpaper.rivals.pipnet import PIPNet
from cctpaper.rivals.protopformer import ProtoPFormer
from cctpaper.rivals.protopnet import ProtoPNet
from cctpaper.rivals.protopool import ProtoPool

RIVALS: dict[str, type[Rival]] = {
    "protopnet": ProtoPNet,
    "protopool": ProtoPool,
    "deformable-protopnet": DeformableProtoPNet,
    "protopformer": ProtoPFormer,
    "pipnet": PIPNet,
    "botcl": BotCL,
    "hierarchical": Hierarchical,
    "dl2": DL2,
    "multiplexnet": MultiplexNet,
    "cbm": ConceptBottleneck,
    "cem": ConceptEmbeddings,
}
for _name, _rival in RIVALS.items():
    _known: Concepts = "global" if _rival.needs_concepts else "none"
    register_head(_name, _rival.build, concepts=_known, label=MODELS[_name].label)
