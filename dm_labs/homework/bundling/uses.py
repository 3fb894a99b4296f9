"""Find which variables each statement uses, and so what the bundle must keep."""

from __future__ import annotations

import ast
from typing import Iterator

from dm_labs.homework.bundling.constants import is_constant
from dm_labs.homework.bundling.files import File, Import, Statement, Use, Variable
from dm_labs.homework.bundling.program import Program
from dm_labs.homework.language import tr


def uses_in(program: Program, statement: Statement) -> Iterator[Use]:
    file = statement.file
    parents = {child: node for node in statement.nodes for child in ast.iter_child_nodes(node)}
    for name, node, binds, is_later in statement.mentions:
        variable = file.variable(name)
        if is_later or not isinstance(node, ast.alias):
            yield Use(variable, node, binds, is_later, name)
        if variable.module and not variable.meaning:  # a package's __init__.py names a file that it did not import
            program.refuse(
                statement.where(node), tr("{module} has no {name} at this point", module=file.name, name=name)
            )
        elif variable.module and isinstance(node, ast.Name):
            yield from through_module(program, statement, variable.module, node, parents, is_later)
        if name in ("eval", "globals", "timeit", "cProfile"):  # any name may be read, from a string
            yield from (Use(each, node, False, True) for each in list(file.variables.values()) if each.meaning)
    local = {found.name: found.source for found in statement.imports if not found.is_global}
    for node in statement.nodes:
        if isinstance(node, ast.Name) and isinstance(module := local.get(node.id), File):
            yield from through_module(program, statement, module, node, parents, is_later=True)


def through_module(
    program: Program, statement: Statement, module: File, start: ast.Name, parents: dict, is_later: bool
) -> Iterator[Use]:
    """Follow the dots after a module's name, as in `dm_projects.p1_text.tokenize`."""
    node: ast.AST = start
    written = start.id
    while isinstance(node := parents[node], ast.Attribute):
        written += f".{node.attr}"
        variable = module.variable(node.attr)
        if variable.module is None:
            yield Use(variable, start, False, is_later, written)
            if not isinstance(node.ctx, ast.Load):
                yield Use(variable, start, True, is_later, written)
            if not variable.meaning:
                cause = tr("{module} has no {name} at this point", module=module.name, name=node.attr)
                program.refuse(statement.where(start), cause)
            return
        module = variable.module
    cause = tr("{name} stands for {file}: use this name only in {name}.NAME", name=start.id, file=module.label)
    program.refuse(statement.where(start), cause)


def is_optional(statement: Statement) -> bool:
    """Whether it is left out unless a name that it binds is read."""
    if statement.file.is_course:
        return any(mention.binds for mention in statement.mentions) or statement.is_docstring or statement.changes_path
    return statement.file.name != "__main__" and is_constant(statement)


def trim(program: Program) -> None:
    """Leave in the program only the statements that are needed."""
    statements = [statement for statement in program.statements if not statement.is_main_block]
    for statement in statements:
        statement.uses += uses_in(program, statement)
        for use in statement.uses:
            if use.binds and (use.is_later or "." in use.written):  # it changes behind the back of any importer
                use.variable.meaning = (use.variable.file.name, use.variable)
    waiting: list[Statement | Import | Variable] = [each for each in statements if not is_optional(each)]
    needed = set()
    while waiting:
        if (item := waiting.pop()) in needed:
            continue
        needed.add(item)
        if isinstance(item, Import):
            item.is_needed = True
        waiting += item.makers if isinstance(item, Variable) else [use.variable for use in item.uses if not use.binds]
        if isinstance(item, Statement):  # a function's imports stay, and so do the student's imports of libraries
            waiting += [each for each in item.imports if not each.is_global or not (each.source or item.file.is_course)]
    program.statements = [statement for statement in statements if statement in needed]
