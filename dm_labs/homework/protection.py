"""Keep a student's script from changing files, opening windows or using up the memory while it is checked.

This guards against accidents, such as a `torch.save` at the end of a script. Code that wants to get round it can.
It cannot be undone, so only the child process uses it.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import os
import sys
import time
from pathlib import Path
from typing import Any, Callable

from dm_labs.language import tr

MEMORY_BYTES = 4 * 2**30  # beyond what torch itself has taken

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Python's audit events that change a file, and which of their arguments name it.
CHANGES = {
    **dict.fromkeys(["os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "os.chown", "os.utime"], [0]),
    **dict.fromkeys(["open", "shutil.rmtree", "sqlite3.connect"], [0]),
    **dict.fromkeys(["os.rename", "os.link", "shutil.move"], [0, 1]),
    **dict.fromkeys(["os.symlink", "shutil.copyfile", "_winapi.CopyFile2"], [1]),
}
STARTS = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.startfile"}
# Compiled code raises no audit event. These functions write from there; each has its path's position and keyword.
WRITERS = {
    "torch": ("save", 1, "f"),
    "torch.jit": ("save", 1, "f"),
    "safetensors.torch": ("save_file", 1, "filename"),
    "cv2": ("imwrite", 0, "filename"),
}
WINDOWS = {"matplotlib": ["use"], "matplotlib.pyplot": ["show", "pause"]}  # they would wait for a click


def protect(scratch: Path) -> None:
    """From now on, this process writes only in the scratch folder, and starts no other program."""
    import torch

    writable = [str(scratch), os.devnull]
    with contextlib.suppress(ImportError):
        import matplotlib

        writable.append(matplotlib.get_cachedir())  # for its list of fonts
    allowed = {Path(os.path.realpath(folder)) for folder in writable}

    def check_path(path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):  # else it is a file that is open already
            real = Path(os.path.realpath(os.fsdecode(path)))
            if not allowed & {real, *real.parents}:
                raise PermissionError(
                    errno.EACCES, tr("no fault of yours: the checker lets no file be changed"), real.name
                )

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in STARTS:
            raise PermissionError(errno.EACCES, tr("no fault of yours: the checker starts no other program"))
        if event == "open" and not arguments[2] & WRITING or event == "os.mkdir" and os.path.isdir(arguments[0]):
            return
        for position in CHANGES.get(event, ()):
            check_path(arguments[position])

    def checked(write: Callable[..., Any], position: int, keyword: str) -> Callable[..., Any]:
        @functools.wraps(write)
        def checked_write(*args: Any, **kwargs: Any) -> Any:
            check_path(args[position] if len(args) > position else kwargs.get(keyword))
            return write(*args, **kwargs)

        return checked_write

    waiting, plain_import = set(WRITERS), builtins.__import__

    def import_and_patch(*args: Any, **kwargs: Any) -> Any:
        """Patch a library as soon as it is loaded, before `from library import name` takes the name."""
        imported = plain_import(*args, **kwargs)
        for module in waiting & sys.modules.keys():
            name, position, keyword = WRITERS[module]
            if name in vars(sys.modules[module]):  # else it is still loading
                waiting.remove(module)
                setattr(sys.modules[module], name, checked(getattr(sys.modules[module], name), position, keyword))
        for module in WINDOWS.keys() & sys.modules.keys():
            for name in WINDOWS[module]:
                setattr(sys.modules[module], name, do_nothing)
        return imported

    scripted: Any = torch.jit.RecursiveScriptModule
    scripted.save = checked(scripted.save, 1, "f")
    builtins.__import__ = import_and_patch
    sleep = time.sleep
    time.sleep = lambda seconds: sleep(min(float(seconds), 0.1))  # a long wait could not be interrupted
    sys.dont_write_bytecode = True
    sys.addaudithook(audit)
    cap_memory()


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """Stands in for a function that would open a window."""


def cap_memory() -> None:
    """On Linux only, where this limit counts all the memory that a process asks for."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit already
            used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY_BYTES, used + MEMORY_BYTES))
