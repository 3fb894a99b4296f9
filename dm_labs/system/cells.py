"""Which cell of the running notebook some code was typed in.

Python cannot say: it gets a cell without its `%%time` line and leading blank lines, under a temporary file's name.
IPython's history has each cell as it was typed, in every version and in Colab.
"""

from __future__ import annotations

import functools
import linecache
import re
from types import CodeType
from typing import Iterator, NamedTuple

from dm_labs.system.console import ipython

NOT_COMPILED = re.compile(r"(?:[ \t]*\n|[ \t]*%%(?:time|capture)\b.*\n)*")


class TypedCell(NamedTuple):
    name: str  # such as In[3]
    python: str  # as Python got it
    lines_above: int  # add it to Python's line number, for the one that the notebook shows


def history() -> list[str]:
    """Each cell that has been run, by its number. The last one is running."""
    return getattr(getattr(ipython(), "history_manager", None), "input_hist_raw", [])


def cell_of(code: CodeType) -> TypedCell | None:
    cells = history()
    return search(code, code.co_filename, len(cells)) if cells else None


@functools.lru_cache(maxsize=1024)
def search(code: CodeType, file: str, count: int) -> TypedCell | None:
    """Equal code may be in two files, and a cell may be run again: `file` and `count` keep those apart in the cache."""
    text = "".join(linecache.getlines(file)).strip()
    for number, typed in reversed(list(enumerate(history()[:count]))):
        start, python = as_python(typed)
        if file.startswith("<timed"):  # all such cells have that one name, and Python keeps no text for them
            is_it = "%%time" in start and (number == count - 1 if code.co_name == "<module>" else defines(python, code))
        else:
            is_it = bool(text) and python.strip() == text
        if is_it:
            return TypedCell(f"In[{number}]", python, start.count("\n"))
    return None


@functools.lru_cache(maxsize=None)
def as_python(typed: str) -> tuple[str, str]:
    """The lines that IPython takes off the top, and what it makes of the rest."""
    rest = NOT_COMPILED.sub("", typed, count=1)
    try:
        return typed[: len(typed) - len(rest)], ipython().input_transformer_manager.transform_cell(rest)
    except (SyntaxError, RuntimeError):  # it never ran
        return "", ""


def defines(python: str, function: CodeType) -> bool:
    try:
        return function in codes_in(ipython().compile(python, "<cell>", "exec"))
    except (SyntaxError, ValueError):
        return False


def codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from codes_in(constant)
