"""Reading and downloading, on small files in the published formats and a server on loopback."""

import functools
import gzip
import hashlib
import http.server
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
import torch

from cctlib.cli import main
from cctlib.errors import InputError, MissingDataError
from cctlib.files import data_dir
from cctpaper.datasets import catalog, mnist
from cctpaper.datasets.download import Download

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3072), dtype=np.uint8)
FINE, COARSE = [0, 1, 2, 3, 3, 0], [0, 0, 1, 1, 1, 0]
NAMES = {"coarse_label_names": ["big_cats", "fish"], "fine_label_names": list("abcd")}
PARTS = {"train": slice(0, 4), "test": slice(4, 6)}


def write_binary(root):
    folder = root / "cifar-100-binary"
    folder.mkdir(parents=True)
    rows = np.column_stack([COARSE, FINE, PIXELS]).astype(np.uint8)
    for name, part in PARTS.items():
        rows[part].tofile(folder / f"{name}.bin")
    for name, words in NAMES.items():
        (folder / f"{name}.txt").write_text("\r\n".join(words) + "\r\n\r\n")
    return folder


def write_python(root):
    folder = root / "cifar-100-python"
    folder.mkdir(parents=True)
    for name, part in PARTS.items():
        batch = {"data": PIXELS[part], "fine_labels": FINE[part], "coarse_labels": COARSE[part]}
        # The published files name NumPy 1's module.
        (folder / name).write_bytes(pickle.dumps(batch, 2).replace(b"._core", b".core"))
    (folder / "meta").write_bytes(pickle.dumps(NAMES, 2))
    return folder


def write_mnist(folder, zipped=True):
    folder.mkdir(parents=True)
    images, digits = PIXELS[:, :784].reshape(6, 28, 28), np.uint8([3, 4, 9, 0, 7, 2])
    for name, array in zip(
        mnist.NAMES, [images[:4], digits[:4], images[4:], digits[4:]], strict=True
    ):
        content = (
            bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        )
        (folder / (name + ".gz" * zipped)).write_bytes(
            gzip.compress(content) if zipped else content
        )
    return folder


@pytest.mark.parametrize("write", [write_binary, write_python])
@pytest.mark.parametrize("place", ["cifar100", ""])
def test_both_cifar_layouts(write, place):
    write(data_dir() / place)
    data = catalog.load("cifar100")
    assert data.images[5, 1, 2, 3] == PIXELS[5, 1024 + 2 * 32 + 3]
    assert (data.labels.tolist(), data.concepts.argmax(1).tolist()) == (COARSE, FINE)
    assert (data.train_count, data.class_names) == (4, ("big cats", "fish"))
    assert data.class_of_concept.tolist() == [0, 0, 1, 1]
    assert "4 + 2 images" in data.caveat


@pytest.mark.parametrize(("place", "zipped"), [("mnist", True), ("MNIST/raw", False)])
def test_mnist_layouts(place, zipped):
    write_mnist(data_dir() / place, zipped)
    data = catalog.load("mnist")
    assert data.labels.tolist() == [1, 0, 1, 0, 1, 0]
    assert data.concepts.argmax(1).tolist() == [3, 4, 9, 0, 7, 2]
    assert torch.equal(data.images.flatten(1), torch.tensor(PIXELS[:, :784]))


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_python(data_dir()) / "meta").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="asks to run"):
        catalog.load("cifar100")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "write", "file"),
    [
        ("cifar100", write_binary, "test.bin"),
        ("cifar100", write_python, "train"),
        ("mnist", write_mnist, "t10k-images-idx3-ubyte.gz"),
    ],
)
@pytest.mark.parametrize("kept", [0, 1000])
def test_cut_files_are_named_as_damaged(name, write, file, kept):
    file = write(data_dir() / name) / file
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"damaged.*cctlib data {name}"):
        catalog.load(name)


def test_missing_and_unknown_sets(capsys):
    with pytest.raises(MissingDataError, match="cctlib data mnist"):
        catalog.load("mnist")
    assert main(["data", "cifar10"]) == 2
    assert "Choose from: mnist, cifar100" in capsys.readouterr().err
    assert main(["data", "scenes"]) == 0
    assert "12 global and 7 spatial" in capsys.readouterr().out


@pytest.fixture
def served(tmp_path, monkeypatch, cub_archive):
    """Points every data set at a loopback server, whose first mirror has nothing."""
    site = write_mnist(tmp_path / "site")
    with tarfile.open(site / "cifar-100-binary.tar.gz", "w:gz") as tar:
        tar.add(write_binary(tmp_path / "source"), "cifar-100-binary")
    cub_archive(tmp_path / "birds")
    with tarfile.open(site / "CUB_200_2011.tgz", "w:gz") as tar:
        tar.add(tmp_path / "birds", ".")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, source in catalog.SOURCES.items():
            downloads = tuple(
                Download(
                    d.name,
                    hashlib.md5((site / d.name).read_bytes()).hexdigest(),
                    (f"{url}gone/", url),
                )
                if d.mirrors
                else d
                for d in source.downloads
            )
            monkeypatch.setitem(catalog.SOURCES, name, source._replace(downloads=downloads))
        yield site
        server.shutdown()


@pytest.mark.parametrize(("name", "train"), [("mnist", 4), ("cifar100", 4), ("cub", 12)])
def test_download_then_no_second_download(served, capsys, name, train):
    for downloads in (True, False):
        assert main(["data", name]) == 0
        shown = capsys.readouterr().out
        assert f"{name}: {train} training and" in shown
        assert ("Downloading" in shown) == downloads


@pytest.mark.parametrize("content", [b"<html>Please log in</html>", None])
def test_a_failed_download_says_what_to_put_where(served, tmp_path, capsys, content):
    archive, folder = served / "cifar-100-binary.tar.gz", data_dir() / "cifar100"
    good = shutil.move(archive, tmp_path)
    if content:
        archive.write_bytes(content)
    assert main(["data", "cifar100"]) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in (str(folder), archive.name, "MD5"))
    assert [file.name for file in folder.iterdir() if file.name != ".lock"] == []

    shutil.copy(good, folder)  # doing as the message says
    assert main(["data", "cifar100"]) == 0


class Half(http.server.BaseHTTPRequestHandler):
    """Promises a whole file and sends half. Then it calls the server's `midway`, and hangs up."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "20000")
        self.end_headers()
        self.wfile.write(bytes(10_000))
        self.wfile.flush()
        self.server.midway()


FETCH = """
import sys
from cctlib.cli import main
from cctpaper.datasets import catalog
source = catalog.SOURCES["cifar100"]
downloads = tuple(d._replace(mirrors=(sys.argv[1],)) if d.mirrors else d for d in source.downloads)
catalog.SOURCES["cifar100"] = source._replace(downloads=downloads)
sys.exit(main(["data", "cifar100"]))
"""


@pytest.mark.parametrize("fault", ["cut short", "killed", "no network"])
def test_a_broken_download_is_never_taken_for_whole(served, fault):
    with http.server.HTTPServer(("127.0.0.1", 0), Half) as server:
        if fault == "no network":
            server.server_close()
        command = [sys.executable, "-c", FETCH, f"http://127.0.0.1:{server.server_port}/"]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        if fault != "no network":
            server.timeout, server.midway = 120, process.kill if fault == "killed" else list
            server.handle_request()
        message = process.communicate()[1]
    assert process.returncode != 0
    assert ("Could not download" in message) == (fault != "killed")
    assert not (data_dir() / "cifar100" / "cifar-100-binary.tar.gz").exists()
    assert catalog.fetch("cifar100").train_count == 4


def test_a_wrong_file_put_by_hand_is_refused_and_kept(served):
    file = write_mnist(data_dir() / "mnist") / "train-labels-idx1-ubyte.gz"
    file.write_bytes(b"mine")
    with pytest.raises(InputError, match="not the published file"):
        catalog.fetch("mnist")
    assert file.read_bytes() == b"mine"


def test_half_a_cub_folder_is_not_written_over(served):
    mine = data_dir() / "cub" / "CUB_200_2011" / "notes.txt"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(InputError, match="not whole"):
        catalog.fetch("cub")
    assert list(mine.parent.iterdir()) == [mine]
