"""Check a class or a model that exists in this process, as in a notebook's cell."""

from __future__ import annotations

import ast
import inspect
import sys
from typing import Any, Callable, Sequence

import torch
import torch.nn as nn

from dm_labs.homework.checking.checker import in_order, judge_all, not_judged
from dm_labs.homework.checking.crashes import pieces_in, text_of
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.recognition import recognise
from dm_labs.homework.checking.sizes import literals_in
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.checking.weights import whole_copy
from dm_labs.homework.findings import Finding
from dm_labs.homework.language import tr
from dm_labs.homework.running.in_place import in_scratch_copy
from dm_labs.homework.running.sources import chunk_of
from dm_labs.system.errors import LabError


def check_object(subject: Any, inputs: Sequence[Any] = ()) -> list[Finding]:
    """A class or function; or a model as it was built, and each class inside it. And any buggy piece that they use."""
    is_model = isinstance(subject, nn.Module)
    values = [type(module) for module in subject.modules()] if is_model else [subject]
    asked = list(filter(None, map(definition_of, dict.fromkeys(values))))
    if not asked:
        name = getattr(subject, "__name__", type(subject).__name__)
        raise LabError(
            tr(
                "check takes a path, or a class, function or model from your own file or notebook: not {name}",
                name=name,
            )
        )
    definitions = list(asked)
    for definition in definitions:  # and what they use, so that they are not blamed for it
        for value in (definition.namespace.get(word) for word in definition.words):
            if callable(value) and all(getattr(value, "__name__", "") != other.name for other in definitions):
                definitions += filter(None, [definition_of(value)])
    trees = [definition.chunk.parse()[0] for definition in definitions]
    submission = Submission(definitions, is_live=True, trees=trees, literals=literals_in(trees))
    with torch.random.fork_rng([]), in_scratch_copy():
        submission.live = whole_copy(subject) if is_model else None
        if inputs:
            observe_call(submission.live if is_model else subject, inputs, submission)
        findings = judge_all(submission)
    asked += [one for one, finding in findings.items() if finding.failed and one not in asked]
    return in_order([findings.get(one) or not_judged(one.chunk, one.node) for one in asked])


def observe_call(function: Callable[..., Any], inputs: Sequence[Any], submission: Submission) -> None:
    """The student's own call, on copies of its tensors."""
    recognise(submission.definitions)
    inputs = [x.detach().to("cpu", copy=True) if isinstance(x, torch.Tensor) else x for x in inputs]
    try:
        with submission.recording(), torch.no_grad():
            function(*inputs)
    except Exception as error:
        if not pieces_in(error, submission):
            raise LabError(tr("these inputs could not be run: {error}", error=text_of(error))) from None
        submission.crashes[error] = "check()"
        submission.calls.forget(error)


def definition_of(value: Any) -> Definition | None:
    """None for a library's code, and where Python has kept no source. In a notebook, only methods have one."""
    functions = [inspect.unwrap(one) for one in (vars(value).values() if isinstance(value, type) else [value])
                 if inspect.isfunction(one)]  # fmt: skip
    package = str(getattr(value, "__module__", "")).split(".")[0]
    if not functions or package in (
        "torch",
        "numpy",
        "einops",
        "dm_labs",
        *getattr(sys, "stdlib_module_names", ["copy"]),
    ):
        return None
    code, namespace = functions[0].__code__, functions[0].__globals__
    chunk = chunk_of(code)
    nodes = [node for node in ast.walk(chunk.parse()[0]) if isinstance(node, (ast.ClassDef, ast.FunctionDef))]
    for node in nodes:
        if node.name == value.__name__ and code.co_firstlineno <= (node.end_lineno or 0):
            return Definition(value, node, chunk, namespace)
    return None
