"""Check a class or a model that exists in this process, as in a notebook's cell."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn

from dm_labs.homework.checking.bench import Findings
from dm_labs.homework.checking.checker import in_order, judge_all, not_judged
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.loading import Homework
from dm_labs.homework.checking.values import literals_in
from dm_labs.homework.findings import Finding
from dm_labs.homework.language import tr
from dm_labs.homework.running.in_place import in_scratch_copy
from dm_labs.homework.running.notebooks import read_cell
from dm_labs.homework.running.sources import Chunk
from dm_labs.system.console import cell_name, ipython
from dm_labs.system.errors import LabError


def check_object(subject: Any) -> list[Finding]:
    """A class or function; or a model as it was built, and each class inside it. And any faulty piece that they use."""
    is_model = isinstance(subject, nn.Module)
    values = [type(module) for module in subject.modules()] if is_model else [subject]
    homework = Homework(Path.cwd(), Path.cwd())
    asked = list(filter(None, (definition_of(value, homework) for value in dict.fromkeys(values))))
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
            if callable(value) and all(value is not other.value for other in definitions):
                definitions += filter(None, [definition_of(value, homework)])
    findings = Findings(
        definitions,
        literals_in(chunk.parse()[0] for chunk in homework.chunks.values()),
        live=subject if is_model else None,
    )
    with torch.random.fork_rng([]), in_scratch_copy():
        judge_all(findings, homework, {})
    asked += [one for one, result in findings.results.items() if result.failed and one not in asked]
    return in_order([findings.results.get(one) or not_judged(one.chunk, one.node) for one in asked])


def definition_of(value: Any, homework: Homework) -> Definition | None:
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
    path = Path(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename)) or timed_cell(value.__name__)
    chunk = Chunk(path, cell_name(code.co_filename) or path.name, text)
    homework.chunks[str(path)] = chunk
    nodes = [node for node in ast.walk(chunk.parse()[0]) if isinstance(node, (ast.ClassDef, ast.FunctionDef))]
    for node in nodes:
        if node.name == value.__name__ and code.co_firstlineno <= (node.end_lineno or 0):
            return Definition(value, node, chunk, namespace)
    return None


def timed_cell(name: str) -> str:
    """Python keeps no source for a `%%time` cell, but IPython's history has it."""
    cells = ipython().history_manager.input_hist_raw if ipython() else []
    timed = [read_cell(cell).python for cell in cells if cell.lstrip().startswith("%%time")]
    return next((cell for cell in timed[::-1] if re.search(rf"(class|def) +{name}\b", cell)), "")
