"""Run a student's files one top-level statement at a time, so that a broken demo hides no class below it."""

from __future__ import annotations
import __future__

import ast
import contextlib
import importlib
import re
import sys
import time
import traceback
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterator

from dm_labs.homework.checking.calls import Calls, TrainingBegan, recording
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.results import is_plain_slip
from dm_labs.homework.findings import Finding, at, sentences
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import LESSON_MODULES
from dm_labs.homework.running.limits import Stopped
from dm_labs.homework.running.notebooks import offer_ipythons_names
from dm_labs.homework.running.sources import Chunk, Unreadable, label_of, pieces_named, read_chunks

# Called with a step's name and its kind ("import", "statement" or "piece"). It raises Stopped to cut the step short.
Guard = Callable[[str, str], ContextManager[None]]

MOST_SCRIPTS = 3
DEMO_SECONDS = 4.0  # once demos have used this much processor time in all, top-level loops and calls are passed over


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
        self.unbound: dict[str, str] = {}  # a name that a script might have had ("*": any) -> why it is missing here
        self.demo_seconds = 0.0
        self.calls: Calls = {}
        self.scripts: list[Path] = []  # that may yet be run, to see what they give the pieces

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
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in sorted(sys.modules.keys() - loaded, reverse=True):  # a package after its modules
                places = vars(sys.modules[name]).get("__path__", []) if hasattr(sys.modules[name], "__dict__") else []
                is_package = any(str(base.joinpath(*name.split("."))) in places for base in self.search)
                if is_package or any(sys.modules[name] is module for module in self.modules.values()):
                    del sys.modules[name]
            sys.path[:] = path
            sys.modules.update(ours)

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
        vars(module).update({name: one.value for (file, name), one in self.definitions.items() if file == path})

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

    def run_statement(self, statement: ast.stmt, chunk: Chunk, namespace: dict[str, Any]) -> None:
        where = chunk.where(statement.lineno)
        is_import = any(isinstance(node, (ast.Import, ast.ImportFrom)) for node in top_level_nodes(statement))
        reason = tr(
            "only the code at {where} sets it, and that was not run (it is a demo, or under `if __name__`).",
            where=where,
        )
        if self.demo_seconds < DEMO_SECONDS or not isinstance(statement, (ast.Expr, ast.For, ast.While)):
            if chunk.path.parent == self.folder:
                self.point_at_sibling(statement)
            started = time.process_time()
            try:
                flags = __future__.annotations.compiler_flag  # a file's own __future__ line reaches no other statement
                code = compile(ast.Module([statement], []), chunk.filename, "exec", flags, dont_inherit=True)
                with self.guard(where, "import" if is_import else "statement"):
                    with contextlib.nullcontext() if is_import else recording(self.calls, self.chunks):
                        exec(code, namespace)
            except TrainingBegan:
                pass
            except Stopped as error:  # at whichever line the statement had come to
                reason = sentences([at(where, error)])
                self.note_failure(statement, chunk, error, reason)
            except (Exception, SystemExit) as error:
                reason = sentences([self.describe(error, where)])
                self.note_failure(statement, chunk, error, reason)
            if not is_import:
                self.demo_seconds += time.process_time() - started
        for node in top_level_nodes(statement):
            if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
                self.record(node, chunk, namespace)
            name = name_bound_by(node)
            if name and name != "*" and name not in namespace:
                self.unbound.setdefault(name, reason)

    def run_scripts(self) -> None:
        """Run each file that names a piece, with its `__main__` block, up to its first backward pass. Only once."""
        names = "|".join(re.escape(one.name) for one in self.definitions.values() if one.piece.stage > 5)
        scripts = self.scripts if names else []
        self.scripts = []
        troubles = {path: list(found) for path, found in self.troubles.items()}
        chosen = [
            path for path in scripts if any(re.search(rf"\b({names})\(", one.text) for one, _ in self.parse(path))
        ]
        for path in sorted(chosen, key=lambda path: not re.search("train|main|run", path.name))[:MOST_SCRIPTS]:
            self.demo_seconds = 0.0
            self.load(path)
            for chunk, tree in self.parsed[path]:
                for main in (one for one in tree.body if isinstance(one, ast.If) and "__main__" in ast.dump(one.test)):
                    with contextlib.suppress(TrainingBegan, SystemExit), recording(self.calls, self.chunks):
                        self.run_demo(main, chunk)
        self.troubles = {path: troubles.get(path, []) if path in chosen else one for path, one in self.troubles.items()}

    def run_demo(self, main: ast.If, chunk: Chunk) -> Exception | None:
        """Run a file's `if __name__ == "__main__":` block, and return its error. Being slow is none."""
        code = compile(ast.Module(main.body, []), chunk.filename, "exec", dont_inherit=True)
        try:
            with contextlib.suppress(Stopped), self.guard(chunk.where(main.lineno), "import"):
                exec(code, vars(self.modules[chunk.path]))
        except Exception as error:
            return error
        return None

    def note_failure(self, statement: ast.stmt, chunk: Chunk, error: BaseException, reason: str) -> None:
        if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
            self.unbound.setdefault("*", reason)
        line = statement.lineno
        for name, piece in pieces_named(chunk.text.split("\n")[line - 1]).items():
            message = tr("could not be defined: {reason}", reason=reason)
            verdict = "wrong" if is_plain_slip(error) and not self.excuse_for(error) else "unchecked"
            self.note_trouble(chunk.path, chunk.result(piece.name, verdict, message, line, name))
            return
        if not isinstance(error, (NotImplementedError, SystemExit)):  # a blank is reported with its own piece
            message = tr("{reason} The rest of the file was still run.", reason=reason)
            self.note_trouble(chunk.path, chunk.result(chunk.label, "unchecked", message, line))

    def excuse_for(self, error: BaseException) -> str | None:
        """For a NameError, why the student's own run might have had the name."""
        for name in re.findall(r"^name '(\w+)'", str(error)) if type(error) is NameError else []:
            reason = self.unbound.get(name) or self.unbound.get("*")
            return reason and tr("it needs `{name}`, but {reason}", name=name, reason=reason)
        return None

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

    def frames(self, error: BaseException) -> list[tuple[Chunk, int]]:
        """The student's own lines that an error passed through, the innermost last."""
        steps = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        return [(self.chunks[filename], line or 1) for filename, line in steps if filename in self.chunks]

    def describe(self, error: BaseException, where: str) -> str:
        for chunk, line in self.frames(error)[-1:]:
            where = chunk.where(line)
        text = " ".join(str(error).split())[:200].rstrip(".")
        return at(where, text if isinstance(error, Stopped) else f"{type(error).__name__}: {text}")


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
