"""Follow a homework's imports, find what it uses, and give each of those things a name that clashes with no other."""

from __future__ import annotations

import ast
import builtins
import re
from collections import defaultdict
from pathlib import Path
from typing import Iterator, NamedTuple

from dm_labs.homework.bundling.files import (
    IMPORTS,
    NOT_PYTHON,
    File,
    Import,
    Statement,
    course_code,
    find_module,
    is_course_module,
    is_only_a_definition,
)
from dm_labs.homework.language import tr
from dm_labs.homework.results import at

LIBRARY = ""  # the owner of what Python itself or an installed package defines
LOADERS = ("import_module", "__import__", "run_path", "run_module", "spec_from_file_location")


class Symbol(NamedTuple):
    """One global variable of the bundle. Several files' names can stand for the same one."""

    owner: str  # a file's module name, or LIBRARY
    name: str  # for a library, the whole dotted name


class Linker:
    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self.main = File("__main__", path, path.name)
        self.files: dict[str, File] = {}  # each after those that it imports
        self.problems: dict[str, None] = {}  # a line for each place that cannot be followed
        self.kept: set[Statement] = set()
        self.wanted: set[tuple[str, str]] = set()  # (a file's name, a global name in it)
        self.libraries: dict[Symbol, list[Import]] = defaultdict(list)  # what the copied part must import
        self.members: dict[tuple[ast.alias, str], dict[str, Symbol]] = {}  # those used of each `import module`
        self.symbols: dict[Symbol, str] = {}  # each with the name that it would like

        self.load_imports(self.main, ())
        self.course = {name: course_code(name) for name in self.files}
        for file in self.files.values():
            for statement in file.statements:
                if not (statement.is_main_block or is_only_a_definition(statement) or self.is_course(file, statement)):
                    self.keep(file, statement)  # importing the file would run it
        for statement in self.main.statements:
            self.keep(self.main, statement)
        self.follow_magics()
        if {("__main__", name) for name in ("eval", "globals", "locals", "vars")} & self.wanted:
            for name in list(self.main.bindings):  # any of them may be used, by its name in a string
                self.want(self.main, name)
        self.names = self.choose_names()

    def is_course(self, file: File, statement: Statement) -> bool:
        return statement.code in self.course.get(file.name, ())

    def refuse(self, place: str, cause: str) -> None:
        self.problems[at(place, cause)] = None

    # Step 1: read every file that is imported.

    def load_imports(self, file: File, importers: tuple[str, ...]) -> None:
        for statement in file.statements:
            if file is not self.main and statement.is_main_block:
                continue
            for found in statement.imports:
                place = statement.where(found.statement)
                parts = (found.target if found.member else found.module).split(".")
                for end in range(1, len(parts) + 1):
                    self.load(".".join(parts[:end]), place, (*importers, file.name))
                if found.member == "*" and found.module in self.files:
                    for name in self.files[found.module].public_names():
                        file.bindings[name].append((statement, found._replace(name=name, member=name)))

    def load(self, name: str, place: str, importers: tuple[str, ...]) -> None:
        if name in self.files or name in importers and importers[-1].startswith(f"{name}."):
            return
        path = find_module(name, self.main)
        if path is None:
            return
        if name in importers[:-1] or path == self.main.path.resolve():
            self.refuse(place, tr("{module} is imported in a circle, which one file cannot repeat", module=name))
        elif name not in importers:
            file = File(name, path, name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py"))
            self.load_imports(file, importers)
            self.files[name] = file

    def is_followed(self, found: Import) -> bool:
        return found.module in self.files

    def is_module(self, found: Import) -> bool:
        """Whether it binds one of our files, and not a class, function or value in one."""
        if found.member and self.is_followed(found):
            own = [each for _, each in self.files[found.module].bindings.get(found.member, [])]
            if any(getattr(each, "target", "") != found.target for each in own):
                return False
        return found.target in self.files

    # Step 2: find what is used.

    def symbol(self, file: File, name: str) -> Symbol:
        """A name that is only ever imported stands for what it imports. Any other is a variable of its own."""
        own = Symbol(file.name, name)
        if name not in file.bindings:
            return Symbol(LIBRARY, f"builtins.{name}") if hasattr(builtins, name) and name[:2] != "__" else own
        meanings = set()
        for statement, found in file.bindings[name]:
            if not isinstance(found, Import) or self.is_module(found):
                meanings.add(own)
            elif self.is_followed(found):
                source = self.files[found.module]
                meanings.add(own if source.is_changed_later(found.member) else self.symbol(source, found.member))
            else:  # inside `try` or `if`, an import must stay where it is
                meanings.add(Symbol(LIBRARY, found.target) if statement.node is found.statement else own)
        return meanings.pop() if len(meanings) == 1 else own

    def want(self, file: File, name: str) -> Symbol:
        symbol = self.symbol(file, name)
        if (file.name, name) not in self.wanted:
            self.wanted.add((file.name, name))
            if file is not self.main and symbol.name.startswith("builtins."):
                self.symbols.setdefault(symbol, name)
            for statement, found in file.bindings.get(name, []):
                if isinstance(found, Import) and self.is_followed(found):
                    self.follow(file, statement, found)
                elif isinstance(found, Import) and symbol.owner == LIBRARY and file is not self.main:
                    self.libraries[symbol].append(found)
                if symbol.owner in (file.name, LIBRARY) and file is not self.main:
                    self.symbols.setdefault(symbol, name)
                self.keep(file, statement)
        return symbol

    def keep(self, file: File, statement: Statement) -> None:
        if statement in self.kept:
            return
        self.kept.add(statement)
        # An import alone is no use of a name. But a copied `try` or `if` keeps the imports that are inside it.
        keeps_imports = file is not self.main and not isinstance(statement.node, IMPORTS)
        for mention in statement.mentions:
            if keeps_imports or not isinstance(mention.node, ast.alias):
                self.want(file, mention.name)
        for found in statement.imports:
            if self.is_followed(found) and not statement.is_global(found):
                self.follow(file, statement, found)
        for node, cause in self.obstacles(file, statement):
            self.refuse(statement.where(node), cause)

    def follow(self, file: File, statement: Statement, found: Import) -> None:
        if not self.is_module(found):
            self.want_member(found.module, found.member, statement.where(found.statement))
            return
        members = self.members.setdefault((found.alias, found.name), {})
        is_global = statement.is_global(found)
        for user in file.statements if is_global else [statement]:
            if file is not self.main and user.is_main_block:
                continue
            parents = {child: node for node in ast.walk(user.node) for child in ast.iter_child_nodes(node)}
            for node in [mention.node for mention in user.mentions] if is_global else list(parents):
                if isinstance(node, ast.Name) and node.id == found.name and isinstance(node.ctx, ast.Load):
                    members.update(self.member_used(found.target, node, parents, user.where(node)))

    def member_used(self, module: str, node: ast.AST, parents: dict[ast.AST, ast.AST], place: str) -> dict[str, Symbol]:
        """Follow the dots after a module's name, as in `dm_projects.p1_text.tokenize`."""
        path = []
        while isinstance(parent := parents[node], ast.Attribute):
            path.append(parent.attr)
            if f"{module}.{parent.attr}" in self.files:
                module = f"{module}.{parent.attr}"
                node = parent
                continue
            if self.files[module].is_changed_later(parent.attr) or not isinstance(parent.ctx, ast.Load):
                cause = tr(
                    "{name} is changed from elsewhere: copy it, and the code that uses it, into your file",
                    name=f"{module}.{parent.attr}",
                )
                self.refuse(place, cause)
            return {".".join(path): self.want_member(module, parent.attr, place)}
        self.refuse(place, tr("the module {module} is used as a value: write {module}.NAME", module=module))
        return {}

    def want_member(self, module: str, name: str, place: str) -> Symbol:
        if name not in self.files[module].bindings:
            self.refuse(place, tr("{module} has no {name}", module=module, name=name))
        return self.want(self.files[module], name)

    def follow_magics(self) -> None:
        """A notebook's line such as `%time train(model)` uses names too."""
        for chunk in (chunk for chunk in self.main.chunks if chunk.cell is not None):
            for number, line in enumerate(chunk.text.split("\n"), start=1):
                if NOT_PYTHON.fullmatch(line):
                    for name in re.findall(r"\w+", line):
                        self.want(self.main, name)
                    if re.search(r"\b(run|python3?)\b.*\b(dm0\d_|dm_projects|dm_labs)", line):
                        self.refuse(chunk.where(number), tr("this runs a file of the course: import from it instead"))

    def obstacles(self, file: File, statement: Statement) -> Iterator[tuple[ast.AST, str]]:
        for found in statement.imports:
            if found.module.split(".")[0] == "dm_labs":
                yield found.statement, tr("dm_labs is a tool, and is not copied: remove this import and its uses")
            elif not self.is_followed(found) and (re.match(r"dm\d\d_|dm_projects|$", found.module)):
                yield (
                    found.statement,
                    tr("cannot find {module} beside your file or in the course", module=found.module or "."),
                )
        if file is not self.main and file.path.resolve().parent != self.folder.resolve():
            for mention in (mention for mention in statement.mentions if mention.name == "__file__"):
                if "sys.path" not in statement.code:
                    yield mention.node, tr("__file__ would name another folder in the bundle: write a plain path")
        for node in ast.walk(statement.node):
            called = getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""
            if isinstance(node, ast.Call) and called in (*LOADERS, "exec"):
                texts = [str(each.value) for each in ast.walk(node) if isinstance(each, ast.Constant)]
                words = re.findall(r"\w+", " ".join(texts))
                is_ours = any(is_course_module(word) or (self.folder / f"{word}.py").is_file() for word in words)
                if is_ours or called in LOADERS and not all(isinstance(each, ast.Constant) for each in node.args[:1]):
                    yield node, tr("{name} loads code while the program runs: write a plain import", name=called)

    # Step 3: choose the names.

    def choose_names(self) -> dict[Symbol, str]:
        """The student's names never change. Where one of ours clashes, its file's name is added to it."""
        mentioned = {mention.name for statement in self.main.statements for mention in statement.mentions}
        owners = {name: self.symbol(self.main, name) for name in mentioned}
        statements = [statement for file in [self.main, *self.files.values()] for statement in file.statements]
        stars = [found for statement in statements for found in statement.imports if found.member == "*"]
        may_clash = any(not self.is_followed(found) for found in stars)  # such an import can bind any name
        texts = [chunk.text for file in [self.main, *self.files.values()] for chunk in file.chunks]
        written = set(re.findall(r"\w+", "\n".join(texts)))  # a new name must not meet a local variable
        names = {}
        for symbol, name in sorted(self.symbols.items(), key=lambda item: item[0].owner != LIBRARY):
            if owners.get(name, symbol) != symbol or may_clash and symbol.owner != LIBRARY:
                name += "_" + (symbol.owner or symbol.name).split(".")[-1 if symbol.owner else 0].split("_")[0]
                while name in owners or name in written:
                    name += "_"
            owners[name] = symbol
            names[symbol] = name
        return names

    def name_in(self, file: File, name: str) -> str:
        """What a file's global name is called in the bundle."""
        return name if file is self.main else self.names.get(self.symbol(file, name), name)
