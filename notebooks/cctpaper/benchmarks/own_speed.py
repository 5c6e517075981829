"""The time and memory of `predict`, an exported model and `train`, beside the backbone's own."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import cctlib
from cctapp.images.pixels import read_photo
from cctlib.data import Transform
from cctlib.training import choose_device, frozen_pass
from cctpaper.benchmarks.folders import write_small_folder
from cctpaper.benchmarks.measuring import alternate, empty_cache, seconds
from cctpaper.benchmarks.record import Row

BATCH = 8
PREDICTED = 8  # photos that are timed
LAUNCHER = Path(__file__).with_name("peak.py")
SCALES = ((100, 10), (100, 100), (1000, 10))  # classes, and images of each


def _peak_megabytes(*words: object) -> float:
    command = [sys.executable, "-m", "cctlib", *map(str, words)]
    return int(subprocess.check_output([sys.executable, "-P", LAUNCHER, *command])) * 1024 / 1e6


def own_speed() -> list[Row]:
    import onnxruntime  # an optional extra

    with empty_cache() as scratch:
        folder = Path(scratch, "sparrows")
        write_small_folder(folder, "cub", 112, 5, {"train": 16, "test": 4})
        file = Path(scratch, "model.safetensors")
        cold, warm = (seconds(lambda: cctlib.train(folder, out=file)) for _ in range(2))
        photos = sorted(folder.glob("*/*/*"))
        model = cctlib.load(file)
        device = choose_device()
        backbone = cctlib.load(file).network.backbone.to(device)
        transform = Transform(model.preprocessing)
        inputs = torch.stack([transform(read_photo(photo)) for photo in photos[:PREDICTED]])
        session = onnxruntime.InferenceSession(model.export(Path(scratch, "model.onnx")))
        plain = model.export(Path(scratch, "plain.onnx"), reasons=False)
        plain_session = onnxruntime.InferenceSession(plain)

        def bare() -> None:
            with torch.no_grad(), frozen_pass(device):
                for batch in inputs.split(BATCH):
                    backbone(batch.to(device))

        def exported(session: Any, files: list[Path]) -> np.ndarray:
            each = (np.asarray(Image.open(file).convert("RGB"))[None] for file in files)
            return np.concatenate([session.run(["probabilities"], {"pixels": x})[0] for x in each])

        contestants: dict[str, Callable[[], object]] = {
            "backbone": bare,
            "predict --no-reasons": partial(model.predict, photos[:PREDICTED], reasons=False),
            "predict": partial(model.predict, photos[:PREDICTED]),
            "onnxruntime, no reasons": partial(exported, plain_session, photos[:PREDICTED]),
            "onnxruntime": partial(exported, session, photos[:PREDICTED]),
        }
        times = alternate(contestants, rounds=3)
        ours = model.predict(photos, reasons=False).filter(like="probability: ").to_numpy()
        theirs = exported(plain_session, photos)
    return [
        {"photos": len(photos), "train_cold": cold, "train_cached": warm}
        | {"same_answers": int((ours.argmax(1) == theirs.argmax(1)).sum())}
        | {"largest_gap": float(np.abs(ours - theirs).max()), "images": PREDICTED, "seconds": times}
    ]


def own_scale() -> list[Row]:
    """Time the whole commands on drawn images, with the tiny backbone, so that all else shows."""
    rows = []
    for classes, each in SCALES:
        with empty_cache() as scratch:
            random = np.random.RandomState(0)
            for label in range(classes):
                home = Path(scratch, "photos", f"class {label}")
                home.mkdir(parents=True)
                tint = random.randint(0, 128, 3)
                for number in range(each):
                    pixels = (tint + random.randint(0, 128, (8, 8, 3))).astype(np.uint8)
                    photo = home / f"{number}.png"
                    Image.fromarray(pixels).resize((64, 64)).save(photo)
            model = Path(scratch, "model")
            options = ["--profile", "smoke", "--regions", "parts"]
            commands = {
                "train": ["train", home.parent, "--out", model, *options],
                "explain": ["explain", model, photo, "--out", scratch],
            }
            for name, words in commands.items():
                row: Row = {"command": name, "classes": classes, "images": classes * each}
                row["took"] = seconds(lambda: row.update(megabytes=_peak_megabytes(*words)))  # noqa: B023
                rows.append(row)
    return rows
