"""What else would go another way in one file: code that loads code, or that looks at the file that it is in."""

from __future__ import annotations

import ast
import re
from typing import Iterator

from dm_labs.homework.bundling.files import Statement, Variable
from dm_labs.homework.bundling.program import COURSE_MODULE, Program, is_installed
from dm_labs.homework.language import tr

LOADERS = {"import_module", "__import__", "run_path", "run_module", "spec_from_file_location"}
STARTERS = {"open", "system", "popen", "Popen", "run", "call", "check_call", "check_output"}
FOLDER_OF = ("parent", "parents", "dirname", "with_name")
FILE_FACTS = {"__file__", "__doc__", "__package__", "__spec__", "__path__", "__annotations__"}


def names_code(program: Program, text: str, as_modules: bool) -> bool:
    """Whether a text names a file of the course, or another of the student's."""
    words = re.findall(r"[\w/]{1,99}" if as_modules else r"[\w/]{1,99}(?=\.py\b)|(?<=-m )\w{1,99}", text)
    paths = {program.folder / f"{word}{end}" for word in words for end in (".py", "/__init__.py")}
    return any(map(COURSE_MODULE.match, words)) or any(path.is_file() for path in paths - {program.main.path.resolve()})


def unfollowed_code(program: Program, statement: Statement) -> Iterator[tuple[ast.AST, str]]:
    for found in statement.imports:
        top = found.module.split(".")[0]
        is_below = not found.source and not is_installed(top) and any(program.folder.glob(f"*/{top}.py"))
        if top == "dm_labs":
            yield found.node, tr("dm_labs is a tool, and is not copied: remove this import and its uses")
        elif not found.source and (not top or top in program.files or COURSE_MODULE.match(top) or is_below):
            yield found.node, tr("cannot find {module} beside your file or in the course", module=found.module or ".")
        elif found.member == "*" and program.files:
            yield found.node, tr("cannot tell what * takes from {module}: import each name", module=found.module)
        elif isinstance(found.source, Variable) and not found.source.meaning:
            yield found.node, tr("{module} has no {name} at this point", module=found.module, name=found.member)
    for call in (node for node in statement.nodes if isinstance(node, ast.Call)):
        name = getattr(call.func, "attr", getattr(call.func, "id", ""))
        if name in {"exec", *LOADERS, *STARTERS}:
            texts = " ".join(str(each.value) for each in ast.walk(call) if isinstance(each, ast.Constant))
            is_unknown = name in LOADERS and not all(isinstance(each, ast.Constant) for each in call.args[:1])
            if is_unknown or names_code(program, texts, as_modules=name not in STARTERS):
                yield call, tr("{name} loads code while the program runs: write a plain import", name=name)


def views_of_the_file(program: Program, statement: Statement) -> Iterator[tuple[ast.AST, str]]:
    file = statement.file
    lookups = [node for node in statement.nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)]
    indexed = {node.value for node in lookups}  # globals()[name] is fine
    bare_calls = {node.func for node in set(statement.nodes) - indexed if isinstance(node, ast.Call) and not node.args}
    folders = [node for node in statement.nodes if getattr(getattr(node, "func", node), "attr", "") in FOLDER_OF]
    in_folders = {part for node in folders for part in ast.walk(node)}
    is_beside = file.path.resolve().parent == program.folder
    for name, node, _, is_later in statement.mentions:
        lists_names = node in bare_calls and (name == "globals" or name in ("locals", "vars", "dir") and not is_later)
        is_harmless = file is program.main or statement.changes_path or is_beside and node in in_folders
        if lists_names or name == "exec" or name in FILE_FACTS and not is_harmless:
            yield node, name
    for node in (node for node in statement.nodes if isinstance(node, ast.Attribute)):
        if node.attr in ("__module__", "__globals__") or (getattr(node.value, "id", ""), node.attr) == (
            "sys",
            "modules",
        ):
            yield node, node.attr


def refuse_obstacles(program: Program) -> None:
    own = [statement for statement in program.statements if not statement.file.is_course]
    as_text = {each.file for each in own for found in each.imports if found.target == "__future__.annotations"}
    annotated = {each.file for each in own if any(getattr(node, "annotation", None) for node in each.nodes)}
    for statement in own:
        for node, cause in unfollowed_code(program, statement):
            program.refuse(statement.where(node), cause)
        for node, name in views_of_the_file(program, statement) if program.files else []:
            program.refuse(
                statement.where(node), tr("{name} would differ in one file: write out what you need", name=name)
            )
        if as_text and annotated - as_text and statement.words & {"__annotations__", "fields", "signature"}:
            cause = tr("this reads annotations: put `from __future__ import annotations` in all your files, or in none")
            program.refuse(statement.where(statement.node), cause)
