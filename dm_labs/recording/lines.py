"""Record a forward pass line by line: each of the user's statements, with the tensors that it made."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Callable, Iterator, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.recording import places
from dm_labs.recording.holders import named_tensors, tensors_held
from dm_labs.recording.observer import unobserved
from dm_labs.recording.origins import Input
from dm_labs.recording.statements import UserStatement, statement_at
from dm_labs.recording.tensors import TensorFollower

MOST_STEPS = 20_000
MOST_VALUES = 4  # tensors that are kept of a line
CORNER = 64  # rows and columns that are kept of a tensor


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    corners: list[Tensor]  # the last two axes, at index 0 of the others. With three axes, also x[:, 0]
    input: Input | None  # whose tokens it stands for
    input_axes: tuple[int | None, ...]  # for each axis, the axis of that input which it runs along
    not_finite: dict[str, int]  # how many of all its numbers are NaN, and how many are infinite


@dataclass(eq=False)
class Step:
    file: str  # empty inside a library's module
    statement: UserStatement
    values: list[Value] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    has_failed: bool = False


@dataclass(eq=False)
class Call:
    """One run of a module, or of a function of the user's."""

    title: str
    name: str  # the module's, within the model
    module: nn.Module | None
    given: Tensor | None
    file: str = ""
    steps: list[Step] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    attentions: list[int] = field(default_factory=list)


class LineRecorder(TensorFollower):
    """A subclass may override `beginning` and `ended`, which come around each outermost call of a model."""

    def __init__(self) -> None:
        self.open: list[Call] = []
        self.names: dict[nn.Module, str] = {}
        super().__init__()

    def start(self, inputs: Any) -> None:
        super().start(inputs)
        self.roots: list[Step] = []  # the lines that called the model
        self.step_count = 0

    def beginning(self, module: nn.Module, method: str, inputs: Any) -> None:
        self.start(inputs)
        self.names = {part: name for name, part in module.named_modules()}

    def ended(self, call: Call) -> None:
        """It returned a tensor."""

    def running(self) -> tuple[str, Tensor | None]:
        call = next(call for call in self.open[::-1] if call.module is not None)
        call.attentions.append(len(self.attentions))
        return call.name or call.title, call.given

    def enter(self, module: nn.Module | None, title: str, inputs: Any, caller: FrameType | None = None) -> Call:
        if not self.open:
            assert module is not None
            self.beginning(module, title, inputs)
            frame = caller or next(places.own_frames(), None)
            file, line, _ = places.place_of(frame) if frame else places.Place("", 0)
            self.roots.append(Step(file, statement_at(file, line) if frame else UserStatement(0, title)))
            self.is_following = True
        call = Call(
            title, self.names.get(module, "") if module is not None else "", module, next(tensors_held(inputs), None)
        )
        steps = self.open[-1].steps if self.open else self.roots
        steps += [] if steps else [Step("", UserStatement(0, ""))]
        if self.step_count < MOST_STEPS:
            steps[-1].calls.append(call)
        self.open.append(call)
        return call

    def leave(self, call: Call, result: Any, has_failed: bool) -> None:
        if self.open[-1:] != [call]:
            return
        self.open.pop()
        call.values = self.values_of({"": result})
        if not self.open:
            self.is_following = False
            self.roots[-1].values = call.values
            self.roots[-1].has_failed = has_failed
            if call.values:
                self.ended(call)

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        if not self.open and is_constructing():
            return run()
        if self.open and not self.modules and self.open[0].module is module:
            self.open.clear()  # a method such as `generate` calls the model: that call is the pass
        with unobserved():
            call = self.enter(module, type(module).__name__, (args, kwargs))
        try:
            result = run()
        except BaseException:
            self.leave(call, None, True)
            raise
        with unobserved():
            self.leave(call, result, False)
        return result

    def function_called(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if not places.is_own(code.co_filename) or code.co_name.startswith("<") or code.co_flags & inspect.CO_GENERATOR:
            return None
        if not self.open and not (places.place_of(frame).in_module and not code.co_name.startswith("__")):
            return None
        with unobserved():
            owner = places.owner_of(frame)
            inputs = list(frame.f_locals.values())
            top = self.open[-1] if self.open else None
            if top and owner is not None and top.module is owner and not top.file and code.co_name == "forward":
                call, is_apart = top, False
            elif top:
                call, is_apart = self.enter(None, code.co_name, inputs), True
            elif isinstance(owner, nn.Module) and list(tensors_held(inputs)) and not is_constructing():
                caller = next((one for one in places.own_frames() if one is not frame), None)
                call, is_apart = self.enter(owner, f"{type(owner).__name__}.{code.co_name}", inputs, caller), True
            else:
                return None
        call.file = places.place_of(frame).file
        return functools.partial(self.function_event, call, is_apart)

    def function_event(self, call: Call, is_apart: bool, frame: FrameType, event: str, given: Any) -> Any:
        step = call.steps[-1] if call.steps else None
        statement = statement_at(call.file, places.place_of(frame).line) if event == "line" else None
        with unobserved():
            if event == "exception" and step:
                step.has_failed = True
            elif event == "return" or (statement and (step is None or statement != step.statement)):
                if step and (event == "line" or not step.has_failed):  # a line follows only a caught exception
                    self.finish(step, frame, given)
                if statement and self.step_count < MOST_STEPS:
                    self.step_count += 1
                    self.latest = None
                    call.steps.append(Step(call.file, statement))
                elif event == "return" and is_apart:
                    self.leave(call, given, bool(step and step.has_failed))
        return frame.f_trace if self.step_count < MOST_STEPS or is_apart else None

    def finish(self, step: Step, frame: FrameType, returned: Any) -> None:
        """What a statement made is what it assigned or returned; or else, the result of its last operation."""
        made = {}
        for target in step.statement.targets:
            name, *attributes = target.split(".")
            made[target] = functools.reduce(lambda x, key: getattr(x, key, None), attributes, frame.f_locals.get(name))
        if not made and not step.statement.is_header and not step.statement.code.startswith(("assert", "print")):
            made[""] = returned if step.statement.code.startswith("return") else self.latest
        step.values = step.values or self.values_of(made)
        step.has_failed = False

    def values_of(self, made: dict[str, Any]) -> list[Value]:
        found = [(key, x) for name, value in made.items() for key, x in named_tensors(value, name) if not x.is_nested]
        return [
            Value(name, tuple(x.shape), corners(x), self.origins.input_of(x), self.origins.axes_of(x), not_finite(x))
            for name, x in found[:MOST_VALUES]
        ]

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        previous = sys.gettrace()
        sys.settrace(self.function_called)
        try:
            with super().observing():
                yield
        finally:
            sys.settrace(previous)


def is_constructing() -> bool:
    """A module's constructor may run one of its parts, to measure it. That is no pass."""
    return any(one.f_code.co_name == "__init__" and places.place_of(one).in_module for one in places.own_frames())


def not_finite(x: Tensor) -> dict[str, int]:
    if x.is_meta or x.is_sparse or not x.is_floating_point() or x.detach().float().sum().isfinite():
        return {}
    counts = {"NaN": x.isnan().sum(), "∞": x.isposinf().sum(), "-∞": x.isneginf().sum()}
    return {name: int(count) for name, count in counts.items() if count}


def corners(x: Tensor) -> list[Tensor]:
    if x.is_meta or x.is_sparse or not x.numel():
        return []
    x = torch.atleast_2d(x.detach())
    planes = [x[(0,) * (x.dim() - 2)], *([x[:, 0]] if x.dim() == 3 else [])]
    return [
        (one.real if x.is_complex() else one)[:CORNER, :CORNER].to("cpu", torch.float32, copy=True) for one in planes
    ]
