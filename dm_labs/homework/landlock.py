"""Ask Linux itself to refuse writes outside some folders, so that no compiled library can make one either.

This is Landlock, which kernels have had since 5.13. Elsewhere, nothing here has an effect.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from typing import Iterable

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # system calls
ASK_VERSION, PATH_BENEATH, NO_NEW_PRIVILEGES = 1, 1, 38
# The rights to write, remove and create files. Version 2 added moving them, and version 3 truncating.
CHANGES = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}


def allow_writes_only_in(folders: Iterable[str]) -> None:
    """This holds for the calling thread, and for all that it starts."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)

        def call(*arguments: int | bytes) -> int:
            return libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))

        version = call(CREATE_RULESET, 0, 0, ASK_VERSION)
        if version < 1:
            return
        rights = CHANGES[min(version, 3)]
        rules = call(CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
        for folder in folders:
            handle = os.open(folder, os.O_PATH)
            call(ADD_RULE, rules, PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
            os.close(handle)
        libc.prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        call(RESTRICT_SELF, rules, 0)
        os.close(rules)
