"""Recognise a piece that has not been written yet."""

from __future__ import annotations

import ast

import torch.nn as nn

from dm_labs.homework.loading import Definition


def first_blank(subject: Definition) -> ast.ClassDef | ast.FunctionDef | None:
    """Where to start writing, if the function, the class or its `forward` is blank, or a method says it is to do."""
    node = subject.node
    if isinstance(node, ast.FunctionDef):
        return node if is_blank(node) else None
    for method in functions_in(node):
        essential = method.name in ("__init__", "forward")
        if (essential and is_blank(method)) or (method.name == "__init__" and any(map(is_todo, method.body))):
            return method
    # `class LayerNorm(nn.LayerNorm): pass` is complete.
    inherits_forward = getattr(subject.value, "forward", nn.Module.forward) is not nn.Module.forward
    return node if is_blank(node) and not inherits_forward else None


def functions_in(node: ast.ClassDef | ast.FunctionDef) -> list[ast.FunctionDef]:
    return [node] if isinstance(node, ast.FunctionDef) else [f for f in node.body if isinstance(f, ast.FunctionDef)]


def is_blank(node: ast.ClassDef | ast.FunctionDef) -> bool:
    """Only a docstring, `pass`, `...`, a bare `return` or `raise NotImplementedError`."""

    def is_filler(statement: ast.stmt) -> bool:
        if isinstance(statement, (ast.Expr, ast.Return)):
            return statement.value is None or isinstance(statement.value, ast.Constant)
        return isinstance(statement, ast.Pass) or is_todo(statement)

    return all(map(is_filler, node.body))


def is_todo(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise) and "NotImplemented" in ast.dump(statement)
