"""Finds, downloads and opens data sets by name."""

import pickle
import zlib
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from torchvision.datasets import MNIST

from cctlib.data import CLASS_LABELS, ImageSet
from cctlib.errors import CCTError, InputError, MissingDataError
from cctlib.files import data_dir
from cctlib.registry import register_dataset
from cctlib.spec import AttributeRule
from cctpaper.datasets import cifar, cub, imagenet, mnist, scenes, wbcatt
from cctpaper.datasets.download import Download, retrieve, unpack, unpack_whole, verify

BY_HAND = {
    "imagenet": "Get it from image-net.org, which needs an account, and put train/ and val/ there",
    "wbcatt": wbcatt.BY_HAND,
}


class Source(NamedTuple):
    read: Callable[..., ImageSet]
    layouts: tuple[tuple[str, ...], ...]  # each a set of files that is enough
    downloads: tuple[Download, ...]
    also_reads: Callable[[list[Path]], Iterable[Path]] = lambda files: ()


SOURCES = {
    "mnist": Source(
        mnist.read,
        mnist.LAYOUTS,
        tuple(Download(name, md5, tuple(MNIST.mirrors)) for name, md5 in MNIST.resources),
    ),
    "cifar100": Source(
        cifar.read,
        cifar.LAYOUTS,
        (
            Download("cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", ()),
            Download(
                "cifar-100-binary.tar.gz",
                "03b5dce01913d631647c71ecec9e9cb8",
                ("https://www.cs.toronto.edu/~kriz/",),
            ),
        ),
    ),
    "cub": Source(
        cub.read,
        cub.LAYOUTS,
        (
            Download(
                "CUB_200_2011.tgz",
                "97eceeb196236b17998738112f37df78",
                ("https://data.caltech.edu/records/65de6-vp158/files/",),
                "?download=1",
            ),
        ),
        cub.also_reads,
    ),
    "imagenet": Source(imagenet.read, imagenet.LAYOUTS, (), imagenet.also_reads),
    "wbcatt": Source(wbcatt.read, wbcatt.LAYOUTS, ()),
}
BUILT_IN = {"digits": cache(mnist.digits), "scenes": cache(scenes.scenes)}


def load(name: str, attributes: AttributeRule | None = None, by_image: bool = False) -> ImageSet:
    """Open a data set. This never downloads. The options are CUB's, as in `DataSpec`."""
    options = (attributes, by_image) if attributes or by_image else ()
    if options and name != "cub":
        raise InputError(f"attributes and by_image are for cub alone. Leave them out for {name}.")
    if name in BUILT_IN:
        return BUILT_IN[name]()
    files = locate(name)
    if not files:
        remedy = BY_HAND.get(name, f"Fetch it with `cctlib data {name}`")
        raise MissingDataError(
            f"{name} is not in {data_dir() / name}. {remedy}, or set CCT_DATA to the folder that "
            "holds it."
        )
    watched = [*files, *SOURCES[name].also_reads(files)]
    stamps = tuple((file, file.stat().st_mtime_ns) for file in watched if file.exists())
    return _read(name, tuple(files), options, stamps)


def locate(name: str) -> list[Path]:
    """Return the files of the first whole layout in the data folder, or in torchvision's."""
    if name not in SOURCES:
        known = ", ".join([*SOURCES, *BUILT_IN])
        raise InputError(f"There is no loader for a data set named {name!r}. Choose from: {known}.")
    root = data_dir()
    for folder in (root / name, root, root / name / "MNIST/raw", root / "MNIST/raw"):
        for layout in SOURCES[name].layouts:
            if all((folder / file).exists() for file in layout):
                return [folder / file for file in layout]
    return []


@lru_cache(maxsize=4)
def _read(
    name: str, files: tuple[Path, ...], options: tuple[object, ...], stamps: object
) -> ImageSet:
    """Read a data set. `stamps` is here to be part of the cache's key."""
    try:
        return SOURCES[name].read([*files], *options)
    except CCTError:
        raise
    except (OSError, EOFError, ValueError, LookupError, zlib.error, pickle.PickleError) as error:
        raise InputError(
            f"The {name} files in {files[0].parent} are damaged ({error}). Move them away, and "
            f"run `cctlib data {name}`."
        ) from error


def fetch(name: str) -> ImageSet:
    """Open a data set, after downloading, verifying and unpacking whatever is missing."""
    if name in BUILT_IN or (name in SOURCES and not SOURCES[name].downloads):
        return load(name)
    folder = data_dir() / name
    files = locate(name)
    if files:
        for download in SOURCES[name].downloads:
            file = files[0].parent / download.name
            if file in files:
                verify(file, download)
        return load(name)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for download in SOURCES[name].downloads:
            file = folder / download.name
            if not file.exists():
                if locate(name) or not download.mirrors:
                    continue
                retrieve(name, download, SOURCES[name].downloads, folder)
            verify(file, download)
            if file.suffix == ".tgz":
                unpack_whole(file)
            elif file.name.endswith(".tar.gz"):
                unpack(file, {each for layout in SOURCES[name].layouts for each in layout})
    return load(name)


def describe(data: ImageSet) -> str:
    """Return a data set's sizes, and all that a reader of results on this copy should know."""
    test = len(data) - data.train_count
    whole = len(data.concept_names)
    spatial = len(data.parts.names) if data.parts else 0
    lines = [
        f"{data.name}: {data.train_count:,} training and {test:,} test images",
        f"{len(data.class_names)} classes, {whole} global and {spatial} spatial concepts",
        f"fingerprint {data.fingerprint}",
        data.caveat,
        CLASS_LABELS if data.concept_labels == "class" else "",
    ]
    return "\n".join(filter(None, lines))


for _name in (*SOURCES, *BUILT_IN):
    register_dataset(_name, lambda spec: load(spec.name, spec.attributes, spec.by_image))
