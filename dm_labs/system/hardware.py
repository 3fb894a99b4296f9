"""Choose the device and the precision that suit this machine."""

from __future__ import annotations

import ctypes
import os
import platform
import warnings
from contextlib import nullcontext
from typing import Any, ContextManager

import torch

from dm_labs.system.console import say
from dm_labs.system.errors import LabError


def pick_device(name: str | None = None) -> torch.device:
    mps = hasattr(torch.backends, "mps") and torch.backends.mps.is_available()
    counts = {"cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0, "mps": int(mps), "cpu": 1}
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # those that torchrun started on this machine
    if name in (None, "auto", "cuda") and 0 < counts["cuda"] < processes:  # they would choose different devices
        raise LabError(
            f"torchrun started {processes} processes, and there are {counts['cuda']} GPU(s) here. "
            f"Give --nproc-per-node {counts['cuda']}, or --device cpu"
        )
    if name in (None, "auto"):
        counts["mps"] *= int(os.environ.get("WORLD_SIZE", 1)) == 1  # torchrun's processes cannot exchange its tensors
        name = next(kind for kind, count in counts.items() if count and works(kind))
    kind, _, number = str(name).partition(":")
    if kind not in counts or not (number or "0").isdigit():
        raise LabError(f"--device must be cpu, cuda, cuda:N or mps, not {name!r}")
    index = int(number or (os.environ.get("LOCAL_RANK", "0") if kind == "cuda" else "0"))
    if index >= counts[kind]:
        raise LabError(f"--device {name}: torch finds {counts[kind]} {kind.upper()} devices here; use --device cpu")
    return torch.device(kind, index) if kind == "cuda" else torch.device(kind)


def works(kind: str) -> bool:
    """An old GPU is listed as available, and fails at its first kernel."""
    try:
        if kind != "cpu":
            x = torch.ones(2, 2, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if kind == "cuda" else kind)
            (x @ x).tril().softmax(-1).sum().item()
        return True
    except (RuntimeError, AssertionError) as error:
        say(f"the {kind.upper()} device does not work with this torch, so it is not used: {str(error).splitlines()[0]}")
        return False


def cpu_has_bfloat16() -> bool:
    """Unless ONEDNN_MAX_CPU_ISA rules it out."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    is_capped = cap.startswith(("SSE", "AVX2")) or cap in ("AVX", "AVX512_CORE", "AVX512_CORE_VNNI")
    return not is_capped and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def computing_in(precision: str | None, device: torch.device) -> ContextManager[Any]:
    """Matrix products in this precision. The weights and the losses stay in float32."""
    if precision != "bfloat16":
        return nullcontext()
    # A CPU compiles and keeps a kernel for each shape: over a gigabyte of them, as our batches all differ.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # read when the first kernel is made
        os.environ.setdefault(name, "128")
    return torch.autocast(device.type, dtype=torch.bfloat16)


def native_bfloat16(device: torch.device) -> bool:
    """Where bfloat16 has to be emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and cpu_has_bfloat16()


def usual_precision(device: torch.device) -> str:
    return "bfloat16" if native_bfloat16(device) else "float32"


def tune_process() -> None:
    """Settings for the whole process, so the command line makes them and `import dm_labs` does not."""
    torch.set_flush_denormal(True)  # numbers next to zero are very slow on a CPU
    warnings.filterwarnings("ignore", "The value of the smallest subnormal")  # NumPy 1 notices that
    if platform.libc_ver()[0] == "glibc":
        # Reuse large blocks: by default each is handed back to the system, and paged in again at the next step.
        libc = ctypes.CDLL(None)
        libc.mallopt(-3, 2**28)  # M_MMAP_THRESHOLD
        libc.mallopt(-1, 2**29)  # M_TRIM_THRESHOLD
