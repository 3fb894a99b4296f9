"""Choose the device, the precision and the optimiser that suit this machine."""

from __future__ import annotations

import ctypes
import os
import platform
import warnings
from contextlib import nullcontext
from typing import Any, ContextManager

import torch

from dm_labs.console import say
from dm_labs.errors import LabError
from dm_labs.options import Options


def pick_device(name: str | None = None) -> torch.device:
    mps = hasattr(torch.backends, "mps") and torch.backends.mps.is_available()
    counts = {"cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0, "mps": int(mps), "cpu": 1}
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


def cpu_flags() -> set[str]:
    """The processor's matrix instructions, less those that ONEDNN_MAX_CPU_ISA rules out."""
    probes = {"avx512": "_is_avx512_supported", "bf16": "_is_avx512_bf16_supported"}
    flags = {flag for flag, probe in probes.items() if getattr(torch.cpu, probe, bool)()}
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if cap.startswith(("SSE", "AVX2")) or cap == "AVX":
        return set()
    return flags - {"bf16"} if cap in ("AVX512_CORE", "AVX512_CORE_VNNI") else flags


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
    return device.type == "cpu" and "bf16" in cpu_flags()


def hardware_defaults(device: torch.device) -> Options:
    wide = device.type == "cuda" or (device.type == "cpu" and "avx512" in cpu_flags())
    return Options(
        precision="bfloat16" if native_bfloat16(device) else "float32",
        optimizer="muon" if wide and hasattr(torch.optim, "Muon") else "adamw",
    )


def tune_process() -> None:
    """Settings for the whole process, so the command line makes them and `import dm_labs` does not."""
    torch.set_flush_denormal(True)  # numbers next to zero are very slow on a CPU
    warnings.filterwarnings("ignore", "The value of the smallest subnormal")  # NumPy 1 notices that
    if platform.libc_ver()[0] == "glibc":
        # Reuse large blocks: by default each is handed back to the system, and paged in again at the next step.
        libc = ctypes.CDLL(None)
        libc.mallopt(-3, 2**28)  # M_MMAP_THRESHOLD
        libc.mallopt(-1, 2**29)  # M_TRIM_THRESHOLD
