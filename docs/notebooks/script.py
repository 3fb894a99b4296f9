"""Read a lesson or a project as a notebook's blocks: each experiment, after the code that it is the first to use."""

from __future__ import annotations

import ast
import re
import textwrap
from typing import Iterator, NamedTuple

SIGNPOST = re.compile(r"# (Part \d|The example, and|The rest of this file)")  # they speak of the file's order


class Block(NamedTuple):
    kind: str  # imports, settings, definition, experiment or figure
    code: str

    def names(self, context: type) -> list[str]:
        nodes = ast.walk(ast.parse(self.code))
        return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)]

    @property
    def defines(self) -> list[str]:
        return re.findall(r"(?m)^(?:class|def) (\w+)", self.code) or self.names(ast.Store)


def statements(lines: list[str], body: list[ast.stmt], start: int) -> Iterator[tuple[ast.stmt, str, bool]]:
    """Each with its text and the comments above it, and whether a blank line sets it apart."""
    for node in body:
        own = [line for line in lines[start : node.end_lineno] if not SIGNPOST.match(line)]
        yield node, "\n".join(own).strip("\n"), not own[0].strip()
        start = node.end_lineno or start


def blocks(script: str) -> list[Block]:
    """In the file's order."""
    lines, (docstring, *body, main) = script.split("\n"), ast.parse(script).body
    assert isinstance(main, ast.If)
    found: list[Block] = []

    def add(kind: str, code: str, is_apart: bool) -> None:
        if found and found[-1].kind == kind and not is_apart:
            code = f"{found.pop().code}\n{code}"
        found.append(Block(kind, code))

    for node, code, is_apart in statements(lines, body, docstring.end_lineno or 0):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            add("imports", "\n" * (is_apart and bool(found)) + code, False)
        elif isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            add("definition", code, True)
        elif not code.startswith("if not __package__:"):  # a notebook finds the lessons in its own way
            add("settings", code, is_apart)
    for _, code, is_apart in statements(lines, main.body, main.lineno):
        code = textwrap.dedent(code)
        is_figure = code.startswith("draw_") or (found[-1].kind == "figure" and not is_apart)
        add("figure" if is_figure else "experiment", code, is_apart)
    return found


def in_teaching_order(found: list[Block]) -> list[Block]:
    """What no experiment uses comes last."""
    waiting = [block for block in found if block.kind in ("settings", "definition")]
    ordered = []
    for block in (block for block in found if block not in waiting):
        needed = [block]
        for user in needed:
            needed += [one for one in waiting if one not in needed and {*one.defines} & {*user.names(ast.Load)}]
        ordered += [*(one for one in waiting if one in needed and one not in ordered), block]
    return ordered + [block for block in waiting if block not in ordered]
