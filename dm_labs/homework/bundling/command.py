"""The `bundle` command: check everything, then write one script or notebook."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

from dm_labs.homework.bundling.cells import follow_magics, for_bundle
from dm_labs.homework.bundling.files import File, Variable
from dm_labs.homework.bundling.names import settle_names
from dm_labs.homework.bundling.obstacles import refuse_obstacles
from dm_labs.homework.bundling.program import Program
from dm_labs.homework.bundling.uses import trim
from dm_labs.homework.bundling.writing import credit, parts_by_cell
from dm_labs.homework.language import tr
from dm_labs.homework.running.sources import SUFFIXES, Unreadable, decode, read_chunks
from dm_labs.reporting.outputs import Output
from dm_labs.system.console import answer, say, some
from dm_labs.system.errors import LabError

DISPLAY = "def display(*values, **options):  # in place of Jupyter's\n    print(*map(repr, values), sep='\\n')"
SECRET = re.compile(r"""(?i)\b(\w*(?:password|secret|(?:api|wandb)_?key|(?:hf|api)_token)\w*)["'\] ]*[=:] *["']\w""")


def bundle(path: Path, out: Path, overwrite: bool = False) -> Path:
    for file in (path, out):
        if file.suffix.lower() not in SUFFIXES or file.is_dir():
            raise LabError(tr("{path} is not a .py file or a .ipynb notebook", path=file))
    if not path.is_file():
        raise LabError(tr("{path} does not exist", path=path))
    to_notebook = out.suffix.lower() == ".ipynb"
    try:
        chunks = [for_bundle(chunk, to_notebook) for chunk in read_chunks(path, path.name, exact=True)]
        program = Program(File("__main__", path, path.name, chunks))
    except Unreadable as error:
        raise LabError(str(error)) from None
    follow_magics(program, to_notebook)
    trim(program)
    refuse_obstacles(program)
    renamed = settle_names(program)
    text = as_notebook(program) if to_notebook else as_script(program)
    if program.problems:
        raise LabError("\n".join([*program.problems, tr("Nothing was written.")]))
    output = Output(out, overwrite)
    output.check([path, *(file.path for file in program.files.values())])
    output.write(text)
    report(program, renamed)
    answer(str(out))
    return out


def report(program: Program, renamed: list[Variable]) -> None:
    copied = [each for each in program.statements if each.file is not program.main and each.text().strip()]
    files = dict.fromkeys(statement.file.label for statement in copied)
    say(tr("copied from: {files}", files=", ".join(files) or "-"))
    if names := sorted({f"{variable.name} -> {variable.new_name}" for variable in renamed}):
        say(tr("renamed in the course's code, so that no names clash: {names}", names=some(names, 8)))
    imports = [found for statement in program.statements for found in statement.imports if found.is_needed]
    libraries = {found.module.split(".")[0] for found in imports if not found.source}
    if packages := sorted(libraries - set(getattr(sys, "stdlib_module_names", ()))):
        say(tr("it still imports: {packages}", packages=", ".join(packages)))
    for statement in program.statements:
        if secret := SECRET.search(statement.text()):
            place = statement.where(statement.node)
            say(tr("{place}: {name} is in the result. If it is a secret, take it out", place=place, name=secret[1]))
    say(tr("Data files are not copied. Run the result in an empty folder before you hand it in."))


def future_imports(program: Program) -> str:
    """These must come first in a file."""
    statements = [statement for file in [program.main, *program.files.values()] for statement in file.statements]
    names = {found.member for each in statements for found in each.imports if found.module == "__future__"}
    return "".join(f"from __future__ import {name}\n" for name in sorted(names))


def notebook_of(main: File) -> dict[str, Any]:
    if main.statements and main.statements[0].chunk.cell is None:
        return {"cells": [code_cell("")], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    return json.loads(decode(main.path.read_bytes(), main.label))


def code_cell(text: str) -> dict[str, Any]:
    source = text.strip("\n").splitlines(keepends=True)
    return {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": source}


def as_notebook(program: Program) -> str:
    """The cells keep their outputs. A copied part gets a cell of its own."""
    notebook = notebook_of(program.main)
    parts = parts_by_cell(program)
    future = future_imports(program)
    cells = [code_cell(future)] if future else []
    for number, cell in enumerate(notebook["cells"], start=1):
        if number in parts and "".join(parts[number]).strip() != "".join(cell["source"]).strip():
            is_one = parts[number][0].lstrip().startswith("%%")  # such a line applies to its whole cell
            *before, last = ["".join(parts[number])] if is_one else [*filter(None, parts[number])] or [""]
            cells += map(code_cell, before)
            cell["source"] = code_cell(last)["source"]
        cells.append(cell)
    if notebook.get("nbformat_minor", 0) >= 5:
        for number, cell in enumerate(cells):
            cell.setdefault("id", f"copied-{len(cells)}-{number}")
    return json.dumps({**notebook, "cells": cells}, ensure_ascii=False, indent=1) + "\n"


def as_script(program: Program) -> str:
    """A notebook's text cells become comments."""
    main = program.main
    parts = parts_by_cell(program)
    is_notebook = main.path.suffix.lower() == ".ipynb"
    blocks = [DISPLAY] if is_notebook and any("display" in each.words for each in main.statements) else []
    for number, cell in enumerate(notebook_of(main)["cells"], start=1):
        comments = "\n".join(f"# {line}".rstrip() for line in "".join(cell.get("source", "")).splitlines())
        blocks += parts.get(number, [comments])
    script = "\n\n".join(block.strip("\n") for block in blocks if block.strip())
    script = re.sub(r"\A((?:.*\n)??[ \t]*#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", script)  # as it is now saved
    opening = main.statements[0].text().strip("\n") if not is_notebook and main.statements[0].is_docstring else ""
    lines = [f"{line}\n" for line in script.split("\n")]
    lines.insert(opening.count("\n") + 1 if opening else int(script.startswith("#!")), future_imports(program))
    if main.is_unchanged and all(file.is_course or not file.statements for file in program.files.values()):
        lines[:0] = ["# " + tr("All of this file is the course's work.") + "\n", credit() + "\n"]
    return "".join(lines)
