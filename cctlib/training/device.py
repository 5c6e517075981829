"""Chooses where to compute, and at what precision."""

import os
import platform
from pathlib import Path

import torch

from cctlib.errors import InputError


def choose_device() -> torch.device:
    """`CCT_DEVICE` if set; else CUDA, MPS or the CPU, whichever is there first."""
    if name := os.environ.get("CCT_DEVICE"):
        try:
            return torch.empty(0, device=name).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(
                f"CCT_DEVICE is {name!r}, which this machine does not have. Unset it, or use 'cpu'."
            ) from error
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto" and device.type == "cuda":
        native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if native_bf16 else "fp16"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda: {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{device.type}: {names[0] if names else platform.machine()}"
