"""Downloads, verifies and unpacks a data set's files."""

import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cctlib.errors import InputError, MissingDataError
from cctlib.files import file_digest, write_bytes
from cctlib.progress import bar, say


class Download(NamedTuple):
    name: str
    md5: str
    mirrors: tuple[str, ...]  # the address less the name; none for a file we only accept
    query: str = ""  # follows the name


def verify(file: Path, download: Download) -> None:
    found = file_digest(file, "md5")
    if found != download.md5:
        raise InputError(
            f"{file} is not the published file: its MD5 is {found}, not {download.md5}. "
            "Move it away, and run this again."
        )


def retrieve(name: str, download: Download, others: Sequence[Download], folder: Path) -> None:
    """Try each mirror. On failure, say which of the data set's files (`others`) to put where."""
    import pooch  # training on data that is in place must not need it

    faults = []
    for mirror in download.mirrors:
        say(f"Downloading {mirror}{download.name}")
        with bar(download.name, 1, "B") as shown:
            shown.unit_scale = True
            try:  # pooch checks the sum before the file gets its name
                pooch.retrieve(
                    mirror + download.name + download.query,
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
        f"  {each.mirrors[0]}{each.name}{each.query} (MD5 {each.md5})"
        for each in others
        if each.mirrors and not (folder / each.name).exists()
    ]
    raise MissingDataError(
        f"Could not download {download.name} ({'; '.join(faults)}).\nPut these in {folder}, and "
        f"run `cctlib data {name}` again:\n" + "\n".join(wanted)
    )


def unpack(archive: Path, wanted: set[str]) -> None:
    """Write out the missing files that a layout names, each whole or not at all."""
    with tarfile.open(archive) as tar:
        for member in tar:
            content = tar.extractfile(member) if member.name in wanted else None
            if content and not (archive.parent / member.name).exists():
                write_bytes(archive.parent / member.name, content.read())


def unpack_whole(archive: Path) -> None:
    """Unpack aside, then move in, so that half a folder is never taken for the data set."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=archive.parent) as scratch:
        with tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
        moves = {item: archive.parent / item.name for item in Path(scratch).iterdir()}
        taken = [target for target in moves.values() if target.is_dir()]
        if taken:
            raise InputError(f"{taken[0]} is not whole. Move it away, and run this again.")
        for item in sorted(moves, key=Path.is_dir):  # the folder last
            if not moves[item].exists():
                item.rename(moves[item])
