"""A script, notebook or imported file, as `bundle` sees it: global variables, and statements that can be edited."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from dm_labs.homework.bundling.course import fingerprint
from dm_labs.homework.bundling.fingerprints import KNOWN
from dm_labs.homework.bundling.scopes import global_mentions
from dm_labs.homework.language import tr
from dm_labs.homework.running.sources import Chunk
from dm_labs.system.errors import LabError
from dm_labs.system.parsing import parse_quietly

MAIN_TESTS = [ast.dump(ast.parse(test).body[0]) for test in ("__name__ == '__main__'", "'__main__' == __name__")]


@dataclass(eq=False)
class Variable:
    """A global name of one file. Variables that always hold the same thing have the same `meaning`."""

    file: File
    name: str
    new_name: str  # in the bundle
    meaning: tuple[str, object] | None = None  # (the module that made it, how); None while nothing binds it
    module: File | None = None  # the file that it stands for, after `import name`
    makers: list[Statement | Import] = field(default_factory=list)

    def bind(self, meaning: tuple[str, object] | None, *makers: Statement | Import) -> None:
        self.meaning = meaning if self.meaning in (None, meaning) else (self.file.name, object())
        self.makers += makers


class Use(NamedTuple):
    variable: Variable
    node: ast.AST
    binds: bool
    is_later: bool = False  # in a function, so it may happen at any time from now on
    written: str = ""  # as the code spells it, such as `config.SIZE`; "" if that is never edited


@dataclass(eq=False)
class Import:
    """One name of an import statement."""

    name: str  # the name that it binds
    module: str
    member: str  # what it takes from the module; "" for the module itself
    target: str  # the dotted name of what it binds
    node: ast.stmt
    is_global: bool
    source: File | Variable | None = None  # None stands for a library
    uses: list[Use] = field(default_factory=list)
    is_needed: bool = False


class File:
    def __init__(self, name: str, path: Path, label: str, chunks: list[Chunk]) -> None:
        """A chunk's `text` is what is analysed, and its `source` is what goes into the bundle."""
        self.name = name
        self.path = path
        self.label = label
        self.is_unchanged = fingerprint("".join(chunk.text for chunk in chunks)) in KNOWN
        self.is_course = self.is_unchanged and name != "__main__"
        self.variables: dict[str, Variable] = {}
        self.statements: list[Statement] = []
        for chunk in chunks:
            self.read(chunk)

    def variable(self, name: str) -> Variable:
        return self.variables.setdefault(name, Variable(self, name, name))

    def read(self, chunk: Chunk) -> None:
        """Cut the text into statements. Each has the comments above it, and the last has those below it too."""
        try:
            nodes = parse_quietly(chunk.text).body or [ast.Pass(lineno=1, col_offset=0)]
        except SyntaxError as error:
            place = chunk.where(error.lineno or 1)
            raise LabError(tr("{place}: this is not valid Python ({cause})", place=place, cause=error.msg)) from None
        data = chunk.source.encode("utf-8", "replace")  # `ast` counts columns in bytes
        starts = [0, *accumulate(len(line) + 1 for line in data.split(b"\n"))]
        start = 0
        for node, following in zip(nodes, [*nodes[1:], None]):
            end = starts[node.end_lineno or 0] if following else len(data)
            if following and following.lineno == node.end_lineno:  # a semicolon is between them
                end = starts[following.lineno - 1] + following.col_offset
            self.statements.append(Statement(self, node, chunk, data, starts, range(start, end)))
            start = end


class Statement:
    def __init__(self, file: File, node: ast.stmt, chunk: Chunk, data: bytes, starts: list[int], span: range) -> None:
        """Its text is `span` of the chunk's `data`, whose lines begin at `starts`."""
        self.file = file
        self.node = node
        self.chunk = chunk
        self.data = data
        self.starts = starts
        self.span = span
        self.edits: dict[int, tuple[int, str]] = {}  # start: (end, new text)
        self.is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        self.is_main_block = False
        if file.name != "__main__" and isinstance(node, ast.If) and ast.dump(ast.Expr(node.test)) in MAIN_TESTS:
            self.is_main_block = not node.orelse  # an `else` part does run
            self.replace(node, 'if False:  # __name__ == "__main__"\n    pass', node.body[-1])
            node.test = ast.Constant(False)
            node.body = []
        self.nodes = list(ast.walk(node))
        self.words = {getattr(each, "id", None) or getattr(each, "attr", "") for each in self.nodes}
        self.changes_path = "sys" in self.words and "sys.path" in self.text()
        self.mentions = list(global_mentions([node]))
        self.imports: list[Import] = []
        self.uses: list[Use] = []

    def where(self, node: ast.AST) -> str:
        return self.chunk.where(getattr(node, "lineno", self.node.lineno))

    def replace(self, node: ast.stmt, new: str, last: ast.stmt | None = None) -> None:
        """`{old}` in the new text stands for the old one, as a comment."""
        last = last or node
        start = self.starts[node.lineno - 1] + node.col_offset
        end = self.starts[(last.end_lineno or 0) - 1] + (last.end_col_offset or 0)
        self.edits[start] = (end, new.replace("{old}", re.sub("(?m)^", "# ", self.data[start:end].decode())))

    def rename(self, node: ast.AST, old: str, new: str) -> bool:
        """The name is searched for on its line, as `def` or `%time` may come before it."""
        line, column = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
        pattern = re.compile(rb"(?<![\w.])%s(?!\w)" % re.escape(old).encode())
        if found := pattern.search(self.data, self.starts[line - 1] + column, self.starts[line]):
            self.edits[found.start()] = (found.end(), new)
        return bool(found)

    def text(self) -> str:
        parts = []
        done = self.span.start
        for start, (end, new) in sorted(self.edits.items()):
            parts += [self.data[done:start].decode(), new]
            done = end
        rest = self.data[done : self.span.stop].decode()
        return "".join(parts) + (rest if rest.endswith("\n") else rest.rstrip("; ") + "\n")
