"""What each model is called, and how it is drawn. Needs no plotting library."""

from typing import Any, NamedTuple


class Look(NamedTuple):
    label: str
    colour: str
    marker: str
    line: Any


# Okabe and Ito's colours. Markers and dashes say the same again, for print.
MODELS = {
    "linear": Look("Linear", "#555555", "x", ":"),
    "ct": Look("CT", "#e69f00", "s", "--"),
    "cct-sa": Look("CCT (SA)", "#0072b2", "o", "-"),
    "cct-isa": Look("CCT (I-SA)", "#009e73", "^", "-."),
    "cct-boqsa": Look("CCT (BO-QSA)", "#cc79a7", "D", (0, (5, 1))),
    "cct-sealed": Look("Sealed CCT (ours)", "#000000", "P", (0, (3, 1, 1, 1, 1, 1))),
    "cct-grounded": Look("Grounded CCT (ours)", "#882255", "*", "-"),
    "protopnet": Look("ProtoPNet", "#d55e00", "o", "-"),
    "protopool": Look("ProtoPool", "#009e73", "v", "--"),
    "deformable-protopnet": Look("Deformable ProtoPNet", "#56b4e9", "^", "-"),
    "protopformer": Look("ProtoPFormer", "#000000", "P", "-"),
    "pipnet": Look("PIP-Net", "#0072b2", "X", "-."),
    "botcl": Look("BotCL", "#555555", "x", ":"),
    "hierarchical": Look("Hierarchical model", "#555555", "<", "--"),
    "dl2": Look("DL2", "#555555", ">", "-."),
    "multiplexnet": Look("MultiplexNet", "#555555", "*", "-"),
    "wide-resnet": Look("Wide ResNet", "#555555", "+", "-"),
    "cbm": Look("CBM", "#d55e00", "v", "-"),
    "cem": Look("CEM", "#56b4e9", "X", ":"),
}


def look_of(model: str) -> Look:
    """Any model's look: one that a user registered goes by its name."""
    return MODELS.get(model) or Look(model, "#999933", "p", "-")
