"""Find where some code reads or binds a global name, by Python's rules of scope."""

from __future__ import annotations

import ast
from typing import Iterator, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Mention(NamedTuple):
    name: str
    node: ast.AST
    binds: bool
    is_later: bool = False  # in a function, so it may happen at any time from now on


def outer_and_inner(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """A node's children: those that run in the scope around it, and those that run in a scope of its own."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Lambda):
        return [node.args], [node.body]
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return [child for child in children if not isinstance(child, ast.stmt)], [*node.body]
    if isinstance(node, COMPREHENSIONS):
        first = node.generators[0]
        return [first.iter], [first.target, *first.ifs, *(child for child in children if child is not first)]
    return children, []


def mentions_in(node: ast.AST) -> list[Mention]:
    """Those of the node itself, without its children."""
    if isinstance(node, ast.Name):
        return [Mention(node.id, node, not isinstance(node.ctx, ast.Load))]
    if isinstance(node, ast.alias):
        return [Mention(node.asname or node.name.split(".")[0], node, True)]  # `import a.b` binds `a`
    if isinstance(node, ast.Global):
        return [Mention(name, node, False) for name in node.names]
    if isinstance(node, (ast.AugAssign, ast.Delete)):  # these need the old value too
        targets = node.targets if isinstance(node, ast.Delete) else [node.target]
        return [Mention(target.id, target, False) for target in targets if isinstance(target, ast.Name)]
    name = getattr(node, "name", getattr(node, "rest", None))  # of a function or a class, in `except` or in `case`
    return [Mention(name, node, True)] if isinstance(name, str) else []


def global_mentions(
    nodes: list[ast.AST], owner: ast.AST | None = None, enclosing: frozenset[str] = frozenset(), is_later: bool = False
) -> Iterator[Mention]:
    """`nodes` are the body of `owner`, or else top-level code. `enclosing` has the names of the functions around it."""
    scope = list(nodes)
    for node in scope:  # the list grows as it is read
        scope += outer_and_inner(node)[0]
    mentions = [mention._replace(is_later=is_later) for node in scope for mention in mentions_in(node)]
    own = {mention.name for mention in mentions if mention.binds} if owner else set()
    if isinstance(owner, FUNCTIONS):
        own |= {argument.arg for argument in ast.iter_child_nodes(owner.args) if isinstance(argument, ast.arg)}
    if isinstance(owner, COMPREHENSIONS):  # there, `:=` binds in the scope around it
        own -= {node.target.id for node in scope if isinstance(node, ast.NamedExpr)}
    declared = {name for node in scope if isinstance(node, ast.Global) for name in node.names}
    local = (enclosing | own) - declared
    is_class = isinstance(owner, ast.ClassDef)
    for mention in mentions:
        may_be_global = is_class and not mention.binds and mention.name in own  # as in `size = size`
        if mention.name not in local or may_be_global:
            yield mention
    for node in scope:
        if inner := outer_and_inner(node)[1]:
            waits = is_later or isinstance(node, (*FUNCTIONS, ast.GeneratorExp))
            yield from global_mentions(inner, node, enclosing if is_class else local, waits)
