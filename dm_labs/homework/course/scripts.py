"""The text of a lesson or a project, and the parts of it that an exercise leaves to the student."""

from __future__ import annotations

import ast
import functools
from typing import Iterator

from dm_labs.homework.course.passages import chinese_script, mark, translations
from dm_labs.homework.pieces import LESSONS_FOLDER

GIVEN = ("align_mask", "look_up")  # they only check their input
EXERCISE_MARK = "# Once the pieces above pass, `check` runs this demo too."


@functools.lru_cache(maxsize=None)
def script_text(module: str, language: str = "en") -> str:
    """A passage that has no translation stays in English."""
    script = (LESSONS_FOLDER / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    if language != "zh":
        return script
    chinese = translations(module.split(".")[-1])
    return chinese_script(script, lambda english: chinese.get(mark(english), english))


def core_bodies(node: ast.ClassDef | ast.FunctionDef) -> Iterator[tuple[str, list[ast.stmt]]]:
    """The statements that a student writes, in each function."""
    if isinstance(node, ast.FunctionDef):
        yield node.name, after_docstring(node)
        return
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and method.name not in GIVEN:
            body = after_docstring(method)
            if method.name == "__init__":  # its attributes are given; what it computes (a table) is not
                body = [statement for statement in body if sets_a_local(statement)]
            if body:
                yield f"{node.name}.{method.name}", body


def definitions_in(script: str) -> list[ast.ClassDef | ast.FunctionDef]:
    return [node for node in ast.parse(script).body if isinstance(node, (ast.ClassDef, ast.FunctionDef))]


def after_docstring(function: ast.FunctionDef) -> list[ast.stmt]:
    return function.body[1:] if ast.get_docstring(function) else function.body


def sets_a_local(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and not isinstance(statement.targets[0], ast.Attribute)
