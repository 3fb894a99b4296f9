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
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any, Callable

from dm_labs.homework.landlock import allow_writes_only_in
from dm_labs.homework.language import tr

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
# Compiled code raises no audit event. Only Linux can stop all of it: see landlock.py. These are the usual functions
# that write from there. Beside each is a function that finds the path among its arguments.
WRITERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch", "save"): lambda obj, f, *_, **__: f,
    ("torch.serialization", "save"): lambda obj, f, *_, **__: f,
    ("torch.jit", "save"): lambda m, f, *_, **__: f,
    ("torch.jit", "RecursiveScriptModule.save"): lambda self, f, *_, **__: f,
    ("safetensors", "serialize_file"): lambda tensor_dict, filename, *_, **__: filename,  # behind every save_file
    ("tokenizers", "Tokenizer.save"): lambda self, path, *_, **__: path,
    ("tokenizers", "models.Model.save"): lambda self, folder, *_, **__: folder,
    ("sentencepiece", "SentencePieceTrainer._Train"): lambda arg=None, model_prefix=None, **_: (
        model_prefix or (arg or "").partition("--model_prefix=")[2].partition(" --")[0]
    ),
    ("cv2", "imwrite"): lambda filename, *_, **__: filename,
}
WINDOWS = {"matplotlib": ["use"], "matplotlib.pyplot": ["show", "pause"]}  # they would wait for a click


def protect(scratch: Path) -> None:
    """From now on, this process writes only in the scratch folder, and starts no other program."""
    writable = [str(scratch)]
    with contextlib.suppress(ImportError):
        import matplotlib

        writable.append(matplotlib.get_cachedir())  # for its list of fonts
    allowed = {Path(os.path.realpath(folder)) for folder in [*writable, os.devnull]}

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
            check_path(database_file(arguments[0]) if event == "sqlite3.connect" else arguments[position])

    def checked(write: Callable[..., Any], find_path: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(write)
        def checked_write(*args: Any, **kwargs: Any) -> Any:
            check_path(find_path(*args, **kwargs))
            return write(*args, **kwargs)

        return checked_write

    waiting = set(WRITERS)
    plain_import = builtins.__import__

    def import_and_patch(*args: Any, **kwargs: Any) -> Any:
        """Patch a library as soon as it is loaded, before `from library import name` takes the name."""
        imported = plain_import(*args, **kwargs)
        for module, dotted in [writer for writer in waiting if writer[0] in sys.modules]:
            *parents, name = dotted.split(".")
            with contextlib.suppress(AttributeError, KeyError, TypeError):  # it is still loading, or another version
                owner = functools.reduce(lambda owner, part: vars(owner)[part], parents, sys.modules[module])
                setattr(owner, name, checked(getattr(owner, name), WRITERS[module, dotted]))
                waiting.remove((module, dotted))
        for module in WINDOWS.keys() & sys.modules.keys():
            for name in WINDOWS[module]:
                setattr(sys.modules[module], name, do_nothing)
        return imported

    builtins.__import__ = import_and_patch
    sleep = time.sleep
    time.sleep = lambda seconds: sleep(min(float(seconds), 0.1))  # a long wait could not be interrupted
    sys.dont_write_bytecode = True
    allow_writes_only_in([*writable, "/dev"])  # /dev has shared memory too
    sys.addaudithook(audit)
    cap_memory()


def database_file(name: Any) -> Any:
    """SQLite also takes a URI, such as file:/data/results.db?mode=rw."""
    is_uri = isinstance(name, str) and name.startswith("file:")
    return urllib.request.url2pathname(urllib.parse.urlsplit(name).path) if is_uri else name


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """Stands in for a function that would open a window."""


def cap_memory() -> None:
    """On Linux only, where this limit counts all the memory that a process asks for."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit already
            used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY_BYTES, used + MEMORY_BYTES))
