"""Chooses where to compute, and at what precision."""

import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from cctlib.errors import InputError
from cctlib.spec import Spec
from cctlib.training.inference import gains_from_bf16


def devices() -> list[torch.device]:
    """Return those that `CCT_DEVICE` lists; else every CUDA device, or MPS, or the CPU."""
    names = os.environ.get("CCT_DEVICE")
    if names:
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
    """Return the first of the `devices`, or under `torchrun` this process's own."""
    found = devices()
    rank = int(os.environ.get("LOCAL_RANK", 0))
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
def seeded(spec: Spec, epoch: int, rank: int, device: torch.device) -> Iterator[None]:
    """Make an epoch repeatable: seed its random numbers, and ask cuDNN for fixed algorithms.

    The caller's random numbers are left alone.
    """
    seed = np.random.default_rng([spec.seed, epoch]).integers(2**62)
    allow_tf32 = spec.train.precision != "fp32"
    with (
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=allow_tf32),
    ):
        torch.manual_seed(int(seed) + rank)
        yield


def autocast(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    """Return a context of mixed precision, unless the type is float32."""
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


@contextmanager
def matmul_precision(precision: str, device: torch.device) -> Iterator[None]:
    """Use TF32 for what is left in float32 on CUDA, unless the spec asks for strict fp32."""
    before = torch.get_float32_matmul_precision()
    if device.type == "cuda":
        torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@contextmanager
def quick_attention(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Use plain products for the CPU's fused attention, whose backward pass is slow in bf16."""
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


def choose_dtype(precision: str, device: torch.device, wide_backbone: bool = False) -> torch.dtype:
    """Return the type to train in. A CPU gains from bf16 only if a wide backbone trains."""
    if precision == "auto" and device.type == "cuda":
        precision = "bf16" if gains_from_bf16(device) else "fp16"
    if precision == "auto" and wide_backbone and gains_from_bf16(device):
        precision = "bf16"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda: {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{device.type}: {names[0] if names else platform.machine()}"
