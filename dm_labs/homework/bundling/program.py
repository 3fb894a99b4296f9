"""Follow a homework's imports, and list the statements of all its files in the order in which Python runs them."""

from __future__ import annotations

import ast
import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Iterator

from dm_labs.homework.bundling.constants import fixed_value
from dm_labs.homework.bundling.files import File, Import, Statement, Use
from dm_labs.homework.findings import at
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import LESSONS_FOLDER
from dm_labs.homework.running.sources import read_chunks

COURSE_MODULE = re.compile(r"dm\d\d_|dm_projects\b")
ALREADY_LOADED = ("abc", "codecs", "io", "os", "site", "stat", *sys.builtin_module_names)  # when a script starts


def is_installed(top: str) -> bool:
    folders = [folder for folder in sys.path if os.path.abspath(folder) != os.getcwd()]
    spec = PathFinder.find_spec(top, folders)
    return top in sys.builtin_module_names or bool(spec and spec.origin)


def imports_in(statement: Statement) -> Iterator[Import]:
    file = statement.file
    package = file.name if file.path.stem == "__init__" else file.name.rpartition(".")[0]
    at_top = {mention.node for mention in statement.mentions if not mention.is_later}
    for node in statement.nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                target = alias.name if alias.asname else alias.name.split(".")[0]
                yield Import(alias.asname or target, alias.name, "", target, node, alias in at_top)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[:1] if node.level else []
            module = ".".join([*above, *filter(None, [node.module])])
            for alias in node.names:
                name = alias.name
                yield Import(alias.asname or name, module, name, f"{module}.{name}", node, alias in at_top)


def star_names(source: File | None, module: str) -> list[str] | None:
    """Those that `import *` takes, or None if that cannot be told. Only an installed library is run to find out."""
    with suppress(ImportError, ValueError):
        if source and source.variable("__all__").makers:
            (node,) = [each.node for each in source.statements if "__all__" in each.words]
            return list(ast.literal_eval(getattr(node, "value", node)))
        if source:
            return [
                name for name, each in source.variables.items() if name[:1] != "_" and (each.meaning or each.module)
            ]
        if is_installed(module.split(".")[0]):
            names = vars(import_module(module))
            return list(names.get("__all__", [name for name in names if name[0] != "_"]))
    return None


class Program:
    def __init__(self, main: File) -> None:
        self.main = main
        self.folder = main.path.resolve().parent
        self.folders = [self.folder]  # as on sys.path
        self.files: dict[str, File] = {}  # those that are imported
        self.package_folders: dict[str, list[str]] = {}
        self.statements: list[Statement] = []
        self.problems: dict[str, None] = {}
        PathFinder.invalidate_caches()
        self.run(main, may_not_run="")

    def refuse(self, place: str, cause: str) -> None:
        self.problems[at(place, cause)] = None

    def run(self, file: File, may_not_run: str) -> None:
        """`may_not_run` is the place of an import that led here from inside a function, an `if` or the like."""
        for statement in file.statements:
            if statement.changes_path:
                values = [node.value for node in statement.nodes if isinstance(node, ast.Constant)]
                texts = [value for value in values if isinstance(value, str)]
                self.folders += [self.folder / text for text in [*texts, "/".join(texts)]]
            node = statement.node
            only_explains = isinstance(node, ast.Try) and all(isinstance(h.body[-1], ast.Raise) for h in node.handlers)
            first = node.body[0] if isinstance(node, ast.Try) and only_explains else node
            for found in imports_in(statement):
                place = "" if found.node is first else statement.where(found.node)
                self.follow(statement, found, may_not_run or place)
            fixed = fixed_value(statement)
            for mention in statement.mentions:
                if mention.binds and (mention.is_later or not isinstance(mention.node, ast.alias)):
                    meaning = ("", (fixed, mention.name)) if fixed else (file.name, (statement, mention.name))
                    file.variable(mention.name).bind(meaning, statement)
            if not file.is_course:
                self.statements.append(statement)
        if file.is_course:  # it only defines things, so it can stay in one piece
            self.statements += file.statements

    def follow(self, statement: Statement, found: Import, may_not_run: str) -> None:
        """Load what an import needs, and bind its name. `import *` becomes an import of each name."""
        place = statement.where(found.node)
        file = self.load(found.module, place, may_not_run)
        if found.member == "*" and (names := star_names(file, found.module)):
            for name in names:
                one = replace(found, name=name, member=name, target=f"{found.module}.{name}", uses=[])
                self.follow(statement, one, may_not_run)
            return
        statement.imports.append(found)
        meaning: tuple[str, object] | None = ("", found.target)
        module = None
        if file:
            source = file.variable(found.member)
            module = source.module if source.meaning else self.load(found.target, place, may_not_run)
            found.source = module or source
            meaning = ("", "this file") if module else source.meaning
            if not module:
                found.uses.append(Use(source, found.node, binds=False, is_later=not found.is_global))
        if found.is_global:
            variable = statement.file.variable(found.name)
            variable.module = module or (variable.module if variable.meaning else None)
            variable.bind(meaning, statement, found)
            found.uses.append(Use(variable, found.node, binds=True))
            if meaning is None:
                self.refuse(place, tr("{module} has no {name} at this point", module=found.module, name=found.member))

    def load(self, name: str, place: str, may_not_run: str) -> File | None:
        parent_name, _, last = name.rpartition(".")
        parent = self.load(parent_name, place, may_not_run) if parent_name else None
        if name in self.files or parent_name and not parent:
            return self.files.get(name)
        spec = PathFinder.find_spec(last, self.package_folders[parent_name]) if parent else self.find(name, place)
        if spec is None:
            return None
        path = Path(spec.origin or self.folder / last / "__init__.py")  # a folder may lack that file
        if path.suffix != ".py" or path.resolve() == self.main.path.resolve():
            self.refuse(place, tr("{file} cannot be copied: move what you need to a new .py file", file=path.name))
            return None
        label = name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")
        file = self.files[name] = File(name, path, label, read_chunks(path, label, exact=True) if spec.origin else [])
        if may_not_run and not file.is_course and any(each.text().strip() for each in file.statements):
            self.refuse(
                may_not_run, tr("{file} may or may not run here: import it at the top of this file", file=label)
            )
        self.package_folders[name] = list(spec.submodule_search_locations or [])
        self.run(file, may_not_run if file.is_course else "")
        if parent:
            parent.variable(last).module = file
        return file

    def find(self, top: str, place: str) -> ModuleSpec | None:
        """As in Python, a file beside the script comes before an installed one. None stands for a library."""
        if top in ("", "dm_labs", *ALREADY_LOADED):
            return None
        specs = [PathFinder.find_spec(top, [str(folder)]) for folder in self.folders]
        if len({os.path.realpath(spec.origin) for spec in specs if spec and spec.origin}) > 1:
            self.refuse(place, tr("two folders on sys.path have a {module}: rename one", module=top))
        is_library = is_installed(top) and not COURSE_MODULE.match(top)
        above = [] if is_library else list(self.folder.parents)[:3]  # an editor looks in the project's top folder
        course = [LESSONS_FOLDER] if COURSE_MODULE.match(top) else []
        for spec in filter(None, specs + [PathFinder.find_spec(top, [str(folder)]) for folder in above + course]):
            inside = [Path(folder) for folder in spec.submodule_search_locations or []]
            has_code = any(any(folder.glob(pattern)) for folder in inside for pattern in ("*.py", "*/*.py"))
            if spec.origin or has_code and not is_library:  # a folder with no __init__.py may only hold data
                return spec
        return None
