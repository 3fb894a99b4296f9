"""A student's class or function, and what its text tells."""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch.nn as nn

from dm_labs.homework.pieces import OTHER, Piece, piece_called, plain
from dm_labs.homework.running.sources import Chunk


@dataclass(eq=False)
class Definition:
    value: Any
    node: ast.ClassDef | ast.FunctionDef
    chunk: Chunk
    namespace: dict[str, Any]
    piece: Piece = OTHER
    uses: list[Definition] = field(default_factory=list)  # the others that its code names
    outdated: set[str] = field(default_factory=set)  # names that were defined before it, and again after it

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def where(self) -> str:
        return self.chunk.where(self.node.lineno)

    @property
    def is_module(self) -> bool:
        return isinstance(self.value, type) and issubclass(self.value, nn.Module)

    @property
    def is_named(self) -> bool:
        """Whether its name suggests a piece too."""
        return piece_called(self.name) is not None

    @property
    def has_lessons_name(self) -> bool:
        return plain(self.name) == plain(self.piece.name)

    @property
    def functions(self) -> list[ast.FunctionDef]:
        nodes = [self.node] if isinstance(self.node, ast.FunctionDef) else self.node.body
        return [node for node in nodes if isinstance(node, ast.FunctionDef)]

    def fields_read(self, variable: str) -> list[str]:
        nodes = [node for node in ast.walk(self.node) if isinstance(node, ast.Attribute)]
        return [node.attr for node in nodes if getattr(node.value, "id", "") == variable]

    def holds(self, filename: str, line: int) -> bool:
        return filename == self.chunk.filename and self.node.lineno <= line <= (self.node.end_lineno or line)

    def within(self) -> list[Definition]:
        """Itself, all that it uses, and all that those use."""
        found = [self]
        for definition in found:
            found += [other for other in definition.uses if other not in found]
        return found

    @cached_property
    def words(self) -> Counter[str]:
        """The names in its code, and the kinds of its nodes, such as For and MatMult."""
        nodes = [node for node in ast.walk(self.node) if not is_switched_off(node)]
        words = Counter(getattr(node, key, None) for node in nodes for key in ("id", "attr", "arg", "name"))
        return Counter({word: n for word, n in words.items() if word}) + Counter(type(node).__name__ for node in nodes)

    def says(self, pattern: str, deep: bool = False) -> int:
        """How many of its words match; if `deep`, those of all that it uses too."""
        return said_by(self.within() if deep else [self], pattern)

    @cached_property
    def globals_read(self) -> set[str]:
        names = set()
        for function in self.functions:
            nodes = [node for statement in function.body for node in ast.walk(statement) if isinstance(node, ast.Name)]
            local = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
            names |= {node.id for node in nodes} - local - {n.id for n in nodes if isinstance(n.ctx, ast.Store)}
        return names

    def first_blank(self) -> ast.ClassDef | ast.FunctionDef | None:
        """Where to start writing, if the function, the class or its `forward` is blank, or `__init__` has a gap."""
        for method in self.functions:
            essential = method is self.node or method.name in ("__init__", "forward")
            if (essential and is_blank(method)) or (method.name == "__init__" and any(map(is_todo, method.body))):
                return method
        # `class LayerNorm(nn.LayerNorm): pass` is complete.
        inherits_forward = getattr(self.value, "forward", nn.Module.forward) is not nn.Module.forward
        return self.node if is_blank(self.node) and not inherits_forward else None


def said_by(definitions: list[Definition], pattern: str) -> int:
    return sum(n for one in definitions for word, n in one.words.items() if re.fullmatch(pattern, word))


def is_switched_off(node: ast.AST) -> bool:
    """Such as is_causal=False."""
    return isinstance(node, ast.keyword) and getattr(node.value, "value", None) is False


def is_blank(node: ast.ClassDef | ast.FunctionDef) -> bool:
    """Only a docstring, `pass`, `...`, a bare `return` or `raise NotImplementedError`."""

    def is_filler(statement: ast.stmt) -> bool:
        if isinstance(statement, (ast.Expr, ast.Return)):
            return statement.value is None or isinstance(statement.value, ast.Constant)
        return isinstance(statement, ast.Pass) or is_todo(statement)

    return all(map(is_filler, node.body))


def is_todo(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise) and "NotImplemented" in ast.dump(statement)
