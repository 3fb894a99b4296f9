"""How much memory there is. A model that does not fit would freeze the machine, or be killed without a word."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from dm_labs.system.errors import LabError


def free_memory() -> float:
    """In bytes: what could be had now, with swap; on macOS, all that there is. Infinite if it cannot be told."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its size
        return status[4] if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else float("inf")
    limits = [float("inf")]
    with suppress(OSError, ValueError):
        kilobytes = re.findall(r"(?:MemAvailable|SwapFree):\s*(\d+)", read("/proc/meminfo"))
        limits.append(1024 * sum(map(int, kilobytes)) or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    containers = (read(f"/sys/fs/cgroup/{name}").strip() for name in ("memory.max", "memory/memory.limit_in_bytes"))
    return min(limits + [int(limit) for limit in containers if limit.isdigit()])


def read(path: str) -> str:
    return Path(path).read_text() if os.access(path, os.R_OK) else ""


def check_fits(name: object, size: float) -> None:
    if size > (free := free_memory()):
        raise LabError(
            f"{name} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            "Close other programs, or choose a smaller model"
        )
