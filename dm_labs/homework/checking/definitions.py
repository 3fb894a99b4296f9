"""A student's class or function, and what its text tells."""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch.nn as nn

from dm_labs.homework.course.scripts import EXERCISE_MARK
from dm_labs.homework.pieces import OTHER, Piece, plain
from dm_labs.homework.running.sources import Chunk
from dm_labs.recording.places import Place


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
    def has_lessons_name(self) -> bool:
        return plain(self.name) == plain(self.piece.name)

    @property
    def is_exercise(self) -> bool:
        """Whether it fills in a blank that `exercises` wrote."""
        return self.name == self.piece.name and EXERCISE_MARK in self.chunk.text

    @property
    def functions(self) -> list[ast.FunctionDef]:
        nodes = [self.node] if isinstance(self.node, ast.FunctionDef) else self.node.body
        return [node for node in nodes if isinstance(node, ast.FunctionDef)]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.node))

    @cached_property
    def text(self) -> str:
        return ast.get_source_segment(self.chunk.text, self.node) or ""

    @property
    def is_outdated(self) -> bool:
        """Whether it, or a part, was written for an earlier class of the same name, as happens in a notebook."""
        return any(other.name in user.outdated for user in self.within() for other in user.uses)

    def fields_read(self, variable: str) -> list[str]:
        nodes = [node for node in self.nodes if isinstance(node, ast.Attribute)]
        items = [
            node.slice for node in self.nodes if isinstance(node, ast.Subscript) and is_variable(node.value, variable)
        ]
        keys = [node.value for item in items for node in ast.walk(item) if isinstance(node, ast.Constant)]
        fields = [node.attr for node in nodes if is_variable(node.value, variable)]
        return fields + [key for key in keys if isinstance(key, str)]

    def passes(self, variable: str, pattern: str) -> bool:
        """Whether it hands that variable to a function whose name matches."""
        for call in (node for node in self.nodes if isinstance(node, ast.Call)):
            given = [getattr(one, "id", "") for one in [*call.args, *(keyword.value for keyword in call.keywords)]]
            if variable in given and re.fullmatch(pattern, getattr(call.func, "attr", getattr(call.func, "id", ""))):
                return True
        return False

    def calls_variable(self, variable: str) -> bool:
        calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        return any(getattr(call.func, "id", "") == variable for call in calls)

    def holds(self, filename: str, line: int) -> bool:
        return filename == self.chunk.filename and self.node.lineno <= line <= (self.node.end_lineno or line)

    def line_at(self, place: Place) -> int | None:
        """Python's number for a recorded line, if it is one of its own. A cell's are recorded as shown."""
        if place.file == f"<{self.chunk.label}>":
            place = Place(self.chunk.filename, place.line - self.chunk.lines_above)
        return place.line if self.holds(place.file, place.line) else None

    def within(self) -> list[Definition]:
        """Itself, all that it uses, and all that those use."""
        found = [self]
        for definition in found:
            found += [other for other in definition.uses if other not in found]
        return found

    @cached_property
    def words(self) -> Counter[str]:
        """The names in its code, and the kinds of its nodes, such as For and MatMult."""
        nodes = [node for node in self.nodes if not is_switched_off(node)]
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
            local |= {node.name for node in ast.walk(function) if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
            local |= {
                node.asname or node.name.split(".")[0] for node in ast.walk(function) if isinstance(node, ast.alias)
            }
            local |= {node.name or "" for node in ast.walk(function) if isinstance(node, ast.ExceptHandler)}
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


def is_variable(node: ast.expr, variable: str) -> bool:
    return isinstance(node, ast.Name) and node.id == variable


def said_by(definitions: list[Definition], pattern: str) -> int:
    matches = re.compile(pattern).fullmatch
    return sum(n for one in definitions for word, n in one.words.items() if matches(word))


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
