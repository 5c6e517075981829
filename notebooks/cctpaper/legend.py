"""What each model is called, and how it is drawn. Needs no plotting library."""

from typing import Any, NamedTuple


class Look(NamedTuple):
    label: str
    colour: str
    marker: str
    line: Any


# No two models share a colour. Those that most figures compare have Okabe and Ito's, and the
# rivals have Paul Tol's. Markers and dashes say the same again, for print. Legends keep this order.
MODELS = {
    "linear": Look("Linear", "#555555", "X", ":"),
    "ct": Look("CT", "#e69f00", "s", "--"),
    "no-slots": Look("No slots (control)", "#56b4e9", "v", (0, (2, 1))),
    "cct-sa": Look("CCT (SA)", "#0072b2", "o", "-"),
    "cct-isa": Look("CCT (I-SA)", "#009e73", "^", "-."),
    "cct-boqsa": Look("CCT (BO-QSA)", "#cc79a7", "D", (0, (5, 1))),
    "cct-interchange": Look("Interchange CCT (ours)", "#d55e00", "h", (0, (6, 1, 2, 1))),
    "cct-sealed": Look("Sealed CCT (ours)", "#000000", "P", (0, (3, 1, 1, 1, 1, 1))),
    "cct-grounded": Look("Grounded CCT (ours)", "#882255", "*", "-"),
    "protopnet": Look("ProtoPNet", "#cc6677", "o", "-"),
    "protopool": Look("ProtoPool", "#117733", "v", "--"),
    "deformable-protopnet": Look("Deformable ProtoPNet", "#44aa99", "^", "-"),
    "protopformer": Look("ProtoPFormer", "#332288", "P", "-"),
    "pipnet": Look("PIP-Net", "#999933", "X", "-."),
    "botcl": Look("BotCL", "#aa4499", "d", ":"),
    "hierarchical": Look("Hierarchical model", "#666633", "<", "--"),
    "dl2": Look("DL2", "#225555", ">", "-."),
    "multiplexnet": Look("MultiplexNet", "#663333", "*", "-"),
    "wide-resnet": Look("Wide ResNet", "#999999", "P", "-"),
    "cbm": Look("CBM", "#997700", "v", "-"),
    "cem": Look("CEM", "#6699cc", "X", ":"),
}


def look_of(model: str) -> Look:
    """Return any model's look. One that a user registered goes by its name."""
    return MODELS.get(model) or Look(model, "#ee3377", "p", "-")
