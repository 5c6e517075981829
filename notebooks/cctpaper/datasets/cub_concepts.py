"""Which of CUB's 312 attributes are concepts, and which parts of the bird each describes."""

import numpy as np

from cctlib.errors import InputError
from cctlib.spec import AttributeRule

# fmt: off
PAPER_IDS = (  # as in attributes.txt, from 1
    2, 5, 7, 8, 11, 15, 16, 21, 22, 24, 25, 26, 30, 31, 36, 37, 39, 41, 45, 46, 51, 52, 54, 55, 57,
    58, 60, 64, 70, 71, 73, 76, 81, 91, 92, 102, 105, 107, 111, 112, 117, 118, 120, 126, 127, 132,
    133, 135, 146, 150, 152, 153, 154, 158, 159, 164, 165, 166, 169, 173, 179, 180, 183, 184, 188,
    189, 194, 195, 197, 203, 204, 209, 210, 212, 219, 221, 222, 226, 228, 236, 237, 239, 241, 244,
    245, 249, 250, 254, 255, 260, 261, 263, 269, 275, 278, 284, 290, 293, 294, 295, 299, 300, 305,
    306, 307, 309, 311, 312,
)
# fmt: on
CLASS_SHARE = 45  # percent of a class's images, from which the class table counts as "has it"
GLOBAL_GROUPS = ("size", "shape", "primary color")
PARTS = {
    "bill": ("beak",),
    "wing": ("left wing", "right wing"),
    "upperparts": ("back", "nape"),
    "underparts": ("belly", "breast", "throat"),
    "upper tail": ("tail",),
    "under tail": ("tail",),
    "head": ("crown",),
    "eye": ("left eye", "right eye"),
    "leg": ("left leg", "right leg"),
}  # any other group describes the part of its own name


def readable(attribute: str) -> str:
    """Turn `has_wing_color::buff` into `wing color: buff`."""
    return attribute.removeprefix("has_").replace("_", " ").replace("::", ": ")


def parts_of(name: str) -> tuple[str, ...]:
    """Return the parts that a readable attribute describes, or none if it is global."""
    group = name.partition(":")[0]
    if group in GLOBAL_GROUPS:
        return ()
    body = group.rpartition(" ")[0]
    return PARTS.get(body, (body,))


def choose(shares: np.ndarray, rule: AttributeRule | None) -> np.ndarray:
    """Return the concepts' columns in `shares`, which is (classes, attributes) in percent."""
    if rule is None:
        return np.array(PAPER_IDS) - 1
    (kept,) = np.nonzero((shares >= rule.share).sum(0) >= rule.classes)
    if not len(kept):
        raise InputError(
            f"No attribute is on {rule.share:g}% of the images of {rule.classes} classes. "
            "Lower the rule's share or its number of classes."
        )
    return kept
