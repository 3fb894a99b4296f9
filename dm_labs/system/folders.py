"""Paths as users type them, and one run at a time in a folder."""

from __future__ import annotations

import os
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator

from dm_labs.system.console import is_leader
from dm_labs.system.errors import LabError, dependency

LOCK_FILE = ".lock"


def user_path(path: Any) -> Path:
    """With `~` for the home folder. One that names no known user stays as it is."""
    if not isinstance(path, (str, os.PathLike)):
        raise LabError(f"a path is needed, not {path!r}")
    return Path(os.path.expanduser(path))


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Find out now, not after minutes of training, whether the folder can be written and is ours alone.

    Only on a drive without locks can a killed process leave its lock behind. A folder that stays empty is removed.
    """
    with ExitStack() as undo:
        try:
            if is_leader():
                for new in [parent for parent in (folder, *folder.absolute().parents) if not parent.exists()][::-1]:
                    new.mkdir(exist_ok=True)
                    undo.callback(quietly, new.rmdir)
                undo.enter_context(locking(folder))
        except OSError as error:
            raise LabError(f"cannot write in {folder}: {error.strerror}. Give another --out") from error
        yield


@contextmanager
def locking(folder: Path) -> Iterator[None]:
    filelock = dependency("filelock")
    lock = filelock.FileLock(str(folder / LOCK_FILE))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise LabError(
            f"another run is writing in {folder}. Wait for it, or give another --out. "
            f"If there is no other run, delete {folder / LOCK_FILE}"
        ) from None
    except (NotImplementedError, OSError):  # some network drives have no locks
        (folder / LOCK_FILE).touch()  # but the folder must be writable
    try:
        yield
    finally:
        quietly((folder / LOCK_FILE).unlink)  # while it is locked. Windows refuses that, and there filelock removes it
        lock.release()


def quietly(action: Any) -> None:
    with suppress(OSError):
        action()
