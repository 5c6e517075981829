"""The rivals, by the names that specs use."""

from cctlib.models.registry import register_head
from cctlib.rivals.base import Rival
from cctlib.rivals.botcl import BotCL
from cctlib.rivals.cbm import ConceptBottleneck
from cctlib.rivals.cem import ConceptEmbeddings
from cctlib.rivals.deformable import DeformableProtoPNet
from cctlib.rivals.dl2 import DL2
from cctlib.rivals.hierarchical import Hierarchical
from cctlib.rivals.multiplexnet import MultiplexNet
from cctlib.rivals.pipnet import PIPNet
from cctlib.rivals.protopformer import ProtoPFormer
from cctlib.rivals.protopnet import ProtoPNet
from cctlib.rivals.protopool import ProtoPool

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
    register_head(_name, _rival.build, concepts="global" if _rival.needs_concepts else "none")
