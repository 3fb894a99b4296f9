"""Write a file whole or not at all."""

from __future__ import annotations

import os
import time
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Iterator

from dm_labs.system.console import say
from dm_labs.system.errors import LabError

WAITS = (0.05, 0.1, 0.25, 0.5, 1.0)  # seconds between tries


@contextmanager
def replacing(path: Path, spare: Path | None = None) -> Iterator[BinaryIO]:
    """Give a file to write. It takes the place of `path` only once it is complete and on the disk.

    Windows cannot replace a file that another program has open. If that lasts, it is saved as `spare`, if given.
    """
    partial = path.with_name(path.name + ".part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            try:
                replace_patiently(partial, path)
            except PermissionError:
                if spare is None:
                    raise
                replace_patiently(partial, spare)
                say(f"{path} is open in another program, so it was saved as {spare.name}, which is read in its place")
            else:
                if spare is not None:
                    spare.unlink(missing_ok=True)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise LabError(f"cannot write {path}: {error.strerror or error}") from error


def replace_patiently(source: Path, target: Path) -> None:
    """A virus scanner or a preview holds a file for a moment only."""
    for wait in WAITS:
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(wait)
    os.replace(source, target)
