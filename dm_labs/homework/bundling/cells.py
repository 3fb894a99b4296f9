"""A notebook's own lines, such as `%time` and `%%writefile`: how each goes into the bundle, or why it cannot."""

from __future__ import annotations

import re
import textwrap
from dataclasses import replace

from dm_labs.homework.bundling.files import Use
from dm_labs.homework.bundling.obstacles import names_code
from dm_labs.homework.bundling.program import Program
from dm_labs.homework.language import tr
from dm_labs.homework.running.notebooks import Line
from dm_labs.homework.running.sources import Chunk

INSTALLS = re.compile(r"[%!]? *(python3? -m )?(pip3?|conda) ")


def for_bundle(chunk: Chunk, to_notebook: bool) -> Chunk:
    """The chunk with its `source` as the bundle has it, line for line. In a script, Jupyter's lines are comments."""
    if chunk.writes:
        code = f'open({chunk.writes.path!r}, "{chunk.writes.mode}", encoding="utf-8").write({chunk.writes.text!r})'
        return replace(chunk, text="", source=chunk.source if to_notebook else code)
    source = textwrap.dedent(chunk.source) if chunk.source.lstrip("\n").startswith(" ") else chunk.source
    lines = source.split("\n")
    for number, (typed, python) in enumerate(zip(lines, chunk.text.split("\n") + [""] * len(lines))):
        if typed.strip() == python.strip() or re.search(r"\bimport\b|;", python):  # there, columns must be Python's
            lines[number] = python
        elif not to_notebook:
            lines[number] = f"# {typed}" if python in ("", "pass") else f"{python}  # {typed.strip()}"
    return replace(chunk, source="\n".join(lines))


def follow_magics(program: Program, to_notebook: bool) -> None:
    """Refuse what the bundle cannot repeat. What stays, such as `%timeit train()`, may read any name in it."""
    previous = None
    for statement in program.main.statements:
        chunk = statement.chunk
        lines = [*chunk.skipped, *chunk.refused] if chunk is not previous else []
        previous = chunk
        if chunk.writes and chunk.writes.path.endswith(".py"):
            cause = tr("%%writefile makes {file}: run the cell once, and then delete it", file=chunk.writes.path)
            program.refuse(chunk.where(1), cause)
        if "get_ipython" in statement.words and chunk.cell:
            lines.append(Line(statement.node.lineno, "get_ipython()"))
        for number, line in lines:
            code = chunk.source if line.startswith("%%") else line
            runs = re.search(r"\b(run|load|python3?)\b", code) and names_code(program, code, as_modules=False)
            imported = " ".join(re.findall(r"\b(?:from|import) +(\w+)", code))
            if runs or re.match(r"%?run\b", line) or names_code(program, imported, as_modules=True):
                program.refuse(chunk.where(number), tr("{line} runs another file: import from it instead", line=line))
            elif not to_notebook and not INSTALLS.match(line):
                cause = tr("only Jupyter can run {line}: delete it, or give --out a .ipynb name", line=line)
                program.refuse(chunk.where(number), cause)
            variables = [program.main.variable(word) for word in re.findall(r"\w+", code)]
            statement.uses += [Use(each, statement.node, False, is_later=True) for each in variables if each.meaning]
