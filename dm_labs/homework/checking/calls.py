"""Record the arguments that the student's functions really get, while their own code runs."""

from __future__ import annotations

import contextlib
import inspect
import sys
from types import FrameType
from typing import Any, Container, Dict, Iterator, Tuple

Calls = Dict[Tuple[str, int], Dict[str, Any]]  # a function's file and first line -> the arguments of its first call


class TrainingBegan(BaseException):
    """The first forward pass is over, and nothing more is needed from the script."""


@contextlib.contextmanager
def recording(calls: Calls, files: Container[str]) -> Iterator[None]:
    def trace(frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if code.co_filename in files:
            if (code.co_filename, code.co_firstlineno) not in calls and code.co_flags & inspect.CO_NEWLOCALS:
                calls[code.co_filename, code.co_firstlineno] = dict(frame.f_locals)
        elif code.co_name == "backward" and frame.f_globals.get("__name__") == "torch.autograd":
            raise TrainingBegan

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def arguments_of(calls: Calls, function: Any) -> dict[str, Any]:
    """Of a class, those of `__init__`. Empty if it was never called."""
    code = getattr(inspect.unwrap(function.__init__ if inspect.isclass(function) else function), "__code__", None)
    return calls.get((code.co_filename, code.co_firstlineno), {}) if code else {}
