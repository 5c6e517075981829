"""Deep, turned and unusual images, alone and in a folder."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pillow_avif  # noqa: F401
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from cctapp.images import decoding
from cctapp.images.pixels import read_photo
from cctlib import read_folder
from cctlib.errors import CCTWarning, InputError

RAMP = np.arange(256).reshape(8, 32)
COLOURS = np.stack([RAMP, RAMP[::-1], 255 - RAMP], -1)


@pytest.fixture(autouse=True)
def small_strips(monkeypatch):
    monkeypatch.setattr(decoding, "STRIP", 100)


def seen(photo):
    return read_photo(photo).permute(1, 2, 0).numpy().astype(int)


def png(file, values):
    """16-bit colour, which Pillow cannot write."""
    height, width, _ = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    head = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + head, b"IDAT" + zlib.compress(rows), b"IEND"]
    packed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))


def tiff(file, values, deflated=False, order="<"):
    height, width, channels = np.atleast_3d(values).shape
    content = values.astype(values.dtype.newbyteorder(order)).tobytes()
    content = zlib.compress(content) if deflated else content
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflated else 1}
    tags |= {262: 2 if channels == 3 else 1, 273: 8, 277: channels, 279: len(content)}
    tags[339] = " uif".index(values.dtype.kind)
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(content))
    file.write_bytes(start + content + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))


DEEP = {
    "8 in 16": RAMP.astype("u2"),
    "12 in 16": (RAMP * 16).astype("u2"),
    "14 in 16": (RAMP * 64 + 63).astype("u2"),
    "16": (RAMP * 257).astype("u2"),
    "signed 16": (RAMP * 8 - 1000).astype("i2"),
    "signed 32": (RAMP * 8000 - 10**6).astype("i4"),
    "floats": (RAMP / 255).astype("f4"),
    "floats to 255": RAMP.astype("f4"),
    "doubles": RAMP / 255,
    "kelvin": (290 + RAMP / 10).astype("f4"),
    "colour": (COLOURS * 16).astype("u2"),
}


@pytest.mark.parametrize("deflated", [False, True])
@pytest.mark.parametrize(
    ("kind", "order"),
    [(k, order) for k in DEEP for order in "<>" if (k, order) != ("doubles", ">")],
)
def test_a_deep_image_keeps_its_greys(tmp_path, kind, order, deflated):
    tiff(tmp_path / "image", DEEP[kind], deflated, order)
    expected = COLOURS if kind == "colour" else RAMP[..., None]
    stretched = kind.startswith(("signed", "kelvin"))
    assert np.abs(seen(tmp_path / "image") - expected).max() <= stretched


@pytest.mark.parametrize("scale", [1, 16, 257])
def test_deep_colour_in_a_png(tmp_path, scale):
    png(tmp_path / "image", COLOURS * scale)
    assert (seen(tmp_path / "image") == COLOURS).all()


@pytest.mark.parametrize(("stray", "shown"), [(np.nan, 0), (np.inf, 255), (65535, 255)])
def test_a_stray_value_does_not_darken_the_rest(stray, shown):
    values = (RAMP * 16).astype("f4")
    values[0, 0] = stray
    assert seen(Image.fromarray(values))[..., 0].flatten().tolist() == [shown, *range(1, 256)]


def test_a_folders_images_share_one_range(tmp_path):
    tops = {"a/0": 500, "a/1": 1000, "a/2": 2000, "b/3": 3000, "b/4": 4000, "b/5": 20}
    for name, top in tops.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        values = (RAMP > 99) * top
        Image.fromarray(values.astype("u2")).save(tmp_path / f"{name}.png")
    data = read_folder(tmp_path)
    brightest = {data.images.file(n).stem: int(data.image(n).max()) for n in range(6)}
    assert brightest == {name[2:]: top // 16 for name, top in tops.items()}
    assert "from 0 (black) to 4096 (white)" in data.describe()
    assert "saved otherwise (1): b/5.png" in data.describe()
    assert replace(data.images, levels={"integers": (0, 8192)}).key(1) != data.images.key(1)
    with pytest.warns(CCTWarning, match="clipped"):
        read_photo(Image.fromarray(DEEP["16"]), data.images.levels)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(tmp_path, orientation, suffix):
    image = Image.fromarray(COLOURS.astype("u1"))
    image.getexif()[274] = orientation
    image.save(file := tmp_path / f"image.{suffix}", exif=image.getexif())
    assert np.array_equal(seen(file), ImageOps.exif_transpose(image))


TAGS = struct.pack("<HHI4s", 274, 3, 1, b"\6") + struct.pack("<HHI4s", 282, 2, 3, b"72")


@pytest.mark.parametrize(
    ("exif", "shape"), [(b"II*\0\x08\0\0\0\2\0" + TAGS + bytes(4), (32, 8)), (b"junk", (8, 32))]
)
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_odd_exif_data(tmp_path, exif, shape, suffix):
    Image.new("RGB", (32, 8)).save(file := tmp_path / f"image.{suffix}", exif=b"Exif\0\0" + exif)
    assert seen(file).shape[:2] == shape


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_a_phones_formats(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    grey = np.kron(RAMP[:, :4], np.ones((8, 8))).astype("u1")
    exif = Image.Exif()
    exif[274] = 6
    file = tmp_path / f"image.{suffix}"
    Image.fromarray(np.rot90(grey)).convert("RGB").save(file, exif=exif.tobytes(), quality=100)
    assert np.abs(seen(file) - grey[..., None]).max() <= 2
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(InputError, match=f"image.{suffix}"):
        seen(file)


def test_pages_get_a_notice_and_palettes_tell_images_apart(tmp_path):
    sign = Image.fromarray((RAMP > 99).astype("u1")).convert("P")
    for n in range(6):
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        sign.putpalette([0, 0, 0, 40 * n, 0, 0])
        sign.save(tmp_path / "ab"[n % 2] / f"{n}.png")
    file = tmp_path / "a/stack.tif"
    Image.new("L", (9, 9), 7).save(file, save_all=True, append_images=[Image.new("L", (9, 9))])
    data = read_folder(tmp_path)
    assert len(data) == 7
    assert "first page or frame is used of (1): a/stack.tif" in data.describe()
    with pytest.warns(CCTWarning, match="Only the first"):
        assert (seen(file) == 7).all()


def test_a_colour_profile_is_applied(tmp_path):
    """The profile says that the stored red is what sRGB calls blue."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tmp!").replace(b"bXYZ", b"rXYZ").replace(b"tmp!", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.png", icc_profile=profile)
    assert np.abs(seen(tmp_path / "a.png")[0, 0] - [0, 0, 255]).max() <= 2


def test_a_deep_tiff_whose_zero_is_white_and_deep_images_in_memory(tmp_path):
    tiff(file := tmp_path / "a.tif", 65535 - DEEP["16"])
    file.write_bytes(
        file.read_bytes().replace(*(struct.pack("<HHII", 262, 4, 1, x) for x in (1, 0)))
    )
    assert (seen(file) == RAMP[..., None]).all()
    png(file := tmp_path / "b.png", COLOURS * 16)
    with Image.open(file) as image:
        image.load()
        assert (seen(image) == COLOURS).all()
    assert (seen(Image.fromarray(DEEP["12 in 16"])) == seen(DEEP["12 in 16"])).all()
    assert (seen(DEEP["12 in 16"]) == RAMP[..., None]).all()
