"""A script, notebook or imported file, as `bundle` sees it: its statements, its global names and its imports."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Iterator, NamedTuple

from dm_labs.homework.bundling.scopes import DEFINITIONS, Mention, bound_by, global_mentions
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import LESSON_MODULES, LESSONS_FOLDER
from dm_labs.homework.running.notebooks import IPYTHON_LINE
from dm_labs.homework.running.sources import Chunk, Unreadable, read_chunks
from dm_labs.system.errors import LabError

MOST_BYTES = 2 * 2**20  # of code in one file
IMPORTS = (ast.Import, ast.ImportFrom)

NOT_PYTHON = re.compile(rf"(?m)^{IPYTHON_LINE.pattern}$")


class Import(NamedTuple):
    """One name of an import statement."""

    name: str  # the name that it binds
    module: str  # the module that it loads
    member: str  # what it takes from the module; "" for the module itself
    is_renamed: bool  # by `as`
    alias: ast.alias
    statement: ast.stmt

    @property
    def target(self) -> str:
        """The dotted name of what it binds."""
        if self.member:
            return f"{self.module}.{self.member}"
        return self.module if self.is_renamed else self.name

    def written(self, name: str) -> str:
        """The statement that binds the same thing to this name."""
        if self.member:
            return f"from {self.module} import {self.member}" + (f" as {name}" if name != self.member else "")
        return (
            f"import {self.module}" if name == self.name and not self.is_renamed else f"import {self.target} as {name}"
        )


class Statement:
    """A top-level statement. Its text starts with the comments above it."""

    def __init__(self, node: ast.stmt, chunk: Chunk, first_line: int, package: str) -> None:
        self.node = node
        self.chunk = chunk
        self.lines = range(first_line, (node.end_lineno or node.lineno) + 1)
        self.mentions = list(global_mentions([node]))
        self.imports = [found for each in ast.walk(node) for found in imports_in(each, package)]

    @property
    def is_main_block(self) -> bool:
        test = ast.dump(self.node.test) if isinstance(self.node, ast.If) and not self.node.orelse else ""
        return "'__name__'" in test and "'__main__'" in test and "Eq()" in test and "NotEq()" not in test

    @property
    def code(self) -> str:
        """Without the comments above it."""
        first = min(each.lineno for each in [self.node, *getattr(self.node, "decorator_list", [])])
        return "\n".join(self.chunk.text.split("\n")[first - 1 : self.lines[-1]])

    def is_global(self, found: Import) -> bool:
        """Whether one of its imports binds a global name, and not a function's own."""
        return any(mention.node is found.alias for mention in self.mentions)

    def where(self, node: ast.AST) -> str:
        return self.chunk.where(getattr(node, "lineno", self.node.lineno))


class File:
    """`name` is the module's dotted name. A folder with no __init__.py is a file with no statements."""

    def __init__(self, name: str, path: Path, label: str) -> None:
        self.name = name
        self.path = path
        self.label = label
        self.chunks = [] if path.is_dir() else chunks_of(path, label)
        self.package = name if path.is_dir() or path.stem == "__init__" else name.rpartition(".")[0]
        self.statements = [statement for chunk in self.chunks for statement in self.statements_of(chunk)]
        self.bindings: dict[str, list[tuple[Statement, Import | Mention]]] = defaultdict(list)
        for statement in self.statements:
            by_alias = {found.alias: found for found in statement.imports}
            if name == "__main__" or not statement.is_main_block:
                for mention in statement.mentions:
                    if mention.binds and mention.name != "*":
                        self.bindings[mention.name].append((statement, by_alias.get(mention.node, mention)))  # type: ignore

    def statements_of(self, chunk: Chunk) -> Iterator[Statement]:
        done = 0
        for node in parse(chunk).body:
            yield Statement(node, chunk, min(done + 1, node.lineno), self.package)
            done = node.end_lineno or node.lineno

    def is_changed_later(self, name: str) -> bool:
        """Whether a function assigns to it, by `global`."""
        mentions = (mention for statement, _ in self.bindings.get(name, []) for mention in statement.mentions)
        return any(mention.name == name and isinstance(mention.node, ast.Global) for mention in mentions)

    def public_names(self) -> list[str]:
        """Those that `import *` takes."""
        for statement, _ in self.bindings.get("__all__", []):
            listed = [node.value for node in ast.walk(statement.node) if isinstance(node, ast.Constant)]
            return [name for name in listed if isinstance(name, str)]
        return [name for name in self.bindings if not name.startswith("_")]


def chunks_of(path: Path, label: str) -> list[Chunk]:
    too_large = LabError(tr("{label} has over {megabytes} MB of code", label=label, megabytes=MOST_BYTES >> 20))
    if path.suffix.lower() == ".py" and path.stat().st_size > MOST_BYTES:
        raise too_large
    try:
        chunks = [Chunk(path, label, c.source, c.cell) for c in read_chunks(path, label) if c.text or not c.skipped]
    except Unreadable as error:
        raise LabError(str(error)) from None
    if sum(len(chunk.text) for chunk in chunks) > MOST_BYTES:
        raise too_large
    if path.suffix.lower() == ".py" and "\ufffd" in chunks[0].text and "\ufffd".encode() not in path.read_bytes():
        raise LabError(tr("cannot tell the encoding of {label}: save it as UTF-8", label=label))
    return chunks


def parse(chunk: Chunk) -> ast.Module:
    """In a notebook, a line that only IPython reads is taken as `pass`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as of "C:\data" in a string
        for text in [chunk.text, NOT_PYTHON.sub(r"\1pass", chunk.text)][: 1 if chunk.cell is None else 2]:
            try:
                return ast.parse(text)
            except SyntaxError as error:
                place, cause = chunk.where(error.lineno or 1), error.msg
    raise LabError(tr("{place}: this is not valid Python ({cause})", place=place, cause=cause))


def imports_in(node: ast.AST, package: str) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield Import(bound_by(alias), alias.name, "", bool(alias.asname), alias, node)
    elif isinstance(node, ast.ImportFrom):
        parts = package.split(".") if package else []
        above = parts[: len(parts) - node.level + 1] if node.level else []
        module = ".".join([*above, *filter(None, [node.module])])
        for alias in node.names:
            yield Import(bound_by(alias), module, alias.name, bool(alias.asname), alias, node)


def is_course_module(name: str) -> bool:
    return name in LESSON_MODULES or name.split(".")[0] == "dm_projects"


def find_module(name: str, script: File) -> Path | None:
    """As in Python, a file beside the script comes before the installed course. None stands for a library."""
    top = name.split(".")[0]
    if not top or top == "dm_labs":
        return None
    folder = script.path.resolve().parent
    folders = [folder]
    changes = [statement.node for statement in script.statements if "sys.path" in statement.code]
    is_installed = top in sys.modules or find_spec(top) is not None
    if (changes and is_course_module(top)) or not (is_installed or is_course_module(top)):
        # It may lie in a folder that the script adds to sys.path, or in the project's top folder.
        texts = [node.value for change in changes for node in ast.walk(change) if isinstance(node, ast.Constant)]
        folders += [folder / text for text in texts if isinstance(text, str) and os.path.isdir(folder / text)]
        folders += list(folder.parents)[:3]
    folders += [LESSONS_FOLDER] * is_course_module(top)
    for each in folders:
        if (each / f"{top}.py").is_file() or any((each / top).glob("*.py")) or any((each / top).glob("*/*.py")):
            base = each.joinpath(*name.split("."))
            return next((path for path in (base / "__init__.py", base.with_suffix(".py"), base) if path.exists()), None)
    return None


def course_code(name: str) -> set[str]:
    """The statements of the course's own file of this name. A student's copy may differ from it."""
    path = LESSONS_FOLDER.joinpath(*name.split(".")).with_suffix(".py")
    if not (is_course_module(name) and path.is_file()):
        return set()
    return {statement.code for statement in File(name, path, name).statements}


def is_only_a_definition(statement: Statement) -> bool:
    """Whether leaving it out, if its name is not used, can change nothing."""
    node = statement.node
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    decorators = " ".join(map(ast.dump, getattr(node, "decorator_list", [])))
    is_plain = isinstance(node, DEFINITIONS) and not re.search("(?i)regist", decorators)
    return is_plain or is_docstring or isinstance(node, IMPORTS)
