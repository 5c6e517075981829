"""Chooses where to compute, and at what precision."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from cctlib.errors import InputError
from cctlib.training.inference import gains_from_bf16


def devices() -> list[torch.device]:
    """Those that `CCT_DEVICE` lists; else every CUDA device, or MPS, or the CPU."""
    if names := os.environ.get("CCT_DEVICE"):
        return [_named(name.strip()) for name in names.split(",")]
    if torch.cuda.is_available():
        return [torch.device("cuda", n) for n in range(max(1, torch.cuda.device_count()))]
    return [torch.device("mps" if torch.backends.mps.is_available() else "cpu")]


def _named(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"CCT_DEVICE names {name!r}, which this machine does not have. Unset it, or use 'cpu'."
        ) from error


def choose_device() -> torch.device:
    """The first of the `devices`, or under `torchrun` this process's own."""
    found, rank = devices(), int(os.environ.get("LOCAL_RANK", 0))
    if rank >= len(found) and found[0].type != "cpu":
        raise InputError(
            f"torchrun started more processes on this machine than its {len(found)} GPUs. Lower "
            "--nproc-per-node, or list more in CCT_DEVICE."
        )
    device = found[rank % len(found)]
    if device.type == "cuda" and device.index:  # or pinning and collectives would use the first
        torch.cuda.set_device(device)
    return device


@contextmanager
def matmul_precision(precision: str, device: torch.device) -> Iterator[None]:
    """TF32 for what is left in float32 on CUDA, unless the spec asks for strict fp32."""
    before = torch.get_float32_matmul_precision()
    if device.type == "cuda":
        torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@contextmanager
def quick_attention(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Plain products in place of the CPU's fused attention, whose backward is slow in bf16."""
    if device.type != "cpu" or dtype != torch.bfloat16:
        yield
        return
    before = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # it governs the CPU too
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(before)


def choose_dtype(precision: str, device: torch.device, heavy: bool = False) -> torch.dtype:
    """`heavy` says that a wide backbone trains. Nothing else gains from bf16 on a CPU."""
    if precision == "auto" and device.type == "cuda":
        precision = "bf16" if gains_from_bf16(device) else "fp16"
    if precision == "auto" and heavy and gains_from_bf16(device):
        precision = "bf16"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda: {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{device.type}: {names[0] if names else platform.machine()}"
