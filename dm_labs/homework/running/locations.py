"""Name a line of a running script as its author would."""

from __future__ import annotations

import os
import traceback
from pathlib import Path

from dm_labs.homework.language import tr
from dm_labs.recording.places import Place, Stack, stack_of
from dm_labs.system.console import cell_name

FOLDER = Path.cwd()  # now: a script may change it


def locate(file: str) -> tuple[str, int | None]:
    """The file, as short as it can be typed from here, and the cell if it is a notebook."""
    if name := file[1:-1] if file.startswith("<In[") else cell_name(file):
        return name, None
    notebook, mark, cell = file.rpartition(".ipynb#")
    path = Path(os.path.abspath(FOLDER / (notebook + ".ipynb" if mark else file)))
    return (path.relative_to(FOLDER) if FOLDER in path.parents else path).as_posix(), int(cell) if mark else None


def crash_message(error: BaseException) -> tuple[str, Stack]:
    stack = stack_of(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename:
        stack = (Place(error.filename, error.lineno or 1), *stack)
    text = " ".join(f"{type(error).__name__}: {error}".split())[:400]
    return tr("The script crashed: {error}", error=text), stack
