"""The bundle's text: the homework, with each file that it imports put in where Python would run that file."""

from __future__ import annotations

import ast
import re
from itertools import groupby
from typing import Any

from dm_labs.homework.bundling.files import File, Import, Statement
from dm_labs.homework.bundling.program import COURSE_MODULE, Program
from dm_labs.homework.language import tr

RULE = "# " + "=" * 100


def binding(file: File, found: Import) -> str:
    """The statement that binds what one name of an import bound, or "" if the bundle has that name already."""
    name = file.variable(found.name).new_name if found.is_global else found.name
    if isinstance(found.source, File):
        return f"{name} = __import__(__name__)"  # the module is now a part of this file
    if found.source and not found.is_global:
        return f'{name} = globals()["{found.source.new_name}"]'
    if found.source:
        return f"{name} = {found.source.new_name}" if name != found.source.new_name else ""
    if found.member:
        return f"from {found.module} import {found.member}" + (f" as {name}" if name != found.member else "")
    return f"import {found.module}" if name == found.target else f"import {found.target} as {name}"


def edit_imports(statement: Statement, done: set[str]) -> None:
    """`done` has the imports that the course's code has made so far."""
    file = statement.file
    for node, group in groupby(statement.imports, lambda found: found.node):
        imports = list(group)
        new = list(filter(None, [binding(file, found) for found in imports if found.is_needed]))
        if imports[0].module == "__future__":  # it moves to the top
            statement.replace(node, "")
        elif file.is_course and node is statement.node:
            statement.replace(node, "\n".join(line for line in new if line not in done))
            done.update(line for line in new if "import " in line)
        elif file.is_course or any(found.source for found in imports):
            is_at_top = node is statement.node
            statement.replace(node, "\n".join(["{old}", *new]) if is_at_top else "; ".join(new or ["pass"]))


def edited(program: Program, statement: Statement, done: set[str]) -> str:
    file, node = statement.file, statement.node
    edit_imports(statement, done)
    if statement.is_docstring and file is not program.main:  # it must not become the bundle's
        statement.replace(node, "{old}")
    for use in statement.uses:
        new = use.variable.new_name
        if "." in use.written:
            new = f"{use.written.split('.')[0]}.{new}"
        elif use.written == "__name__" and file is not program.main:
            quote = "'" if re.search('f".*__name__', statement.text()) else '"'  # not that of an f-string around it
            new = quote + file.name + quote
        if use.written not in ("", new) and not statement.rename(use.node, use.written, new):
            cause = tr("{name} must change: put it on a line of its own", name=use.written)
            program.refuse(statement.where(use.node), cause)
    text = statement.text()
    if file.is_course and isinstance(node, (ast.Import, ast.ImportFrom)):  # its comments speak of the lessons' files
        text = re.sub(r"(?m)^#.*\n|  #.*", "", text)
    if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and (new := file.variable(node.name).new_name) != node.name:
        text += f'{new}.__name__ = "{node.name}"\n'  # print(model) shows it
    return text


def credit() -> str:
    return "# " + tr('The course is "A Transformer by hand, in nine lessons" (dm-transformer).')


def heading(file: File) -> str:
    if file.is_course:
        return tr("From the course's {file}", file=file.label)
    if COURSE_MODULE.match(file.name):
        return tr("From my own {file}: a file of the course, changed by me or of an unknown version", file=file.label)
    return tr("From my own {file}", file=file.label)


def copied_part(program: Program, statements: list[Statement], done: set[str]) -> str:
    """Statements of other files that run in a row, under headings that say who wrote them."""
    sections = []
    for file, run in groupby(statements, lambda statement: statement.file):
        hidden = [each for each in file.variables.values() if each.new_name != each.name and not each.meaning]
        texts = [f"from builtins import {each.name} as {each.new_name}\n" for each in hidden]
        texts += [edited(program, statement, done) for statement in run]
        if file.is_course:  # without the titles of a lesson's parts, and the gaps that its imports leave
            texts = [re.sub(r"\A\n*(?:#.*\n)+\n+", "\n\n", text) for text in texts if text.strip()]
        if text := "".join(texts).strip("\n"):
            sections.append(f"# ---- {heading(file)} ----\n\n{text}")
    if not sections:
        return ""
    start = [RULE, "# " + tr("START of the part that `python -m dm_labs bundle` copied from other files.")]
    if any(statement.file.is_course or COURSE_MODULE.match(statement.file.name) for statement in statements):
        start.append(credit())
        start.append("# " + tr("Code under a heading that names the course's file is the course's work, and not mine."))
    end = [RULE, "# " + tr("END of the copied part. Below is {file}.", file=program.main.label), RULE]
    return "\n\n\n".join(["\n".join([*start, RULE]), *sections, "\n".join(end)]) + "\n"


def parts_by_cell(program: Program) -> dict[int, list[str]]:
    """For each cell of the homework, its own code and a copied part by turns. A script is cell 1."""
    cells: dict[int, list[list[Any]]] = {}
    waiting: list[Statement] = []
    done: set[str] = set()
    for statement in program.statements:
        if statement.file is not program.main:
            waiting.append(statement)
            continue
        parts = cells.setdefault(statement.chunk.cell or 1, [[]])
        text = edited(program, statement, done)
        code = re.sub(r"\A(?:\s*#.*\n)+", "", text)
        if waiting and (len(parts) == 1 or parts[-1]):
            parts += [[], []]
        if len(parts) > 1 and not parts[-1] and (waiting or not code.strip()):
            parts[-3].append(text[: len(text) - len(code)])  # comments stay above, so that copied parts can join
            parts[-2] += waiting
            text = code
        parts[-1] += [text] if text else []
        waiting = []
    return {
        cell: [copied_part(program, part, done) if number % 2 else "".join(part) for number, part in enumerate(parts)]
        for cell, parts in cells.items()
    }
