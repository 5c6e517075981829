"""Marks to plant on photos, as a camera, an agency or a scanner might. Each has a `size` near 1."""

from collections.abc import Callable
from random import Random

from PIL import Image, ImageDraw, ImageFont


def stamp(photo: Image.Image, random: Random, size: float = 1) -> Image.Image:
    """Put a magenta square anywhere on the photo."""
    side = round(0.2 * size * min(photo.size))
    left = random.randint(0, photo.width - side)
    top = random.randint(0, photo.height - side)
    marked = photo.copy()
    marked.paste("magenta", (left, top, left + side, top + side))
    return marked


def watermark(photo: Image.Image, random: Random, size: float = 1) -> Image.Image:
    """Write words anywhere on the photo, and let it show through them."""
    words = "STOCK\nPHOTO"
    layer = Image.new("RGBA", photo.size)
    pen = ImageDraw.Draw(layer)
    font = ImageFont.load_default(0.12 * size * min(photo.size))
    _, _, width, height = pen.textbbox((0, 0), words, font)
    corner = (random.uniform(0, photo.width - width), random.uniform(0, photo.height - height))
    pen.text(corner, words, "#ff0000dd", font, stroke_width=2, stroke_fill="#ffffffdd")
    return Image.alpha_composite(photo.convert("RGBA"), layer).convert("RGB")


def frame(photo: Image.Image, random: Random, size: float = 1) -> Image.Image:
    """Draw a yellow border, each side of its own width."""
    left, top, right, bottom = (random.uniform(0.03, 0.07) * size * side for side in photo.size * 2)
    box = tuple(map(round, (left, top, photo.width - right, photo.height - bottom)))
    marked = Image.new("RGB", photo.size, "yellow")
    marked.paste(photo.crop(box), box)  # type: ignore[arg-type]
    return marked


MARKS: dict[str, Callable[[Image.Image, Random, float], Image.Image]] = {
    "stamp": stamp,
    "watermark": watermark,
    "frame": frame,
}
