"""Results go to standard output and progress to standard error, on any console, from the first process only."""

from __future__ import annotations

import errno
import json
import os
import sys
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, ContextManager, Iterable, Sequence, TextIO, TypeVar

from dm_labs.system.context import set_variable
from dm_labs.system.errors import dependency

T = TypeVar("T")
IS_QUIET = ContextVar("is_quiet", default=False)
COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def is_leader() -> bool:
    """False in all but the first of torchrun's processes."""
    return os.environ.get("RANK", "0") == "0"


def ipython() -> Any:
    """The shell that this program runs in, or None."""
    return sys.modules["IPython"].get_ipython() if hasattr(sys.modules.get("IPython"), "get_ipython") else None


def cell_name(file: str) -> str | None:
    """Such as In[3]. IPython gives a cell's code the name of a temporary file."""
    name = getattr(getattr(ipython(), "compile", None), "format_code_name", lambda _: None)(file)
    return name[1] if name else None


def in_notebook() -> bool:
    shell = ipython()
    return hasattr(shell, "kernel") and "spyder" not in type(shell).__module__  # a terminal has none; Spyder no HTML


def showable(text: str, stream: TextIO) -> str:
    """The text, with escapes for the characters that the stream cannot show."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def silence(stream: TextIO) -> None:
    """Send a dead stream to nowhere, or Python would fail again when it flushes it at the end."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write_progress(text: str) -> None:
    """If nobody reads it any more, as after `| head`, the work goes on."""
    stream = sys.stdout if in_notebook() else sys.stderr  # a notebook shows standard error in red, like a failure
    try:
        print(showable(text, stream), end="", file=stream, flush=True)
    except OSError:
        silence(stream)


def say(message: str) -> None:
    if IS_QUIET.get():
        return
    if (messages := COLLECTED.get()) is not None:
        messages.append(message)
    elif is_leader():
        write_progress(message + "\n")


def collected(messages: list[str]) -> ContextManager[None]:
    """In this block and this thread, `say` adds to the list and prints nothing."""
    return set_variable(COLLECTED, messages)


def quiet() -> ContextManager[None]:
    """Turn `say` off, for work whose messages were already shown. A progress line still shows."""
    return set_variable(IS_QUIET, True)


def answer(text: str, end: str = "\n") -> None:
    if is_leader():
        try:
            print(showable(text, sys.stdout), end=end, flush=True)
        except OSError as error:
            raise BrokenPipeError() if error.errno == errno.EINVAL else error from None  # Windows' word for it


def answer_json(value: Any) -> None:
    readable = json.dumps(value, ensure_ascii=False)
    answer(readable if showable(readable, sys.stdout) == readable else json.dumps(value))


def some(values: Sequence[object], most: int = 5) -> str:
    """The first few values, for a message."""
    return ", ".join(map(str, values[:most])) + (", ..." if len(values) > most else "")


def counted(number: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(path: object) -> str:
    """A path as it must be typed in a command."""
    return f'"{path}"' if " " in str(path) else str(path)


class LogLines:
    """A stream for tqdm where a line cannot rewrite itself, as in a file. Each update becomes a line."""

    def write(self, text: str) -> None:
        if text.strip():
            write_progress(text.strip() + "\n")


def progress_line(form: str, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """A tqdm whose `bar_format` is `form`. It shows only if the work takes long, and is cleared at the end."""
    is_terminal = sys.stderr.isatty() and not in_notebook()
    seconds = 0.2 if is_terminal or in_notebook() else 10
    return dependency("tqdm").tqdm(
        items,
        bar_format=form,
        file=sys.stderr if is_terminal else sys.stdout if in_notebook() else LogLines(),
        disable=not is_leader(),
        delay=seconds,
        mininterval=seconds,
        miniters=0,
        ncols=200,
        dynamic_ncols=is_terminal,
        position=0,  # a validation's line takes the place of the training's
        leave=False,
        **options,
    )


def counting(batches: Sequence[T]) -> Iterable[T]:
    """The batches, with a progress line if they take long."""
    return progress_line("{n:,} of {total:,} batches done, the shortest first", batches)
