"""Tell a crash that our way of running caused from a bug of the script."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import Sequence

from dm_labs.homework.findings import place
from dm_labs.homework.language import tr
from dm_labs.homework.running.guard import Guard
from dm_labs.homework.running.locations import crash_message, locate
from dm_labs.homework.running.notebooks import NeedsIPython

# How Python, compiled libraries and the systems say that a write was refused.
REFUSAL = r"(?i)^Refused|permission denied|read-?only (file|database)|unable to open database|(os |Win)error (5|32)\b"


class Stopped(BaseException):
    """The student's code was cut short. Not an Exception, so that their `except Exception` can't swallow it."""


def limit_note(guard: Guard, error: BaseException, skipped: Sequence[str] = ()) -> str:
    """What to say in the place of a crash that is our doing; else nothing. `skipped` are a notebook's lines."""
    text = " ".join(f"{type(error).__name__}: {error}".split())
    with guard.busy():
        why = cause(guard, error, text, skipped)
    where = "".join(
        f" ({place(locate(one.file)[0], one.line, locate(one.file)[1])})" for one in crash_message(error)[1][:1]
    )
    return why and tr(
        "The script stopped at a limit of this tool{where}: {error}. {why}", where=where, error=text[:300], why=why
    )


def cause(guard: Guard, error: BaseException, text: str, skipped: Sequence[str]) -> str:
    scratch = guard.scratch
    missed = Path(os.path.abspath(str(getattr(error, "filename", None) or scratch.folder)))
    is_missing = isinstance(error, (FileNotFoundError, ImportError)) or "does not exist" in text
    if isinstance(error, NeedsIPython):
        return tr("Write that line in plain Python.")
    if re.search(REFUSAL, text) or isinstance(error, subprocess.CalledProcessError):
        return tr("Only the scratch copy can be changed. Save to a relative path, such as out/model.pt.")
    if guard.misled or any(
        path in text.replace("\\\\", "\\") for path, was_written in guard.outside.items() if was_written
    ):
        return tr("What it wrote to a whole path went to the scratch copy. Use a relative path, such as out/model.pt.")
    if is_missing and scratch.files in missed.parents and scratch.original_of(missed).exists():
        return tr("The file could not be brought into the scratch copy. Put it on the script's drive.")
    if is_missing and skipped:
        return tr("It may need a line that was not run. Run that line yourself first.")
    if "is not in the subpath of" in text and scratch.folder.name in text:
        return tr("Large files and folders are only linked into the scratch copy. Leave out resolve().")
    return ""
