"""Compile a student's code so that its loops can be ended from outside. Line numbers stay as they are.

    for x in items:   becomes   for x in _dm_loops.over(items):
    while going:      becomes   for _dm_turn in _dm_loops.over(_dm_loops.forever):  and  if not going: break

A call that stands alone gets a `with` around it, as it may fail only because a loop was ended: a plot of all epochs.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import itertools
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, Callable, ContextManager, Iterable, Iterator
from unittest import mock

from dm_labs.recording.places import is_own
from dm_labs.system.patching import patched

NAME = "_dm_loops"


class Numbered:
    """An `enumerate` that shows what it counts."""

    def __init__(self, iterable: Iterable[Any], start: int = 0) -> None:
        self.items = iterable
        self.start = start

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return enumerate(self.items, self.start)

    def __len__(self) -> int:
        return len(self.items)  # type: ignore[arg-type]


class Loops:
    """What the compiled code calls. This one changes nothing; a subclass decides what to end."""

    forever = itertools.repeat(None)

    def over(self, items: Iterable[Any]) -> Iterable[Any]:
        return items

    def numbered(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return Numbered if function is enumerate else function

    def attempt(self) -> ContextManager[Any]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Also for the student's modules that are imported meanwhile."""
        with mock.patch.object(builtins, NAME, self, create=True), patched(SourceFileLoader, "get_code", module_code):
            yield


def module_code(original: Callable[..., CodeType], loader: SourceFileLoader, name: str) -> CodeType:
    path = loader.get_filename(name)
    return compile_with_loops(loader.get_data(path), path) if is_own(path) else original(loader, name)


def compile_with_loops(source: str | bytes, filename: str) -> CodeType:
    tree = Rewriter().visit(compile(source, filename, "exec", ast.PyCF_ONLY_AST, dont_inherit=True))
    return compile(ast.fix_missing_locations(tree), filename, "exec", dont_inherit=True)


def ours(attribute: str) -> ast.expr:
    return ast.Attribute(ast.Name(NAME, ast.Load()), attribute, ast.Load())


def over(items: ast.expr) -> ast.expr:
    if isinstance(items, ast.Call) and getattr(items.func, "id", "") == "enumerate":
        items.func = at_start_of(items, ast.Call(ours("numbered"), [items.func], []))
    return at_start_of(items, ast.Call(ours("over"), [items], []))


def at_start_of(old: Any, new: Any) -> Any:
    new.lineno = new.end_lineno = old.lineno
    new.col_offset = new.end_col_offset = old.col_offset
    return new


def has_call(*nodes: ast.AST) -> bool:
    return any(isinstance(part, ast.Call) for node in nodes for part in ast.walk(node))


def yields(node: ast.AST) -> bool:
    """Not counting the functions inside it."""
    parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, (ast.FunctionDef, ast.Lambda))]
    return isinstance(node, (ast.Yield, ast.YieldFrom)) or any(map(yields, parts))


class Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.may_skip = True  # not in a loop, and not where the student catches errors

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """A generator ends with the loop that reads it. A compiler, such as numba, would not know our name."""
        is_compiled = any("jit" in ast.dump(decorator) for decorator in node.decorator_list)
        return node if is_compiled or yields(node) else self.generic_visit(node)

    def visit_Try(self, node: ast.AST) -> ast.AST:
        before, self.may_skip = self.may_skip, False
        self.generic_visit(node)
        self.may_skip = before
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.visit_Try(node)
        if has_call(*node.body):
            node.iter = over(node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.visit_Try(node)
        if node.orelse or not has_call(node):
            return node
        leave = at_start_of(node.test, ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []))
        turns = over(at_start_of(node, ours("forever")))
        return ast.copy_location(ast.For(ast.Name("_dm_turn", ast.Store()), turns, [leave, *node.body], []), node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if has_call(node.elt) and not node.generators[0].is_async:
            node.generators[0].iter = over(node.generators[0].iter)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        self.generic_visit(node)
        if not (self.may_skip and isinstance(node.value, ast.Call)):
            return node
        return at_start_of(node, ast.With([ast.withitem(ast.Call(ours("attempt"), [], []))], [node]))
