"""The time and memory of `predict` and `train`, beside the backbone's own."""

import subprocess
import sys
from pathlib import Path

import torch

import cctlib
from cctlib.data import Transform, as_pixels
from cctlib.training import choose_device, frozen_pass
from cctpaper.benchmarks.grounded_runs import write_small_folder
from cctpaper.benchmarks.measuring import alternate, empty_cache, seconds
from cctpaper.benchmarks.record import Row

BATCH = 8
PREDICTED = 24  # photos, a tenth of the folder
LAUNCHER = Path(__file__).with_name("peak.py")


def _peak_megabytes(*words: object) -> float:
    command = [sys.executable, "-m", "cctlib", *map(str, words)]
    return int(subprocess.check_output([sys.executable, "-P", LAUNCHER, *command])) * 1024 / 1e6


def own_speed() -> list[Row]:
    with empty_cache() as scratch:
        folder = Path(scratch, "sparrows")
        write_small_folder(folder, "cub", 112, 8, {"train": 24, "test": 6})
        file = Path(scratch, "model.safetensors")
        cold, warm = (seconds(lambda: cctlib.train(folder, out=file)) for _ in range(2))
        photos = sorted(folder.glob("*/*/*"))
        model = cctlib.load(file)
        device = choose_device()
        backbone = cctlib.load(file).network.backbone.to(device)
        transform = Transform(model.preprocessing)
        inputs = torch.stack([transform(as_pixels(photo)) for photo in photos[:PREDICTED]])

        def bare() -> None:
            with torch.no_grad(), frozen_pass(device):
                for batch in inputs.split(BATCH):
                    backbone(batch.to(device))

        contestants = {"backbone": bare, "predict": lambda: model.predict(*photos[:PREDICTED])}
        times = alternate(contestants, rounds=5)
        out = Path(scratch, "out.csv")
        peaks = {
            count: _peak_megabytes("predict", file, *photos[:count], "--out", out)
            for count in (PREDICTED, len(photos))
        }
    trained = {"photos": len(photos), "train_cold": cold, "train_cached": warm}
    return [trained | {"images": PREDICTED, "seconds": times, "peak_megabytes": peaks}]
