"""The statement that a line of the user's code belongs to."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from typing import NamedTuple

from dm_labs.system.parsing import parse_quietly


class UserStatement(NamedTuple):
    line: int  # its first
    code: str  # on one line, without comments
    targets: tuple[str, ...] = ()  # what it assigns to, such as x or self.weights
    is_header: bool = False  # of an `if`, a loop or the like


def statement_at(file: str, line: int) -> UserStatement:
    source = "".join(linecache.getlines(file))
    return statements_of(source).get(line) or UserStatement(line, linecache.getline(file, line).strip())


@functools.lru_cache(maxsize=64)
def statements_of(source: str) -> dict[int, UserStatement]:
    try:
        nodes = [node for node in ast.walk(parse_quietly(source)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):
        return {}
    lines = source.split("\n")
    found = {}
    for node in nodes:  # the inner ones come later, and so win a line that they share
        body = getattr(node, "body", None)
        last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or node.lineno
        parts = lines[node.lineno - 1 : last]
        if not body:
            parts[-1] = parts[-1].encode()[: node.end_col_offset].decode()
        parts = [re.sub(r"""(^|\s)#[^'"]*$""", "", part).strip() for part in parts]
        code = re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", " ".join(filter(None, parts))) if parts[1:] else parts[0]
        targets = [] if body else getattr(node, "targets", [getattr(node, "target", None)])
        statement = UserStatement(
            node.lineno, code, tuple(name for one in targets for name in names_in(one)), bool(body)
        )
        found.update(dict.fromkeys(range(node.lineno, last + 1), statement))
    return found


def names_in(target: ast.expr | None) -> list[str]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [name for item in target.elts for name in names_in(item)]
    if isinstance(target, (ast.Subscript, ast.Starred)):
        return names_in(target.value)
    if isinstance(target, ast.Attribute):
        return [f"{name}.{target.attr}" for name in names_in(target.value)]
    return [target.id] if isinstance(target, ast.Name) else []
