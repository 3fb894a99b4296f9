"""Find where some code reads or binds a global name, by Python's rules of scope."""

from __future__ import annotations

import ast
from typing import Iterator, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Mention(NamedTuple):
    name: str
    node: ast.AST
    binds: bool


def bound_by(alias: ast.alias) -> str:
    """`import a.b` binds `a`."""
    return alias.asname or alias.name.split(".")[0]


def outer_and_inner(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """A node's children: those that run in the scope around it, and those that run in a scope of its own."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
        return [child for child in children if child not in body], body
    if isinstance(node, COMPREHENSIONS):
        first = node.generators[0]
        return [first.iter], [first.target, *first.ifs, *(child for child in children if child is not first)]
    return children, []


def in_same_scope(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        yield from in_same_scope(outer_and_inner(node)[0])


def mentions_in(node: ast.AST) -> list[Mention]:
    """Those of the node itself, without its children."""
    if isinstance(node, ast.Name):
        return [Mention(node.id, node, not isinstance(node.ctx, ast.Load))]
    if isinstance(node, ast.alias):
        return [Mention(bound_by(node), node, True)]
    if isinstance(node, ast.Global):
        return [Mention(name, node, False) for name in node.names]
    name = getattr(node, "name", None)  # of a function or a class, or after `except ... as`
    return [Mention(name, node, True)] if isinstance(name, str) else []


def global_mentions(
    nodes: list[ast.AST], owner: ast.AST | None = None, enclosing: frozenset[str] = frozenset()
) -> Iterator[Mention]:
    """`nodes` are the body of `owner`, or else top-level code. `enclosing` has the names of the functions around it."""
    scope = list(in_same_scope(nodes))
    mentions = [mention for node in scope for mention in mentions_in(node)]
    declared = {name for node in scope if isinstance(node, ast.Global) for name in node.names}
    own = {mention.name for mention in mentions if mention.binds} if owner else set()
    if isinstance(owner, FUNCTIONS):
        own |= {argument.arg for argument in ast.iter_child_nodes(owner.args) if isinstance(argument, ast.arg)}
    local = (enclosing | own) - declared
    is_class = isinstance(owner, ast.ClassDef)
    for mention in mentions:
        # In a class, `size = size` reads the global one.
        first_line = min((line_of(m) for m in mentions if m.name == mention.name and m.binds), default=0)
        is_early = is_class and not mention.binds and line_of(mention) <= first_line and mention.name not in enclosing
        if mention.name not in local or is_early:
            yield mention
    for node in scope:
        if inner := outer_and_inner(node)[1]:
            yield from global_mentions(
                inner, node, enclosing if is_class else local
            )  # methods do not see a class's names


def line_of(mention: Mention) -> int:
    return getattr(mention.node, "lineno", 0)
