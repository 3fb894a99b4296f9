"""Record the arguments that the student's classes and functions really get, while their own code runs."""

from __future__ import annotations

import contextlib
import inspect
import sys
import traceback
from collections import Counter
from types import FrameType
from typing import Any, Container, Iterator

import torch
import torch.nn as nn

CALLER = "<caller>"  # among the arguments stand the file and line of the call
MOST_LOOKS = 12  # at the calls of one function
MOST_WEIGHTS = 60_000_000  # a larger object is too slow to test. Lesson 9's model has 46 million
MOST_WORK = 10 * MOST_WEIGHTS  # weights times the tokens of one sentence
MOST_WEIGHTS_BUILT = 3 * MOST_WEIGHTS  # by one statement


class EnoughSeen(BaseException):
    """Training begins, or a huge model is being built. Nothing more is needed from the script."""


class Calls:
    """For each function, the arguments of the call that tells most. A method's include its `self`."""

    def __init__(self) -> None:
        self.best: dict[Any, dict[str, Any]] = {}
        self.looks: Counter[Any] = Counter()

    @contextlib.contextmanager
    def recording(self, files: Container[str], stops: bool = False) -> Iterator[None]:
        """With `stops`, it raises EnoughSeen."""
        weights = 0
        self.looks.clear()

        def trace(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal weights
            code = frame.f_code
            if code.co_filename in files or code.co_name == "forward":
                with contextlib.suppress(Exception):  # an error here would reach the student's code
                    self.see(frame)
            elif stops and code is nn.Module.register_parameter.__code__:
                weights += getattr(frame.f_locals["param"], "numel", int)()
                if weights > MOST_WEIGHTS_BUILT:
                    raise EnoughSeen
            elif stops and code is torch.autograd.backward.__code__:
                raise EnoughSeen

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(previous)

    def see(self, frame: FrameType) -> None:
        code = frame.f_code
        if not code.co_argcount:
            return
        first = frame.f_locals.get(code.co_varnames[0])
        key = (code, type(first) if code.co_name in ("__init__", "forward") else None)
        self.looks[key] += 1
        if self.looks[key] <= MOST_LOOKS:
            caller = frame.f_back or frame
            arguments = {**frame.f_locals, CALLER: (caller.f_code.co_filename, caller.f_lineno)}
            if key not in self.best or worth(arguments) > worth(self.best[key]):
                self.best[key] = arguments

    def forget(self, error: BaseException) -> None:
        """A call that ended in a crash may have had bad arguments."""
        running = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
        self.best = {key: arguments for key, arguments in self.best.items() if key[0] not in running}

    def of(self, function: Any, owner: type | None = None) -> dict[str, Any]:
        """Empty if it was never called. A method is asked for with its class."""
        return self.best.get((getattr(inspect.unwrap(function), "__code__", None), owner), {})


def worth(arguments: dict[str, Any]) -> tuple[bool, bool, int]:
    """A call of a small module is best; then one on a fit input; then one with a mask."""
    tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
    module = next((value for value in arguments.values() if isinstance(value, nn.Module)), None)
    return weights_of(module) <= MOST_WEIGHTS, any(is_fit(x, module) for x in tensors[:1]), len(tensors)


def weights_of(module: Any) -> int:
    """A function has none, and nor has a module that is still being built."""
    return sum(weight.numel() for weight in module.parameters()) if "_modules" in getattr(module, "__dict__", ()) else 0


def is_fit(x: torch.Tensor, module: Any) -> bool:
    """Whether it is a batch of pictures, or of sequences that are long enough to hide a token, and quick to test."""
    if x.is_nested or x.dim() < 2 + x.is_floating_point():
        return False
    if x.dim() > 3:
        return x.size(2) > 2
    return x.size(1) > 2 and x.size(1) * weights_of(module) <= MOST_WORK
