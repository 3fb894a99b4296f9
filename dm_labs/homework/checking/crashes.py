"""Tell a crash that any input would cause from one that ours may have caused.

Only the kind of error and the values on its line count. Its text is shown, and never read.
"""

from __future__ import annotations

import ast
import difflib
import inspect
import textwrap
import traceback
from collections import Counter
from types import FrameType, ModuleType
from typing import Any, Iterator, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.findings import at
from dm_labs.homework.language import tr
from dm_labs.homework.running.limits import Stopped
from dm_labs.recording import places

UNKNOWN: Any = object()
TAKE_WHOLE_NUMBERS = ("range", "view", "reshape", "Linear", "zeros", "ones")


class ErrorLine(NamedTuple):
    """One of the student's lines that an error passed through."""

    frame: FrameType
    line: int
    definition: Definition

    @property
    def where(self) -> str:
        return self.definition.chunk.where(self.line)

    def nodes(self) -> Iterator[ast.AST]:
        """Those of the statements at this line, the innermost first. The body of an `if` or a loop is left out."""
        statements = [node for node in self.definition.nodes if isinstance(node, ast.stmt)]
        here = [one for one in statements if one.lineno <= self.line <= (one.end_lineno or 0)]
        for statement in (one for one in here[::-1] if one.lineno == here[-1].lineno):
            yield statement
            for child in ast.iter_child_nodes(statement):
                yield from [] if isinstance(child, ast.stmt) else ast.walk(child)

    def value(self, node: ast.expr) -> Any:
        try:
            return eval(
                compile(ast.Expression(node), "<check>", "eval"), {**self.frame.f_globals, **self.frame.f_locals}
            )
        except Exception:
            return UNKNOWN


def steps_of(error: BaseException, submission: Submission) -> list[ErrorLine]:
    """The innermost first."""
    lines = [(frame, line or 1) for frame, line in traceback.walk_tb(error.__traceback__)]
    found = [
        ErrorLine(*step, one)
        for step in lines
        for one in submission.definitions
        if one.holds(step[0].f_code.co_filename, step[1])
    ]
    return found[::-1]


def pieces_in(error: BaseException, submission: Submission) -> list[Definition]:
    """The pieces that were running, the innermost first."""
    return [step.definition for step in steps_of(error, submission) if step.definition.piece.name]


def stack_of(error: BaseException) -> places.Stack:
    return places.stack_of(traceback.walk_tb(error.__traceback__))


def text_of(error: BaseException) -> str:
    text = textwrap.shorten(str(error), 300, placeholder=" [...]").rstrip(".")
    return text if isinstance(error, Stopped) else f"{type(error).__name__}: {text}"


def describe(error: BaseException, submission: Submission, otherwise: str) -> str:
    steps = steps_of(error, submission)
    return at(steps[0].where if steps else otherwise, text_of(error))


def missing_name(error: BaseException, submission: Submission) -> str | None:
    """For a NameError, the name."""
    for step in steps_of(error, submission)[:1] if isinstance(error, NameError) else []:
        names = [node for node in step.nodes() if isinstance(node, ast.Name)]
        bound = {node.arg for node in step.nodes() if isinstance(node, ast.arg)}
        bound |= {
            name.id
            for loop in step.nodes()
            if isinstance(loop, ast.comprehension)
            for name in ast.walk(loop.target)
            if isinstance(name, ast.Name)
        }
        read = [node for node in names if isinstance(node.ctx, ast.Load) and node.id not in bound]
        return next((node.id for node in read if step.value(node) is UNKNOWN), None)
    return None


def excuse_for(name: str | None, unbound: dict[str, str]) -> str | None:
    """Why the student's own run might have had that name."""
    reason = name and (unbound.get(name) or unbound.get("*"))
    return reason and tr("it needs `{name}`, but {reason}", name=name, reason=reason)


def plain_bug(error: BaseException, submission: Submission, has_own_parts: bool = True) -> str | None:
    """An undefined name or attribute, or one of their calls that does not fit what it calls. It is wrong on any input.

    Without `has_own_parts`, we chose the parts that it calls, so a call that does not fit them proves nothing.
    """
    for step in steps_of(error, submission)[:1]:
        owner = step.frame.f_locals.get("self")
        if isinstance(error, AttributeError) and isinstance(owner, nn.Module) and "_modules" not in vars(owner):
            return at(step.where, tr("its `__init__` must call super().__init__() first"))
        if isinstance(error, UnboundLocalError):
            is_plain = True
        elif isinstance(error, NameError):
            is_plain = not excuse_for(missing_name(error, submission), submission.unbound)
        elif isinstance(error, AttributeError):
            attributes = [node for node in step.nodes() if isinstance(node, ast.Attribute)]
            is_plain = any(is_undefined(node, step, submission, has_own_parts) for node in attributes)
        elif isinstance(error, TypeError):
            is_plain = any(is_misfit(node, step, has_own_parts) for node in step.nodes() if isinstance(node, ast.Call))
        else:
            is_plain = isinstance(error, ValueError) and has_own_parts and unpacks_a_part(error, step)
        if is_plain:
            return at(step.where, text_of(error))
    return None


def is_undefined(node: ast.Attribute, step: ErrorLine, submission: Submission, has_own_parts: bool) -> bool:
    owner = step.value(node.value)
    if owner is UNKNOWN or not isinstance(node.ctx, ast.Load) or hasattr(owner, node.attr):
        return False
    if isinstance(owner, Tensor):  # it may be ours, where they expect an object that holds tensors
        return bool(difflib.get_close_matches(node.attr, dir(Tensor), cutoff=0.8))
    if isinstance(owner, nn.Module):
        is_self = owner is step.frame.f_locals.get("self")
        is_early = is_self and step.frame.f_code.co_name == "__init__"
        return (is_self or has_own_parts) and (is_early or node.attr not in attributes_set(submission, type(owner)))
    return isinstance(owner, (ModuleType, super, type)) or inspect.isroutine(owner)


def attributes_set(submission: Submission, kind: type) -> set[str]:
    """Each name that a line could have given to an object of that class."""

    def stores(tree: ast.AST) -> list[ast.Attribute]:
        return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]

    related = [
        one.node
        for one in submission.definitions
        if one.value in kind.__mro__ or kind in getattr(one.value, "__mro__", ())
    ]
    inside = [node for tree in related for node in stores(tree)]
    on_others = Counter(
        node.attr for node in submission.assignments if isinstance(node, ast.Attribute) and not is_of_self(node)
    )
    from_outside = on_others - Counter(node.attr for node in inside if not is_of_self(node))
    quoted = {str(node.value) for tree in related for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    return {*(node.attr for node in inside if is_of_self(node)), *from_outside, *quoted}  # register_buffer quotes it


def is_of_self(node: ast.Attribute) -> bool:
    return getattr(node.value, "id", "") == "self"


def is_misfit(call: ast.Call, step: ErrorLine, has_own_parts: bool) -> bool:
    """Whether it has too many or too few arguments, or calls what cannot be called."""
    if isinstance(call.func, ast.Attribute) and getattr(getattr(call.func.value, "func", None), "id", "") == "super":
        given = [step.value(one) for one in call.func.value.args]  # type: ignore[attr-defined]
        return len(given) == 2 and isinstance(given[0], type) and not isinstance(given[1], given[0])
    function = step.value(call.func)
    sizes = [step.value(one) for one in call.args if not isinstance(one, (ast.Starred, ast.Constant))]
    if getattr(function, "__name__", "") in TAKE_WHOLE_NUMBERS:  # as in range(d_model / 2)
        if any(isinstance(size, nn.Module) or (isinstance(size, float) and size.is_integer()) for size in sizes):
            return True
    if isinstance(function, nn.Module):
        function = function.forward if has_own_parts else UNKNOWN
    if isinstance(function, (ModuleType, tuple)):
        return True
    return misfit(call, function) is not None


def misfit(call: ast.Call, function: Any, skip: int = 0) -> str | None:
    """Why the function cannot take these arguments, after `skip` others."""
    if any(isinstance(one, ast.Starred) for one in call.args) or any(one.arg is None for one in call.keywords):
        return None
    code = (
        inspect.getattr_static(function, "__init__")
        if isinstance(function, type)
        else getattr(function, "__func__", function)
    )
    if not inspect.isfunction(code):  # it is unknown, or compiled
        return None
    signature = inspect.signature(function)
    try:
        signature.bind(*[None] * (skip + len(call.args)), **{str(one.arg): None for one in call.keywords})
    except TypeError as error:
        return str(error)
    return None


def unpacks_a_part(error: BaseException, step: ErrorLine) -> bool:
    """As in `output, weights = self.attention(x)`, where it returns one tensor."""
    statement = next(step.nodes())
    is_raised_here = list(traceback.walk_tb(error.__traceback__))[-1][0] is step.frame
    if not (is_raised_here and isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)):
        return False
    called = step.value(statement.value.func)
    is_theirs = isinstance(called, nn.Module) or inspect.isfunction(getattr(called, "__func__", called))
    return is_theirs and isinstance(statement.targets[0], ast.Tuple)


def is_meant(error: BaseException, submission: Submission) -> bool:
    """Whether it comes from their own `raise` or `assert`."""
    return any(isinstance(next(step.nodes()), (ast.Raise, ast.Assert)) for step in steps_of(error, submission)[:1])


def is_the_machines(error: BaseException, submission: Submission) -> bool:
    """Whether it may come from what is missing here: a file, a library, memory or a GPU."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    values = [
        step.value(node)
        for step in steps_of(error, submission)[:1]
        for node in step.nodes()
        if isinstance(node, (ast.Name, ast.Attribute, ast.JoinedStr))
    ]
    modules += [value.__name__ for value in values if isinstance(value, ModuleType)]
    devices = [str(value) for value in values if isinstance(value, (str, torch.device))]
    needs_gpu = any(name.startswith(("torch.cuda", "torch.mps", "cuda", "mps")) for name in [*modules, *devices])
    return needs_gpu or isinstance(error, (NameError, ImportError, OSError, MemoryError, EOFError))
