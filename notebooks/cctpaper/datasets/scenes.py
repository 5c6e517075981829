"""Drawn toy birds, whose parts and attributes are known exactly.

The colours of the head and the wing make the class. The tail's colour splits each class into two
kinds, which are the global concepts. Each colour of each part is a spatial concept.
"""

import itertools
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from cctlib.data import ImageSet, Parts
from cctlib.files import atomic, save

SIZE, COUNT, TRAIN_COUNT = 64, 720, 540
MARGIN = 9  # pixels from the outermost parts to the box
COLOURS = {
    "head": {"red": "#d55e00", "blue": "#0072b2", "yellow": "#f0e442"},
    "wing": {"green": "#009e73", "pink": "#cc79a7"},
    "tail": {"white": "#ffffff", "black": "#000000"},
}


def scenes() -> ImageSet:
    random = np.random.RandomState(0)  # NumPy keeps this generator's stream fixed
    kinds = list(itertools.product(*COLOURS.values()))
    attributes = [(part, colour) for part, colours in COLOURS.items() for colour in colours]
    kind_of = np.arange(COUNT) % len(kinds)
    images, points = zip(*(_draw(kinds[kind], random) for kind in kind_of), strict=True)
    has = torch.tensor([[colour in kind for _, colour in attributes] for kind in kinds])
    describes = torch.tensor([[part == other for other in COLOURS] for part, _ in attributes])
    located = torch.from_numpy(np.stack(points)).float()
    return ImageSet(
        "scenes",
        images=torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous(),
        labels=torch.from_numpy(kind_of // 2).long(),
        train_count=TRAIN_COUNT,
        class_names=tuple(f"{head}-{wing}" for head, wing, _ in kinds[::2]),
        concept_names=tuple("-".join(kind) for kind in kinds),
        concepts=torch.eye(len(kinds))[torch.tensor(kind_of).long()],
        parts=Parts(
            names=tuple(f"{colour} {part}" for part, colour in attributes),
            present=has[kind_of].float(),
            describes=describes.float(),
            points=located,
            part_names=tuple(COLOURS),
        ),
        boxes=torch.cat([located.amin(1) - MARGIN, located.amax(1) + MARGIN], 1)
        .long()
        .clamp(min=0),
    )


def write_example(folder: Path, count: int = 180) -> tuple[Path, Path]:
    """Write some of the birds as a user would have them: images, and a CSV of concepts."""
    data, lines = scenes(), ["image,concept,x,y"]
    assert data.parts
    for index in range(count):
        name = f"{data.class_names[data.labels[index]]}/{index:03}.png"
        if not (folder / "images" / name).exists():
            with atomic(folder / "images" / name) as scratch:
                Image.fromarray(data.image(index).permute(1, 2, 0).numpy()).save(scratch, "png")
        present = data.parts.present[index].nonzero()[:, 0].tolist()
        for concept, (x, y) in zip(present, data.points(index).tolist(), strict=True):
            lines.append(f"{name},{data.parts.names[concept]},{x:g},{y:g}")
    save(folder / "concepts.csv", ("\n".join(lines) + "\n").encode())
    return folder / "images", folder / "concepts.csv"


def _draw(kind: tuple[str, ...], random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """Draw one bird, and return it with the centres (x, y) of its head, wing and tail."""
    ground = random.randint(130, 170) + random.randint(-12, 13, (SIZE, SIZE, 3))
    image = Image.fromarray(ground.astype(np.uint8))
    pen = ImageDraw.Draw(image)
    x, y = random.randint(25, SIZE - 25), random.randint(20, SIZE - 16)
    facing = random.choice([-1, 1])
    points = np.array([[x + 15 * facing, y - 11], [x, y], [x - 18 * facing, y + 3]])
    pen.ellipse([x - 16, y - 10, x + 16, y + 10], "#5a4632")
    for (part, colours), colour, (px, py) in zip(COLOURS.items(), kind, points, strict=True):
        shape = pen.rectangle if part == "tail" else pen.ellipse
        wide, high = {"head": (7, 7), "wing": (9, 6), "tail": (6, 4)}[part]
        shape([px - wide, py - high, px + wide, py + high], colours[colour])
    return np.asarray(image), points
