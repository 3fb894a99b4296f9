"""The `exercises` command: the lessons' own text, with the core bodies taken out."""

from __future__ import annotations

import ast
import re
from typing import Iterator

from dm_labs.homework.language import LANGUAGE, tr
from dm_labs.homework.passages import mark, paragraphs, translations, words_in
from dm_labs.homework.pieces import BY_NAME, LESSON_MODULES, LESSONS_FOLDER
from dm_labs.system.console import answer, quoted
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path

GIVEN = ("align_mask", "check_ids")  # they only check their input
EXERCISE_MARK = "# Once the pieces above pass, `check` runs this demo too."


def exercises_command(directory: str) -> int:
    """Write the nine exercises into a folder. A file that is already there is left as it is."""
    folder = user_path(directory)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for module in LESSON_MODULES:
            path = folder / f"{module}.py"
            lesson = (LESSONS_FOLDER / path.name).read_text(encoding="utf-8")
            text = exercise_from(in_chinese(lesson, module) if LANGUAGE.get() == "zh" else lesson)
            try:
                with open(path, "x", encoding="utf-8") as file:
                    file.write(text)
                answer(tr("wrote  {path}", path=path))
            except FileExistsError:
                answer(tr("kept   {path} (already there)", path=path))
    except FileExistsError:
        raise LabError(tr("{directory} is a file: name a folder for the exercises", directory=directory)) from None
    except OSError as error:
        raise LabError(
            tr("cannot write the exercises: {path}: {cause}", path=error.filename or directory, cause=error.strerror)
        ) from None
    answer("\n" + tr("Fill in each TODO, starting in {first}.py. To see how far you are:", first=LESSON_MODULES[0]))
    answer(f"    python -m dm_labs check {quoted(folder)}")
    answer(tr("Or, from inside that folder:"))
    answer(f"    python {quoted(LESSONS_FOLDER / 'dm_labs')} check .")
    return 0


def in_chinese(lesson: str, module: str) -> str:
    """With the opening docstring translated, and a note in Chinese above each piece."""
    chinese = translations(module)
    lines = lesson.split("\n")
    tree = ast.parse(lesson)
    for node in (node for node in reversed(tree.body) if getattr(node, "name", "") in BY_NAME):
        note = chinese.get(mark(words_in("\n".join(lines[node.lineno - 1 : node.end_lineno]))), "")
        lines[node.lineno - 1 : node.lineno - 1] = [f"# {line}" for line in wrapped(note)]
    opening = (
        "\n".join(wrapped(chinese[mark(text)])) if mark(text) in chinese else text for text in paragraphs(lesson)
    )
    return "\n".join(['"""' + "\n\n".join(opening), '"""', *lines[tree.body[0].end_lineno :]])


def wrapped(markdown: str) -> list[str]:
    """Lines that end at Chinese punctuation."""
    return [line.strip() for line in re.findall(r".{30,56}[，。；：](?![”）0-9])|.+", markdown.replace("**", ""))]


def exercise_from(lesson: str) -> str:
    """Replace each core body with its shape comments and a `raise NotImplementedError`."""
    lines = lesson.split("\n")
    for name, body in reversed(list(core_bodies(ast.parse(lesson)))):
        start = body[0].lineno - 1
        end = body[-1].end_lineno
        while lines[start - 1].strip().startswith("#") or not lines[start - 1].strip():
            start -= 1
        blank = [tr("# TODO: write this."), *shape_hints(lines[start:end]), f'raise NotImplementedError("{name}")']
        lines[start:end] = [" " * body[0].col_offset + line for line in blank]
    return "\n".join(lines).replace("\nif __name__ ==", f"\n{EXERCISE_MARK}\nif __name__ ==")


def core_bodies(tree: ast.Module) -> Iterator[tuple[str, list[ast.stmt]]]:
    """The statements that a student writes, in the file's order."""
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name in BY_NAME:
            yield node.name, after_docstring(node)
        elif isinstance(node, ast.ClassDef) and node.name in BY_NAME:
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and method.name not in GIVEN:
                    body = after_docstring(method)
                    if method.name == "__init__":  # its attributes are given; what it computes (a table) is not
                        body = [statement for statement in body if sets_a_local(statement)]
                    if body:
                        yield f"{node.name}.{method.name}", body


def after_docstring(function: ast.FunctionDef) -> list[ast.stmt]:
    return function.body[1:] if ast.get_docstring(function) else function.body


def sets_a_local(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and not isinstance(statement.targets[0], ast.Attribute)


def shape_hints(lines: list[str]) -> Iterator[str]:
    """`scores = ...  # [queries, keys]` becomes `# scores: [queries, keys]`."""
    for line in lines:
        match = re.match(r"\s*(return\b|[\w.]+(?= = )).*?  # (\[.*)", line)
        if match:
            yield f"# {match.group(1)}: {match.group(2)}"
