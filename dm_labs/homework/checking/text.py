"""Bugs that a piece's text proves, also in lines that its call did not reach."""

from __future__ import annotations

import ast
import builtins
import math
import re
from typing import Any, Iterator

import torch
import torch.nn as nn

from dm_labs.homework.checking.crashes import attributes_set, is_of_self, misfit
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.findings import at
from dm_labs.homework.language import tr

LIBRARIES = (torch, nn, nn.functional, math)


def bug_in_the_text(subject: Definition, submission: Submission) -> str | None:
    nodes = [node for method in subject.functions for statement in method.body for node in ast.walk(statement)]
    found = [*undefined(nodes, subject, submission), *([] if subject.is_outdated else misfits(nodes, subject))]
    for forward in (one for one in subject.functions if one.name == "forward"):
        if not any(isinstance(node, (ast.Return, ast.Raise)) for node in ast.walk(forward)):
            found.append((forward.lineno, tr("returned None: is the `return` missing?")))
    return next((at(subject.chunk.where(line), message) for line, message in sorted(found)), None)


def undefined(nodes: list[ast.AST], subject: Definition, submission: Submission) -> Iterator[tuple[int, str]]:
    names = {*subject.namespace, *dir(builtins), *submission.unbound, *["*"] * submission.is_live}
    names |= {name for node in submission.assignments if isinstance(node, ast.Global) for name in node.names}
    is_plain = getattr(subject.value, "__bases__", None) == (nn.Module,) and not subject.says("setattr|__dict__")
    is_plain = (
        is_plain
        and "self.add_module" not in subject.text
        and "register_" not in re.sub(r"register_\w+\(\s*[\"']", "", subject.text)
    )
    attributes = (
        {*dir(subject.value), *dir(nn.Module()), *attributes_set(submission, subject.value)} if is_plain else ()
    )
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in subject.globals_read and not {node.id, "*"} & names:
            yield node.lineno, tr("`{name}` is used, but nothing ever sets it", name=node.id)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in subject.globals_read:
            owner = subject.namespace.get(node.value.id)  # type: ignore[attr-defined]
            if (
                any(owner is one for one in LIBRARIES)
                and not hasattr(owner, node.attr)
                and not subject.says("hasattr|Try")
            ):
                yield node.lineno, tr("`{name}` does not exist", name=f"{node.value.id}.{node.attr}")  # type: ignore[attr-defined]
        elif isinstance(node, ast.Attribute) and is_plain and is_of_self(node):
            if node.attr not in attributes and not node.attr.startswith("__"):
                yield node.lineno, tr("`{name}` is used, but nothing ever sets it", name=f"self.{node.attr}")


def misfits(nodes: list[ast.AST], subject: Definition) -> Iterator[tuple[int, str]]:
    """Calls of the student's own classes and parts, with too many or too few arguments."""

    def theirs(node: Any) -> Any:
        name = getattr(getattr(node, "func", None), "id", "")
        is_global = name in subject.globals_read
        return next((one.value for one in subject.uses if is_global and one.value is subject.namespace.get(name)), None)

    kinds: dict[str, set[Any]] = {}  # the classes of each `self.name`
    for assignment in (node for node in ast.walk(subject.node) if isinstance(node, ast.Assign)):
        for target in (one for one in assignment.targets if isinstance(one, ast.Attribute) and is_of_self(one)):
            kinds.setdefault(target.attr, set()).add(theirs(assignment.value))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        cause = theirs(call) and misfit(
            call,
            theirs(call).__init__ if isinstance(theirs(call), type) else theirs(call),
            isinstance(theirs(call), type),
        )
        if isinstance(call.func, ast.Attribute) and is_of_self(call.func) and len(kinds.get(call.func.attr, ())) == 1:
            (kind,) = kinds[call.func.attr]
            cause = hasattr(kind, "forward") and misfit(call, kind.forward, skip=1)
        if cause:
            yield call.lineno, tr("this call does not fit the signature of what it calls: {cause}", cause=cause)
