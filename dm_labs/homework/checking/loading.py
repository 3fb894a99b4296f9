"""Run a student's files one top-level statement at a time, so that a broken demo hides no class below it."""

from __future__ import annotations
import __future__

import ast
import contextlib
import importlib
import os
import re
import sys
import time
import traceback
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterator

import torch

from dm_labs.homework.checking.calls import EnoughSeen
from dm_labs.homework.checking.crashes import text_of
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.findings import Finding, at, sentences
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import LESSON_MODULES
from dm_labs.homework.running.limits import Stopped
from dm_labs.homework.running.notebooks import offer_ipythons_names
from dm_labs.homework.running.sources import SUFFIXES, Chunk, Unreadable, label_of, pieces_named, read_chunks

# Called with a step's name and its kind ("import", "statement" or "piece"). It raises Stopped to cut the step short.
Guard = Callable[[str, str], ContextManager[None]]

DEMO_SECONDS = 12.0  # once demos have used this much processor time in all, top-level loops and calls are passed over


def unguarded(step: str, kind: str) -> ContextManager[None]:
    return contextlib.nullcontext()


class Homework(MetaPathFinder, Loader):
    """The files of one folder, in or below the `root` that is checked.

    While it is `importable`, they import through it: from each other, from subfolders, and from above, up to the root.
    """

    def __init__(self, folder: Path, root: Path, guard: Guard = unguarded) -> None:
        self.folder = folder
        self.root = root
        self.search = [folder, *list(folder.parents)[: len(folder.relative_to(root).parts)]]
        self.guard = guard
        self.modules: dict[Path, ModuleType] = {}
        self.chunks: dict[str, Chunk] = {}
        self.definitions: dict[tuple[Path, str], Definition] = {}
        self.parsed: dict[Path, list[tuple[Chunk, ast.Module]]] = {}
        self.troubles: dict[Path, list[Finding]] = {}
        self.submission = Submission([])
        self.unbound = self.submission.unbound
        self.disturbed: set[Path] = set()  # a statement failed or was passed over, so later ones may lack something
        self.demo_errors: dict[Path, str] = {}  # how a file's `__main__` block failed
        self.demo_seconds = 0.0

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """Put the student's folder first on the path, and their dm01...dm09 in the place of ours."""
        ours = {name: sys.modules.pop(name) for name in LESSON_MODULES if name in sys.modules}
        sys.modules.update({name: module for name, module in ours.items() if not self.has(name)})
        path = list(sys.path)
        loaded = set(sys.modules)
        sys.path[:0] = map(str, self.search)
        importlib.invalidate_caches()
        sys.meta_path.insert(0, self)
        current = os.getcwd()
        try:
            if self.folder != self.root and self.reaches_upwards():
                os.chdir(self.folder)
            yield
        finally:
            os.chdir(current)
            sys.meta_path.remove(self)
            for name in sorted(sys.modules.keys() - loaded, reverse=True):  # a package after its modules
                places = vars(sys.modules[name]).get("__path__", []) if hasattr(sys.modules[name], "__dict__") else []
                is_package = any(str(base.joinpath(*name.split("."))) in places for base in self.search)
                if is_package or any(sys.modules[name] is module for module in self.modules.values()):
                    del sys.modules[name]
            sys.path[:] = path
            sys.modules.update(ours)

    def reaches_upwards(self) -> bool:
        """Whether its code names a path such as "../data", and so is meant to run in its own folder."""
        files = [file for file in self.folder.iterdir() if file.suffix in SUFFIXES and file.is_file()]
        return any(re.search(rb"[\"']\.\.[/\\]", file.read_bytes()) for file in files)

    def has(self, name: str) -> bool:
        # Compared by listing, because Windows would let `import encoder` find Encoder.py.
        return any(file.name == f"{name}.py" for file in self.folder.iterdir())

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        for base in self.search:
            package = str(base.joinpath(*name.split(".")[:-1]))
            spec = PathFinder.find_spec(name, [package]) if path is None or package in path else None
            if spec and spec.origin and spec.origin.endswith(".py"):
                spec.loader = self
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        """A file is run once, even if it is imported as both `layers` and `model.layers`."""
        return self.modules.get(Path(spec.origin or ""))

    def exec_module(self, module: ModuleType) -> None:
        if module not in self.modules.values():
            self.run_file(Path(module.__file__ or ""), module)

    def packages_of(self, path: Path) -> tuple[str, ...]:
        """The folders above a file, from the outermost one that has an __init__.py, or else from the root."""
        parts = path.relative_to(self.root).parts[:-1]
        marked = [n for n in range(len(parts)) if self.root.joinpath(*parts[: n + 1], "__init__.py").exists()]
        return parts[min(marked, default=0) :]

    def load(self, path: Path) -> None:
        packages = self.packages_of(path)
        if packages and path.suffix == ".py" and (path.parents[len(packages) - 1] / "__init__.py").exists():
            with contextlib.suppress(ImportError):  # its package comes first, as in the student's own run
                importlib.import_module(".".join([*packages, path.stem]))
        if path not in self.modules:
            taken = path.stem in sys.modules or path.suffix != ".py"
            module = ModuleType(f"homework_{len(self.modules)}" if taken else path.stem)
            sys.modules[module.__name__] = module
            self.run_file(path, module)

    def run_file(self, path: Path, module: ModuleType) -> None:
        self.modules[path] = module
        module.__file__ = str(path)
        module.__package__ = ".".join(self.packages_of(path))
        for chunk, tree in self.parse(path):
            self.chunks[chunk.filename] = chunk
            if chunk.cell is not None:
                offer_ipythons_names(vars(module))
            if chunk.writes:
                with contextlib.suppress(OSError):
                    chunk.writes.write()
            if re.search(r"(?m)^%?run ", chunk.source):
                self.unbound.setdefault("*", tr("the %run in {label} was passed over.", label=chunk.label))
            for statement in tree.body:
                self.run_statement(statement, chunk, vars(module))
        self.restore_definitions(path)

    def restore_definitions(self, path: Path) -> None:
        """A demo may have reused a class's name for an object."""
        vars(self.modules[path]).update(
            {name: one.value for (file, name), one in self.definitions.items() if file == path}
        )

    def parse(self, path: Path) -> list[tuple[Chunk, ast.Module]]:
        """What is valid Python in each of a file's chunks. The rest goes into `troubles`."""
        if path in self.parsed:
            return self.parsed[path]
        parsed = self.parsed.setdefault(path, [])
        label = label_of(path, self.root)
        try:
            for chunk in read_chunks(path, label):
                tree, errors = chunk.parse()
                parsed.append((chunk, tree))
                for error, lost in errors:
                    line = error.lineno or 1
                    reason = sentences([at(chunk.where(line), f"{type(error).__name__}: {error.msg}"), *advice(error)])
                    is_newer = "f-string" in error.msg and sys.version_info < (3, 12)  # which allows more in one
                    self.note_trouble(path, chunk.result(label, "unchecked" if is_newer else "wrong", reason, line))
                    self.unbound.update(dict.fromkeys(re.findall(r"(?m)^(?:class |def )?(\w+)", lost) or "*", reason))
                    for name, piece in pieces_named(lost).items():
                        self.note_trouble(path, chunk.result(piece.name, "unchecked", reason, line, name))
        except Unreadable as error:
            self.note_trouble(path, Finding(label, "wrong", str(error), file=label))
        return parsed

    def note_trouble(self, path: Path, trouble: Finding) -> None:
        """Only the first for each name: the later ones usually follow from it."""
        troubles = self.troubles.setdefault(path, [])
        if all(other.name != trouble.name for other in troubles):
            troubles.append(trouble)

    def run_statement(self, statement: ast.stmt, chunk: Chunk, namespace: dict[str, Any]) -> BaseException | None:
        """Return what cut it short."""
        where = chunk.where(statement.lineno)
        is_import = any(isinstance(node, (ast.Import, ast.ImportFrom)) for node in top_level_nodes(statement))
        is_demo = isinstance(statement, (ast.Expr, ast.For, ast.While))
        error = (
            EnoughSeen()
            if is_demo and self.demo_seconds > DEMO_SECONDS
            else self.execute(statement, chunk, namespace, is_import)
        )
        if error is None or isinstance(error, EnoughSeen):
            reason = tr("only the code at {where} sets it, and that was not run to its end.", where=where)
        else:  # a time limit comes at whichever line the statement has reached
            reason = sentences([at(where, error) if isinstance(error, Stopped) else self.describe(error, where)])
            self.note_failure(statement, chunk, error, reason)
        if error is not None and not is_import:
            if isinstance(error, Exception) and chunk.path not in self.disturbed and is_on_small_tensors(error):
                self.submission.crashes[error] = where
            self.submission.calls.forget(error)
            self.disturbed.add(chunk.path)
        for node in top_level_nodes(statement):
            if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
                self.record(node, chunk, namespace)
            name = name_bound_by(node)
            if name and name != "*" and name not in namespace:
                self.unbound.setdefault(name, reason)
        return error

    def execute(
        self, statement: ast.stmt, chunk: Chunk, namespace: dict[str, Any], is_import: bool
    ) -> BaseException | None:
        if chunk.path.parent == self.folder:
            self.point_at_sibling(statement)
        started = time.process_time()
        try:
            flags = __future__.annotations.compiler_flag  # a file's own __future__ line reaches no other statement
            code = compile(ast.Module([statement], []), chunk.filename, "exec", flags, dont_inherit=True)
            with self.guard(chunk.where(statement.lineno), "import" if is_import else "statement"):
                with (
                    contextlib.nullcontext() if is_import else self.submission.calls.recording(self.chunks, stops=True)
                ):
                    exec(code, namespace)
        except (Exception, SystemExit, Stopped, EnoughSeen) as error:
            return error
        finally:
            self.demo_seconds += 0 if is_import else time.process_time() - started
        return None

    def run_script(self, path: Path) -> None:
        """Run a file with its `__main__` block, to see the calls that it makes. What it lacks here is no finding."""
        troubles = {one: list(found) for one, found in self.troubles.items()}
        self.load(path)
        for chunk, tree in self.parsed[path]:
            for main in (one for one in tree.body if isinstance(one, ast.If) and is_main_guard(one.test)):
                for statement in main.body:
                    error = self.run_statement(statement, chunk, vars(self.modules[path]))
                    if isinstance(error, Exception):
                        self.demo_errors[path] = self.describe(error, chunk.label)
                    if error and not isinstance(error, ImportError):
                        break
        self.restore_definitions(path)
        syntax = {one: [trouble for trouble in found if trouble.failed] for one, found in self.troubles.items()}
        self.troubles = {**syntax, **troubles}

    def note_failure(self, statement: ast.stmt, chunk: Chunk, error: BaseException, reason: str) -> None:
        if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
            self.unbound.setdefault("*", reason)
        line = statement.lineno
        needed = {"*", *(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))}
        is_undefined = isinstance(error, (NameError, AttributeError)) and not needed & self.unbound.keys()
        verdict = "wrong" if is_undefined and isinstance(statement, (ast.ClassDef, ast.FunctionDef)) else "unchecked"
        for name, piece in pieces_named(chunk.text.split("\n")[line - 1]).items():
            message = tr("could not be defined: {reason}", reason=reason)
            self.note_trouble(chunk.path, chunk.result(piece.name, verdict, message, line, name))
            return
        if not isinstance(error, (NotImplementedError, SystemExit)):  # a blank is reported with its own piece
            message = tr("{reason} The rest of the file was still run.", reason=reason)
            self.note_trouble(chunk.path, chunk.result(chunk.label, verdict, message, line))

    def point_at_sibling(self, statement: ast.stmt) -> None:
        """`from .dm01 import x`, and PyCharm's `from day08.dm01 import x`, mean the file next door."""
        if isinstance(statement, ast.ImportFrom) and statement.module:
            *packages, name = statement.module.split(".")
            beside = packages[-1] == self.folder.name if packages else statement.level == 1
            if beside and self.has(name):
                statement.module = name
                statement.level = 0

    def record(self, node: ast.ClassDef | ast.FunctionDef, chunk: Chunk, namespace: dict[str, Any]) -> None:
        """Keep a class or function as soon as it is defined: a demo may reuse its name."""
        value = namespace.get(node.name)
        if callable(value) and getattr(value, "__module__", None) == namespace.get("__name__"):
            keys = list(self.definitions)
            for key in keys[keys.index((chunk.path, node.name)) :] if (chunk.path, node.name) in keys else []:
                self.definitions[key].outdated.add(node.name)
            self.definitions.pop((chunk.path, node.name), None)
            self.definitions[chunk.path, node.name] = Definition(value, node, chunk, namespace)

    def describe(self, error: BaseException, where: str) -> str:
        """With the last of the student's own lines that it passed through."""
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename in self.chunks:
                where = self.chunks[frame.f_code.co_filename].where(line or 1)
        return at(where, text_of(error))


def is_main_guard(test: ast.expr) -> bool:
    """Whether it asks for `__name__ == "__main__"`, perhaps among other things. The body of a `!=` has run already."""
    if isinstance(test, ast.BoolOp):
        return any(map(is_main_guard, test.values))
    is_match = isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Eq, ast.In, ast.Is))
    return is_match and "__main__" in ast.dump(test)


def is_on_small_tensors(error: BaseException) -> bool:
    """On large ones, the checker's own limit on memory may be the cause."""
    values = [value for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values()]
    return all(x.numel() < 2**24 for x in values if isinstance(x, torch.Tensor))


def name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.alias):
        return node.asname or node.name.split(".")[0]
    if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
        return node.name
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


def advice(error: SyntaxError) -> list[str]:
    if "character" in error.msg and re.search("[\u2018-\u201d\u3000-\u3011\uff01-\uff5e]", error.text or ""):
        return [tr("that line has full-width punctuation or a full-width space: type it again in English input mode")]
    return []


def top_level_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Like ast.walk, but it stays out of functions and classes."""
    yield node
    if not isinstance(node, (ast.ClassDef, ast.FunctionDef, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from top_level_nodes(child)
