"""Finds, downloads and opens data sets by name."""

import pickle
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import pooch
from filelock import FileLock
from torchvision.datasets import MNIST

from cctlib.data import cifar, cub, imagenet, mnist, scenes
from cctlib.data.base import ImageSet
from cctlib.errors import CCTError, InputError, MissingDataError
from cctlib.files import data_dir, file_digest, write_bytes
from cctlib.progress import bar, say
from cctlib.spec import AttributeRule, DataSpec

BY_HAND = "Get it from image-net.org, which needs an account, and put train/ and val/ there"


class Download(NamedTuple):
    name: str
    md5: str
    mirrors: tuple[str, ...]  # the address less the name; none for a file we only accept


class Source(NamedTuple):
    read: Callable[[list[Path]], ImageSet]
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
            ),
        ),
        cub.also_reads,
    ),
    "imagenet": Source(imagenet.read, imagenet.LAYOUTS, (), imagenet.also_reads),
}
BUILT_IN = {"digits": cache(mnist.digits), "scenes": cache(scenes.scenes)}


def load(name: str, attributes: AttributeRule | None = None) -> ImageSet:
    """Open a data set. This never downloads. `attributes` chooses CUB's concepts by a rule."""
    if attributes and name != "cub":
        raise InputError(f"The attribute rule is for cub alone. Leave it out for {name}.")
    if name in BUILT_IN:
        return BUILT_IN[name]()
    if not (files := locate(name)):
        remedy = f"Fetch it with `cctlib data {name}`" if SOURCES[name].downloads else BY_HAND
        raise MissingDataError(
            f"{name} is not in {data_dir() / name}. {remedy}, or set CCT_DATA to the folder that "
            "holds it."
        )
    watched = [*files, *SOURCES[name].also_reads(files)]
    stamps = tuple((file, file.stat().st_mtime_ns) for file in watched if file.exists())
    return _read(name, tuple(files), attributes, stamps)


def for_spec(spec: DataSpec, data: ImageSet | None = None) -> ImageSet:
    """The data as a run sees it. `data` stands in for the named set."""
    data = load(spec.name, spec.attributes) if data is None else data
    return data.cropped if spec.crop_to_box else data


def locate(name: str) -> list[Path]:
    """The files of the first whole layout in the data folder, torchvision's places included."""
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
    name: str, files: tuple[Path, ...], attributes: AttributeRule | None, stamps: object
) -> ImageSet:
    """`stamps` is here to be part of the cache's key."""
    try:
        return cub.read([*files], attributes) if attributes else SOURCES[name].read([*files])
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
    if files := locate(name):
        for download in SOURCES[name].downloads:
            if (file := files[0].parent / download.name) in files:
                _verify(file, download)
        return load(name)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for download in SOURCES[name].downloads:
            file = folder / download.name
            if not file.exists():
                if locate(name) or not download.mirrors:
                    continue
                _download(name, download, folder)
            _verify(file, download)
            if file.suffix == ".tgz":
                _unpack_whole(file)
            elif file.name.endswith(".tar.gz"):
                _unpack(file, {each for layout in SOURCES[name].layouts for each in layout})
    return load(name)


def _verify(file: Path, download: Download) -> None:
    if (found := file_digest(file, "md5")) != download.md5:
        raise InputError(
            f"{file} is not the published file: its MD5 is {found}, not {download.md5}. "
            "Move it away, and run this again."
        )


def _download(name: str, download: Download, folder: Path) -> None:
    faults = []
    for mirror in download.mirrors:
        say(f"Downloading {mirror}{download.name}")
        with bar(download.name, 1, "B") as shown:
            shown.unit_scale = True
            try:  # pooch checks the sum before the file gets its name
                pooch.retrieve(
                    mirror + download.name,
                    f"md5:{download.md5}",
                    download.name,
                    folder,
                    downloader=pooch.HTTPDownloader(progressbar=shown, timeout=30),
                )
                return
            except ValueError:
                faults.append(f"{mirror} sent a file with the wrong checksum")
            except OSError as error:
                faults.append(f"{mirror}: {error.strerror or type(error).__name__}")
    wanted = [
        f"  {each.mirrors[0]}{each.name} (MD5 {each.md5})"
        for each in SOURCES[name].downloads
        if each.mirrors and not (folder / each.name).exists()
    ]
    raise MissingDataError(
        f"Could not download {download.name} ({'; '.join(faults)}).\nPut these in {folder}, and "
        f"run `cctlib data {name}` again:\n" + "\n".join(wanted)
    )


def _unpack(archive: Path, wanted: set[str]) -> None:
    """Write out the files that a layout names, each whole or not at all, and nothing else."""
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.name in wanted and (content := tar.extractfile(member)):
                write_bytes(archive.parent / member.name, content.read())


def _unpack_whole(archive: Path) -> None:
    """Unpack aside, then move in, so that half a folder is never taken for the data set."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=archive.parent) as scratch:
        with tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
        moves = {item: archive.parent / item.name for item in Path(scratch).iterdir()}
        if taken := [target for target in moves.values() if target.is_dir()]:
            raise InputError(f"{taken[0]} is not whole. Move it away, and run this again.")
        for item in sorted(moves, key=Path.is_dir):  # the folder last
            if not moves[item].exists():
                item.rename(moves[item])
