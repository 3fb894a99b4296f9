"""Paths as users type them, and one run at a time in a folder."""

from __future__ import annotations

import errno
import os
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Iterator

from dm_labs.system.console import is_leader
from dm_labs.system.errors import LabError

LOCK_FILE = ".lock"


def user_path(path: Any) -> Path:
    """With `~` for the home folder. One that names no known user stays as it is."""
    if not isinstance(path, (str, os.PathLike)):
        raise LabError(f"a path is needed, not {path!r}")
    return Path(os.path.expanduser(path))


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Find out now, not after minutes of training, whether the folder can be written and is ours alone.

    The system frees the lock when the process ends, however it ends. A folder that stays empty is removed again.
    """
    with ExitStack() as undo:
        try:
            if is_leader():
                for new in [parent for parent in (folder, *folder.absolute().parents) if not parent.exists()][::-1]:
                    new.mkdir(exist_ok=True)
                    undo.callback(quietly, new.rmdir)
                file = undo.enter_context(open(folder / LOCK_FILE, "ab"))
                if not locked(file):
                    raise LabError(f"another run is writing in {folder}. Wait for it, or give another --out")
                undo.callback(release, file)
        except OSError as error:
            raise LabError(f"cannot write in {folder}: {error.strerror}. Give another --out") from error
        yield


def locked(file: BinaryIO) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))  # else its holder has just removed it
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN, errno.ENOENT)  # some network drives have no locks
    return True


def release(file: BinaryIO) -> None:
    if sys.platform == "win32":
        file.close()  # there an open file cannot be removed; elsewhere it must go while it is still locked
    quietly(Path(file.name).unlink)


def quietly(action: Any) -> None:
    with suppress(OSError):
        action()
