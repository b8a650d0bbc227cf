"""Fits a run to the machine."""

import ctypes
import os
import platform
import sys
from typing import Any

import torch

from geomrecon.training.config import RunConfig

_GPU_BYTES_PER_RUN = 6 << 30


def device_type(run: RunConfig) -> str:
    if run.accelerator != "auto":
        return run.accelerator
    return "cuda" if torch.cuda.is_available() else "cpu"


def check_hardware(run: RunConfig) -> None:
    """Raise if this machine cannot honour `run`."""
    if device_type(run) == "cuda" and run.devices > (gpu_count := torch.cuda.device_count()):
        raise ValueError(
            f"run.accelerator={run.accelerator!r} with run.devices={run.devices} needs "
            f"{run.devices} CUDA devices, but {gpu_count} are available"
        )


def runs_at_once(run: RunConfig) -> int:
    """One for each thread. A slim model leaves a GPU mostly idle, so runs share one if they fit."""
    if device_type(run) == "cpu":
        return torch.get_num_threads()
    fitting = torch.cuda.get_device_properties(0).total_memory // _GPU_BYTES_PER_RUN
    return max(min(torch.get_num_threads(), fitting), 1)


def loader_options(workers: int) -> dict[str, Any]:
    """Forked workers start at once, and do not run the user's script again as the default's do."""
    forks = workers and sys.platform == "linux"
    return {"num_workers": workers, "multiprocessing_context": "fork" if forks else None}


def precision(run: RunConfig) -> str:
    if run.precision != "auto":
        return run.precision
    return "bf16-mixed" if has_bfloat16(device_type(run)) else "32-true"


def has_bfloat16(device: str) -> bool:
    """In hardware. Emulated, it is several times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


def tune_process() -> None:
    """Speed up CPU training. It lasts for the process, so only our commands and workers call it."""
    # Each number of objects needs its own compiled convolutions, which overflow the usual caches.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "16384")
    # glibc would hand each step's tensors back, and faulting them in again is slow.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
