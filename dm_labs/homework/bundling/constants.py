"""Statements that only give a name to a value, so that their whole effect can be told without running them."""

from __future__ import annotations

import ast

from dm_labs.homework.bundling.files import Statement

FIXED = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.IfExp, ast.expr_context, ast.operator, ast.unaryop)
HARMLESS = (*FIXED, ast.Name, ast.List, ast.Set, ast.Dict, ast.JoinedStr, ast.FormattedValue, ast.keyword)


def assigns_only(statement: Statement, kinds: tuple[type, ...], words: set[str]) -> bool:
    """Whether it is `NAME = value`, where the value has only these kinds of node, and calls only these words."""
    node = statement.node
    if not isinstance(node, (ast.Assign, ast.AnnAssign)) or node.value is None:
        return False
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    parts = [each.func if isinstance(each, ast.Call) else each for each in ast.walk(node.value)]
    calls = [each.func for each in ast.walk(node.value) if isinstance(each, ast.Call)]
    others = calls + [each for each in parts if not isinstance(each, kinds)]
    are_names = all(isinstance(each, ast.Name) for target in targets for each in getattr(target, "elts", [target]))
    return are_names and all(getattr(each, "id", getattr(each, "attr", "")) in words for each in others)


def is_constant(statement: Statement) -> bool:
    return assigns_only(
        statement, HARMLESS, {"dict", "getenv", *({"environ", "get"} if "os" in statement.words else ())}
    )


def fixed_value(statement: Statement) -> str:
    """For `PAD = 0` or the usual `device = ...`, a text that is equal in any file that has the same. Otherwise ""."""
    is_fixed = assigns_only(statement, FIXED, {"torch", "device", "cuda", "backends", "mps", "is_available"})
    return ast.dump(statement.node) if is_fixed else ""
