"""The `bundle` command: check everything, then write one script or notebook."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

from dm_labs.homework.bundling.files import NOT_PYTHON, course_code, parse
from dm_labs.homework.bundling.linking import Linker
from dm_labs.homework.bundling.rewriting import copied_part, credit, future_imports, joined, own_lines
from dm_labs.homework.language import tr
from dm_labs.homework.running.sources import SUFFIXES, Chunk, decode
from dm_labs.reporting.outputs import Output
from dm_labs.system.console import answer, say, some
from dm_labs.system.errors import LabError


def bundle(path: Path, out: Path, overwrite: bool = False) -> Path:
    for file in (path, out):
        if file.suffix.lower() not in SUFFIXES or file.is_dir():
            raise LabError(tr("{path} is not a .py file or a .ipynb notebook", path=file))
    if not path.is_file():
        raise LabError(tr("{path} does not exist", path=path))
    linker = Linker(path)
    copied = copied_part(linker)
    if linker.problems:
        raise LabError("\n".join([*linker.problems, tr("Nothing was written.")]))
    output = Output(out, overwrite)
    output.check([path, *(file.path for file in linker.files.values() if file.path.is_file())])
    output.write(as_notebook(linker, copied) if out.suffix.lower() == ".ipynb" else as_script(linker, copied))

    used = [file.label for file in linker.files.values() if linker.kept & set(file.statements)]
    say(tr("copied {lines} lines from: {files}", lines=len(copied.splitlines()), files=", ".join(used) or "-"))
    renamed = [
        f"{linker.symbols[symbol]} -> {name}" for symbol, name in linker.names.items() if name != linker.symbols[symbol]
    ]
    if renamed:
        say(tr("renamed in the copied part, so that no names clash: {names}", names=some(renamed, 8)))
    imports = [found for statement in linker.kept for found in statement.imports if not linker.is_followed(found)]
    packages = {found.module.split(".")[0] for found in imports} - set(getattr(sys, "stdlib_module_names", ()))
    if packages:
        say(tr("it still imports: {packages}", packages=", ".join(sorted(packages))))
    say(tr("Data files are not copied. Run the result in an empty folder before you hand it in."))
    answer(str(out))
    return out


def place_to_insert(linker: Linker) -> tuple[Chunk | None, int]:
    """Just above the first import that is followed, so that any lines before it, which may set torch up, run first."""
    for statement in linker.main.statements:
        if any(map(linker.is_followed, statement.imports)):
            return statement.chunk, statement.lines[0] - 1
    return None, 0


def with_copied_part(linker: Linker, chunk: Chunk, copied: str) -> str:
    lines = own_lines(linker, chunk)
    first_chunk, line = place_to_insert(linker)
    if chunk is not first_chunk or not copied:
        return joined(lines)
    return "\n\n".join(filter(None, [joined(lines[:line]).rstrip("\n"), copied, joined(lines[line:]).lstrip("\n")]))


def notebook_of(linker: Linker) -> dict[str, Any]:
    """The homework as a notebook."""
    if all(chunk.cell is not None for chunk in linker.main.chunks):
        return json.loads(decode(linker.main.path.read_bytes(), linker.main.label))
    return {"cells": [code_cell([])], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}


def code_cell(source: list[str]) -> dict[str, Any]:
    return {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": source}


def as_notebook(linker: Linker, copied: str) -> str:
    """The cells keep their outputs. The copied part gets a cell of its own."""
    notebook = notebook_of(linker)
    cells = notebook["cells"]
    for chunk in linker.main.chunks:
        cells[(chunk.cell or 1) - 1]["source"] = joined(own_lines(linker, chunk)).splitlines(keepends=True)
    first_chunk, _ = place_to_insert(linker)
    if first_chunk and copied:
        source = "\n".join([*future_imports(linker), copied]).splitlines(keepends=True)
        cell = code_cell(source)
        if notebook.get("nbformat_minor", 0) >= 5:
            cell["id"] = f"copied-part-{len(cells)}"
        cells.insert((first_chunk.cell or 1) - 1, cell)
    return json.dumps(notebook, ensure_ascii=False, indent=1) + "\n"


def as_script(linker: Linker, copied: str) -> str:
    """From a notebook, whatever is not Python becomes a comment."""
    code = {chunk.cell or 1: chunk for chunk in linker.main.chunks}
    parts = []
    for number, cell in enumerate(notebook_of(linker)["cells"], start=1):
        if number not in code:
            parts.append("\n".join(f"# {line}".rstrip() for line in "".join(cell.get("source", "")).splitlines()))
            continue
        text = with_copied_part(linker, code[number], copied)
        try:
            parse(Chunk(linker.main.path, "", text))
        except LabError:
            text = NOT_PYTHON.sub(without_magic, text)
        parts.append(text.strip("\n"))
    script = "\n\n".join(filter(None, parts)) + "\n"
    script = re.sub(r"\A((?:.*\n)??[ \t]*#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", script)  # as it is now saved
    return with_opening(linker, script)


def without_magic(found: re.Match[str]) -> str:
    """`%time train()` must still train."""
    indent, line = found[1], found[0].strip()
    timed = re.fullmatch(r"(.*?)%time +(.*)", line)
    return indent + (timed[1] + timed[2] if timed else f"pass  # {line}" if indent else f"# {line}")


def with_opening(linker: Linker, script: str) -> str:
    """Put `from __future__` lines first, below any docstring. If the file itself is one of the course's, say so."""
    future = re.compile(r"(?m)^from __future__ import [\w, ]+\n")
    own = future.findall(script) if linker.main.path.suffix.lower() == ".ipynb" else []
    script = future.sub("", script) if own else script
    lines = script.split("\n")
    first = parse(Chunk(linker.main.path, linker.main.label, script)).body[:1]
    is_docstring = first and isinstance(getattr(getattr(first[0], "value", None), "value", None), str)
    at = (first[0].end_lineno or 0) if is_docstring else int(script.startswith("#!"))
    lines[at:at] = [*map(str.strip, own), *future_imports(linker)]
    course = course_code(linker.main.path.stem) or course_code(f"dm_projects.{linker.main.path.stem}")
    if course and all(statement.code in course for statement in linker.main.statements):
        lines[:0] = ["# " + tr("All of this file is the course's work."), f"# {credit()[0]}"]
    return "\n".join(lines)
