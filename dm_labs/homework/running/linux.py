"""Ask Linux itself to hold a process to its rules, so that they bind compiled libraries and other programs too.

Elsewhere, nothing here has an effect. Each limit holds for the calling thread, and for all that it starts.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path
from typing import Sequence

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # Landlock's system calls
ASK_VERSION, PATH_BENEATH, NO_NEW_PRIVILEGES, SET_SECCOMP, WITH_FILTER = 1, 1, 38, 22, 2
# The rights to write, remove and create files. Version 2 added moving them, and version 3 truncating.
CHANGE = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}
READ, LIST, OF_A_FILE = 0xD, 0x8, 0x4007
SOCKET_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}  # a processor's id, and its `socket`
IO_URING_SETUP, OTHER_ABI = 425, 0x40000000  # two more ways to a socket


def call(function: str, *arguments: int | bytes) -> int:
    typed = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return getattr(ctypes.CDLL(None), function)(*typed)


def limit_files(writable: Sequence[str], readable: Sequence[str] | None, listable: Sequence[str] = ()) -> None:
    """`readable` is None for everything. This is Landlock, which came with Linux 5.13."""
    version = call("syscall", CREATE_RULESET, 0, 0, ASK_VERSION) if sys.platform == "linux" else 0
    if version < (2 if readable is None else 1):  # version 1 forbids all moves between folders, which sound code makes
        return
    rights = CHANGE[min(version, 3)] | (0 if readable is None else READ)
    rules = call("syscall", CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    for paths, allowed in ((writable, rights), (readable or (), READ), (listable, LIST & rights)):
        for path in filter(os.path.exists, paths):
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", allowed if os.path.isdir(path) else allowed & OF_A_FILE, handle)
            call("syscall", ADD_RULE, rules, PATH_BENEATH, rule, 0)
            os.close(handle)
    call("prctl", NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call("syscall", RESTRICT_SELF, rules, 0)
    os.close(rules)


def forbid_sockets() -> None:
    """With a seccomp filter: a tiny program that the kernel runs on each system call."""
    if sys.platform != "linux" or platform.machine() not in SOCKET_CALLS:
        return
    processor, socket = SOCKET_CALLS[platform.machine()]
    load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
    steps = [  # the operation, the steps to skip if true and if false, and a number
        (load, 0, 0, 4),  # the processor's id
        (if_equal, 0, 5, processor),
        (load, 0, 0, 0),  # the call's number
        (if_at_least, 3, 0, OTHER_ABI),
        (if_equal, 2, 0, socket),
        (if_equal, 1, 0, IO_URING_SETUP),
        (give, 0, 0, 0x7FFF0000),  # allow it
        (give, 0, 0, 0x50000 | errno.EACCES),  # fail with this error
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    call("prctl", NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call("prctl", SET_SECCOMP, WITH_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


def limit_memory(more_bytes: int) -> None:
    """Beyond what the process has taken so far."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit already
            used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_DATA, (used + more_bytes, used + more_bytes))
